"""Stepwise selection and the lassos on tables that are ill-conditioned for a regression."""

import numpy as np
import pytest
from joblib import parallel_config
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from penising_nb import IsingLasso, IsingModel, IsingSubset, NodewiseLasso, graphs
from penising_nb._core.terms import list_unpenalized_pairs
from penising_nb._data.layout import VariableLayout
from penising_nb._data.sample import Sample, canonicalize_sample
from penising_nb._stepwise import candidates
from penising_nb._stepwise.candidates import SearchContext
from penising_nb._stepwise.regressions import RIDGE
from penising_nb._stepwise.search import StepwiseSearch
from penising_nb._stepwise.selection import compute_edge_cost, select_edges
from penising_nb.exact import all_states

pytestmark = pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")
parametrize_estimators = pytest.mark.parametrize(
    "estimator", [IsingSubset(refit="pseudo"), NodewiseLasso()], ids=["subset", "nodewise"]
)


def get_edge_set(couplings):
    return set(map(tuple, np.argwhere(np.triu(couplings)).tolist()))


def select_edge_set(spins, frequencies=None):
    sample, arrangement = canonicalize_sample(Sample.from_spins(spins, frequencies))
    return get_edge_set(arrangement.restore(select_edges(sample)).to_matrix()[0].toarray())


def make_factor_table(n, d, seed):
    "Simulate spins with two latent factors, which induce many weak edges."
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(size=(n, 2)) @ rng.normal(0.4, 0.6, (2, d)) + rng.normal(size=d)
    return np.where(rng.random((n, d)) < expit(log_odds), 1, -1).astype(np.int8)


def make_confounded_table():
    "Simulate six spins whose fields depend on a covariate, with one coupling of 0.5 between spins 0 and 1."
    rng = np.random.default_rng(0)
    age, states = rng.normal(size=4000), all_states(6)
    energies = 0.5 * states[:, 0] * states[:, 1] + 0.6 * np.outer(age, states.sum(axis=1))
    return states[(energies + rng.gumbel(size=energies.shape)).argmax(axis=1)], age


@parametrize_estimators
def test_a_covariate_explains_away_the_edges_that_it_causes(estimator):
    spins, age = make_confounded_table()
    assert estimator.fit(spins).model_.n_edges > 10
    estimator.fit(spins, covariates=age)
    assert get_edge_set(estimator.model_.couplings) == {(0, 1)}
    np.testing.assert_allclose(estimator.effects_.to_numpy(), 0.6, atol=0.12)


def test_unpenalized_terms_come_first_and_match_logistic_regression():
    spins, age = make_confounded_table()
    sample = Sample.from_spins(spins, covariates=age[:, None])
    terms = select_edges(sample)
    assert terms.pairs.tolist() == [*list_unpenalized_pairs(6, 1).tolist(), [0, 1]]
    reference = LogisticRegression(alpha=0, tol=1e-8).fit(sample.covariates[:, :4000].T, spins[:, 5])
    np.testing.assert_allclose(
        2 * terms.theta[[5, 11]], [reference.intercept_[0], reference.coef_[0, 0]], atol=2e-3
    )


@parametrize_estimators
def test_a_skip_pattern_gets_only_its_true_edges(estimator):
    rng = np.random.default_rng(0)
    filter_variable = rng.random(5000) < 0.3
    a = filter_variable ^ (rng.random(5000) < 0.15)
    b = np.where(filter_variable, a ^ (rng.random(5000) < 0.2), np.nan)
    assert get_edge_set(estimator.fit(np.column_stack([filter_variable, a, b])).model_.couplings) == {
        (0, 1),
        (1, 2),
    }


@parametrize_estimators
def test_edge_between_rare_spins_is_selected(estimator):
    table = np.random.default_rng(0).random((20_000, 12)) < 0.5
    table[:, :2] = False
    table[:20, 0] = table[2:22, 1] = True
    couplings = estimator.fit(table).model_.couplings
    assert get_edge_set(couplings) == {(0, 1)} and couplings[0, 1] > 1.5


def make_one_hot_table(level_count):
    "Simulate a one-hot group, and a last column that is associated with its first level."
    rng = np.random.default_rng(0)
    levels = rng.choice(level_count, 20_000, p=rng.dirichlet(np.full(level_count, 5)))
    outcome = rng.random(20_000) < np.where(levels == 0, 0.6, 0.3)
    return np.where(np.column_stack([levels[:, None] == np.arange(level_count), outcome]), 1, -1).astype(
        np.int8
    )


@pytest.mark.parametrize("level_count", [30, 65])
def test_one_hot_group_is_a_clique_and_keeps_external_edges(level_count):
    group_edges = get_edge_set(np.triu(np.ones((level_count, level_count)), 1))
    assert select_edge_set(make_one_hot_table(level_count)) == group_edges | {(0, level_count)}


def test_one_hot_model_matches_proportions_and_external_edge():
    spins = make_one_hot_table(8)
    model = IsingSubset().fit(spins).model_
    means = np.exp(model.log_prob(all_states(9))) @ all_states(9)
    np.testing.assert_allclose(means, spins.mean(axis=0), atol=0.02)
    assert model.couplings[0, 8] > 0.2


