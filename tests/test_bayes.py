"""Tests specific to IsingBayes: its tables, its intervals and its MCMC diagnostics."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

from penising_nb import IsingModel, graphs
from penising_nb._bayes import posterior
from penising_nb._bayes.quadratic import NO_TERM
from penising_nb._data.sample import Sample
from penising_nb._stepwise.selection import select_edges
from penising_nb.bayes import IsingBayes
from penising_nb.estimator import DataWarning
from penising_nb.exact import all_states

TRUTH = graphs.chain(6, 0.5, signed=True, field=0.6, random_state=0)
Y = TRUTH.sample(1500, random_state=0)
TRUE_EDGES = [(f"x{r}", f"x{r + 1}") for r in range(5)]


@pytest.fixture(params=["auto", "pseudo"])
def bayes(request):
    return IsingBayes(request.param)


def index_edges(fitted):
    return fitted.edges_.set_index(["source", "target"])


def get_interval_width(fitted, pair):
    edge = index_edges(fitted).loc[pair]
    return edge.upper - edge.lower


def test_intervals_have_the_signs_and_the_sizes_of_the_truth(bayes):
    edges = index_edges(bayes.fit(Y)).loc[TRUE_EDGES]
    truth = np.diag(TRUTH.couplings, 1)
    assert (edges.probability == 1).all() and (edges.lower < edges.coupling).all()
    assert (edges.lower - 0.03 < truth).all() and (truth < edges.upper + 0.03).all()
    np.testing.assert_allclose(edges.coupling, np.diag(bayes.mean_model_.couplings, 1))
    np.testing.assert_allclose(bayes.mean_model_.fields, TRUTH.fields, atol=0.2)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_interval_width_matches_closed_form(bayes, level):
    "Two variables: the coupling is a quarter of the log odds ratio, whose variance is the sum of 1 / cell."
    cells = np.array([400, 100, 150, 350])
    bayes.set_params(level=level).fit([[0, 0], [0, 1], [1, 0], [1, 1]], sample_weight=cells)
    assert get_interval_width(bayes, ("x0", "x1")) == pytest.approx(
        2 * norm.ppf((1 + level) / 2) * np.sqrt((1 / cells).sum()) / 4, rel=0.1
    )


def test_score_uses_the_posterior_mean():
    bayes = IsingBayes().fit(Y[:80])
    margins = Y * (Y @ bayes.mean_model_.couplings + bayes.mean_model_.fields)
    assert bayes.score(Y) == pytest.approx(-np.logaddexp(0, -2 * margins).sum(axis=1).mean())


def test_imputed_cells_carry_no_evidence(bayes):
    "With a column observed in a fifth of the rows, its interval is about as wide as those rows uncorrelated give."
    incomplete = Y.astype(float)
    incomplete[300:, 0] = np.nan
    assert get_interval_width(bayes.fit(incomplete), TRUE_EDGES[0]) == pytest.approx(
        get_interval_width(bayes.fit(Y[:300]), TRUE_EDGES[0]), rel=0.35
    )


def test_a_pair_never_jointly_observed_has_no_probability(bayes):
    incomplete = Y.astype(float)
    incomplete[:700, 0] = incomplete[700:, 1] = np.nan
    with pytest.warns(DataWarning):
        bayes.fit(incomplete)
    assert np.isnan(bayes.probabilities_.loc["x0", "x1"]) and TRUE_EDGES[0] not in index_edges(bayes).index
    assert bayes.mean_model_.couplings[0, 1] == 0


def test_identical_columns_share_their_edges(bayes):
    with pytest.warns(DataWarning, match="Identical"):
        edges = index_edges(bayes.fit(np.c_[Y, Y[:, 0]]))
    first, second = edges.loc[("x0", "x1")], edges.loc[("x1", "x6")]
    assert first.coupling == second.coupling and first.probability == second.probability > 0.99
    assert first.coupling == pytest.approx(TRUTH.couplings[0, 1] / 2, abs=0.06)


@pytest.mark.parametrize("row_count", [60, 1500])
def test_identical_columns_are_joined(row_count):
    "No draw from a fitted model has them differ, so reweighted draws carry no information on their edge."
    with pytest.warns(DataWarning, match="Identical"):
        bayes = IsingBayes(sweeps=200).fit(np.c_[Y, Y[:, 0]][:row_count])
    assert bayes.probabilities_.loc["x0", "x6"] == 1 and bayes.mean_model_.couplings[0, 6] > 1.5


def test_rare_columns_that_cooccur_by_chance_get_no_edge():
    X = np.random.default_rng(0).random((300, 30)) < 0.025
    assert IsingBayes().fit(X).model_.n_edges == 0


def test_rare_columns_that_nearly_always_cooccur_get_an_edge():
    X = np.random.default_rng(0).random((20_000, 12)) < 0.5
    X[:, :2] = False
    X[:20, 0] = X[2:22, 1] = True
    edges = IsingBayes().fit(X).edges_
    assert edges.loc[edges.probability > 0.5, ["source", "target"]].to_numpy().tolist() == [["x0", "x1"]]


def test_covariate_adjustment_removes_confounded_edges():
    rng = np.random.default_rng(0)
    age = rng.normal(size=2000)
    X = rng.logistic(size=(2000, 6)) < 1.2 * age[:, None]
    assert IsingBayes().fit(X).model_.n_edges > 10
    adjusted = IsingBayes().fit(X, covariates=pd.DataFrame({"age": age}))
    assert adjusted.model_.n_edges == 0
    np.testing.assert_allclose(adjusted.mean_model_.effects, 0.6, atol=0.1)


def test_a_wide_graph_is_recovered_through_the_working_set():
    truth = graphs.chain(150, 0.5, signed=True, random_state=0)
    model = IsingBayes().fit(truth.sample(500, random_state=0)).model_
    assert ((model.couplings != 0) == (truth.couplings != 0)).all()


def test_short_chains_are_reported():
    X = graphs.torus(4, 0.15).sample(200, random_state=0)
    with pytest.warns(ConvergenceWarning, match="did not mix"):
        assert not IsingBayes(sweeps=4).fit(X).converged_
    assert IsingBayes().fit(X).converged_


def test_moment_mismatch_restarts_on_the_pseudolikelihood(monkeypatch):
    assert IsingBayes().fit(Y).loss_ == "likelihood"
    monkeypatch.setattr(posterior, "_MAX_MOMENT_Z_SCORE", 0)
    bayes = IsingBayes().fit(Y)
    assert bayes.loss_ == "pseudo" and (index_edges(bayes).loc[TRUE_EDGES].probability == 1).all()


def test_result_is_independent_of_thread_count():
    pd.testing.assert_frame_equal(*(IsingBayes(n_jobs=jobs).fit(Y).edges_ for jobs in (1, 2)))


@pytest.mark.parametrize(
    ("options", "column_count", "message"),
    [
        ({}, 2001, "at most 2,000"),
        ({"sweeps": 1}, 3, "sweeps"),
        ({"loss": "gaussian"}, 3, "loss"),
        ({"level": 95}, 3, "level"),
        ({"level": "0.9"}, 3, "level"),
    ],
)
def test_errors_name_their_cause(options, column_count, message):
    with pytest.raises(ValueError, match=message):
        IsingBayes(**options).fit(np.random.default_rng(0).random((20, column_count)) < 0.5)


def test_edges_between_one_hot_groups_are_recovered():
    rng = np.random.default_rng(0)
    first, unrelated = rng.integers(4, size=(2, 1500))
    second = np.where(rng.random(1500) < 0.4, first, rng.integers(4, size=1500))
    X = np.hstack([levels[:, None] == np.arange(4) for levels in (first, second, unrelated)])
    with pytest.warns(DataWarning, match="question|one-hot"):
        bayes = IsingBayes().fit(X)
    probabilities = bayes.probabilities_.to_numpy()
    assert probabilities[0, 1] == 1 and np.diag(probabilities[:4, 4:8]).min() > 0.95
    assert probabilities[:8, 8:].max() < 0.5
    np.testing.assert_allclose((bayes.model_.sample(20_000, 0) > 0).mean(0), X.mean(0), atol=0.02)


def test_sweep_cost_counts_correlated_terms():
    "Terms of near-duplicate columns are all correlated, so each step costs several passes over the rows."
    rng = np.random.default_rng(0)
    sample = Sample.from_spins(np.where((rng.random((500, 1)) < 0.4) ^ (rng.random((500, 12)) < 0.05), 1, -1))
    candidates = np.column_stack(np.triu_indices(12, 1))
    chain = posterior._warm_up_chains(sample, select_edges(sample), candidates, "likelihood", rng)[0]
    uncorrelated = chain.quadratic._replace(
        correlated_terms=np.full_like(chain.quadratic.correlated_terms, NO_TERM)
    )
    assert posterior._estimate_sweep_cost(chain) > 2 * posterior._estimate_sweep_cost(
        chain._replace(quadratic=uncorrelated)
    )


@pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")
@pytest.mark.parametrize("shape", [(3, 15), (5, 30), (10, 200), (10, 30), (20, 200)])
def test_a_short_table_of_coin_flips_gets_no_edge(shape):
    flips = np.random.default_rng(0).integers(0, 2, shape)
    assert IsingBayes().fit(flips).model_.n_edges == 0


def make_dense_graph(seed):
    "Return 80 weak positive couplings among 20 variables, as in a questionnaire."
    return IsingModel(
        graphs.random_graph(20, 80, (0.03, 0.2), random_state=seed).couplings, np.full(20, -0.1)
    )


def test_dense_weak_couplings_are_not_inflated_and_their_intervals_cover():
    estimated, expected, edge_coverage, strength_coverage = [], [], [], []
    for seed in range(4):
        truth = make_dense_graph(seed)
        bayes = IsingBayes().fit(truth.sample(500, random_state=seed))
        edges = bayes.edges_.query("probability > 0.5")
        couplings = pd.DataFrame(truth.couplings, truth.names, truth.names).stack()
        true_values = couplings[list(zip(edges.source, edges.target))].to_numpy()
        true_strengths = truth.couplings.sum(axis=1)
        estimated.append(np.abs(bayes.model_.couplings).sum() / 2)
        expected.append(true_values.sum())
        edge_coverage.extend((edges.lower <= true_values) & (true_values <= edges.upper))
        strength_coverage.extend(
            (bayes.strengths_.lower < true_strengths) & (true_strengths < bayes.strengths_.upper)
        )
    assert 0.85 < sum(estimated) / sum(expected) < 1.2
    assert np.mean(edge_coverage) > 0.92 and np.mean(strength_coverage) > 0.9


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_model_has_the_posterior_means_and_each_lies_in_its_interval(level):
    bayes = IsingBayes(level=level).fit(make_dense_graph(0).sample(300, random_state=0))
    expected = np.where(bayes.probabilities_ > 0.5, bayes.mean_model_.couplings, 0)
    np.testing.assert_allclose(bayes.model_.couplings, expected, atol=1e-12)
    assert bayes.edges_.eval("lower <= coupling <= upper").all()
    assert bayes.strengths_.eval("lower <= strength <= upper").all()


def test_model_has_the_means_of_the_data(bayes):
    X = graphs.random_graph(12, 40, (0.05, 0.25), field=0.6, random_state=0).sample(300, random_state=0)
    states = all_states(12)
    np.testing.assert_allclose(
        np.exp(bayes.fit(X).model_.log_prob(states)) @ states, X.mean(axis=0), atol=0.005
    )


def test_strengths_follow_the_columns_of_the_table():
    X = pd.DataFrame(graphs.star(5, 0.5, signed=True, field=0.5, random_state=0).sample(2000, random_state=0))
    with pytest.warns(DataWarning):
        bayes = IsingBayes().fit(X.assign(constant=1, duplicate=X[1]))
    expected = pd.Series(np.abs(bayes.mean_model_.couplings).sum(axis=1), bayes.model_.names)
    assert bayes.strengths_.loc["constant"].isna().all()
    np.testing.assert_allclose(bayes.strengths_.strength.dropna(), expected.drop("constant"), atol=0.02)


def test_noise_columns_beside_a_complete_graph_get_no_edge():
    "The 435 edges would raise one shared prior probability far above one half."
    rng = np.random.default_rng(0)
    spins = IsingModel(0.03 * (1 - np.eye(30)), np.zeros(30)).sample(16_000, random_state=0)
    noise = np.where(rng.random((16_000, 2)) < [0.5, 0.2], 1, -1)
    is_edge = IsingBayes().fit(np.c_[spins, noise]).probabilities_.to_numpy() > 0.5
    assert is_edge[:30, :30].mean() > 0.8 and not is_edge[30:].any()


@pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")
def test_two_seeds_agree_or_report_that_the_chains_did_not_mix(monkeypatch):
    "One-hot groups that are all functions of one latent class have many graphs that fit equally well."
    monkeypatch.setattr("penising_nb.bayes._MIN_EFFECTIVE_DRAWS", 0)  # R-hat alone must detect it
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=(20, 8))[rng.integers(20, size=500)]
    X = (levels[:, :, None] == np.arange(4)).reshape(500, -1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [IsingBayes(sweeps=150, random_state=seed).fit(X) for seed in (0, 1)]
    difference = np.nanmax(np.abs(fits[0].probabilities_ - fits[1].probabilities_))
    standard_error = np.hypot(*(0.5 / np.sqrt(fit.effective_draws_) for fit in fits))
    assert difference < 4 * standard_error or not any(fit.converged_ for fit in fits)