def test_edge_between_uncorrelated_columns_is_selected():
    "The direct edge cancels the path through spin 2. Fifty noise columns defeat a ranking by correlation."
    couplings = np.zeros((3, 3))
    couplings[[0, 1], 2] = 0.6
    couplings[0, 1] = -np.arctanh(np.tanh(0.6) ** 2)
    triangle = IsingModel(couplings + couplings.T).sample(3000, random_state=0)
    assert abs(np.corrcoef(triangle.T)[0, 1]) < 0.04
    noise_columns = np.random.default_rng(0).choice(np.int8([-1, 1]), (3000, 50))
    assert select_edge_set(np.hstack([triangle, noise_columns])) == {(0, 1), (0, 2), (1, 2)}


def test_screening_selects_the_same_graph_as_full_scans(monkeypatch):
    truth = graphs.torus(12, 0.4, signed=True, field=0.2, random_state=0)
    spins = truth.sample(2000, random_state=0)
    assert select_edge_set(spins) == get_edge_set(truth.couplings)
    monkeypatch.setattr(candidates, "MAX_FULL_SCAN_VARIABLES", 100)
    assert SearchContext.from_sample(Sample.from_spins(spins)).screened_neighbors.size
    assert select_edge_set(spins) == get_edge_set(truth.couplings)


def test_uneven_frequencies_select_as_the_repeated_rows_do():
    "One frequency dominates, so gradients are exact for the weighted table and quantized for the repeated one."
    truth = graphs.random_graph(14, 20, (0.3, 0.5), random_state=0)
    spins = IsingModel(truth.couplings, np.full(14, -0.2)).sample(60_000, random_state=0)
    rows, counts = np.unique(spins, axis=0, return_counts=True)
    assert len(rows) > 1024 and counts.max() > 1000
    assert (
        select_edge_set(rows, counts.astype(float)) == select_edge_set(spins) == get_edge_set(truth.couplings)
    )


def test_batch_updates_end_near_a_minimum_of_the_exact_score():
    spins = make_factor_table(3000, 40, seed=1)
    sample, cost = Sample.from_spins(spins), compute_edge_cost(40, 3000, 50)
    search = StepwiseSearch(sample, SearchContext.from_sample(sample))

    def compute_score():
        pairs = search.get_edges().pairs
        total = cost * len(pairs)
        for r in range(40):
            X = np.c_[spins[:, pairs[(pairs == r).any(axis=1)].sum(axis=1) - r], np.zeros(3000)]
            fit = LogisticRegression(alpha=RIDGE / 4, solver="newton-cholesky").fit(X, spins[:, r])
            total += np.logaddexp(0, -spins[:, r] * fit.decision_function(X)).sum() / 2
            total += RIDGE * np.sum((fit.coef_ / 2) ** 2) / 4
        return total

    empty_score = compute_score()
    for _ in range(4):
        search.run_batch_update(cost)
    batch_score = compute_score()
    search.run_local_search(cost)
    assert len(search.get_edges().pairs) > 100
    assert 0 <= batch_score - compute_score() < 0.01 * (empty_score - batch_score)


def test_selection_is_the_same_on_any_number_of_threads():
    sample, _ = canonicalize_sample(Sample.from_spins(make_factor_table(4000, 60, seed=2)))
    with parallel_config(n_jobs=1):
        serial = select_edges(sample)
    with parallel_config(n_jobs=3):
        parallel = select_edges(sample)
    assert np.array_equal(serial.pairs, parallel.pairs) and np.array_equal(serial.theta, parallel.theta)


def test_nodewise_uses_a_fractional_effective_n():
    "Sampling weights give the fit of the same weights as frequencies that add up to Kish's n."
    spins = graphs.random_graph(8, 10, (0.1, 0.4), random_state=0).sample(600, random_state=0)
    weights = np.random.default_rng(0).lognormal(0, 1, 600)
    kish = weights.sum() ** 2 / np.sum(weights**2)
    sampling_fit = NodewiseLasso().fit(spins, sample_weight=weights, weight_type="sampling")
    frequency_fit = NodewiseLasso().fit(
        spins, sample_weight=weights * kish / weights.sum(), weight_type="frequency"
    )
    assert sampling_fit.n_effective_ == pytest.approx(kish) and sampling_fit.model_.n_edges > 0
    np.testing.assert_allclose(sampling_fit.model_.couplings, frequency_fit.model_.couplings, atol=1e-4)


@pytest.mark.parametrize("loss", ["monte_carlo", "pseudo", "gaussian"])
@pytest.mark.parametrize(("n", "d"), [(100, 100), (435, 300)])
def test_lasso_connects_all_noisy_copies_of_a_latent_variable(n, d, loss):
    rng = np.random.default_rng(0)
    X = (rng.random((n + 500, 1)) < 0.5) ^ (rng.random((n + 500, d)) < 0.05)
    lasso = IsingLasso(loss).fit(X[:n])
    assert lasso.converged_ and lasso.model_.couplings.any(axis=0).all()
    if loss != "gaussian":
        assert lasso.score(X[n:]) > 1.15 * IsingSubset().fit(X[:n]).score(X[n:])


@parametrize_estimators
def test_pairs_that_the_layout_excludes_get_no_edge(estimator, monkeypatch):
    spins = graphs.chain(6, 0.5).sample(2000, random_state=0)
    assert estimator.fit(spins).model_.n_edges == 5
    make_layout = VariableLayout.from_columns

    def make_predictor_layout(*arguments):
        layout = make_layout(*arguments)
        is_response = np.zeros_like(layout.pair_rule.is_response)
        return layout._replace(pair_rule=layout.pair_rule._replace(is_response=is_response))

    monkeypatch.setattr(VariableLayout, "from_columns", make_predictor_layout)
    assert estimator.fit(spins).model_.n_edges == 0
