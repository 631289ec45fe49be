"""The sampling design under every estimator: weights, clusters, series and covariates."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.base import clone

from penising_nb import (
    IsingLasso,
    IsingModel,
    IsingSubset,
    NodewiseLasso,
    bootstrap,
    check_fit,
    compare,
    graphs,
)
from penising_nb._data.coding import encode_table
from penising_nb._data.design import SamplingDesign
from penising_nb.bayes import IsingBayes
from penising_nb.estimator import DataWarning
from penising_nb.exact import all_states

pytestmark = pytest.mark.filterwarnings("error::penising_nb.estimator.DataWarning")

ESTIMATORS = [IsingSubset(), NodewiseLasso(), IsingLasso(), IsingLasso("pseudo"), IsingBayes()]
CHAIN = graphs.chain(10, 0.5, field=0.2, random_state=0)


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return clone(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_recovers_graph(model, truth, max_false_edges=1):
    estimated_edges, true_edges = model.couplings != 0, truth.couplings != 0
    assert estimated_edges[true_edges].all() and (estimated_edges & ~true_edges).sum() // 2 <= max_false_edges


def test_sampling_weights_are_scale_invariant(estimator, rng):
    X, weights = rng.integers(0, 2, (2000, 30)), rng.lognormal(0, 1, 2000)
    weights *= 2000 / weights.sum()
    model = estimator.fit(X, sample_weight=weights).model_
    assert model.n_edges <= 1
    assert estimator.n_effective_ == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    for scale in (5000.5, 1e-200, 1e200):
        assert estimator.fit(X, sample_weight=scale * weights).model_ == model


def test_integer_population_weights_must_be_declared(estimator, rng):
    X, weights = rng.integers(0, 2, (2000, 30)), np.round(5000 * rng.lognormal(0, 1, 2000))
    with pytest.raises(ValueError, match="weight_type"):
        estimator.fit(X, sample_weight=weights)
    assert estimator.fit(X, sample_weight=weights, weight_type="sampling").model_.n_edges <= 1
    assert encode_table(X, SamplingDesign(weights, "frequency")).n_effective == weights.sum()


def test_labelled_weights_are_matched_by_label(estimator, rng):
    X = pd.DataFrame(CHAIN.sample(400, random_state=0), index=rng.permutation(400) + 100)
    weights = pd.Series(rng.lognormal(size=400), X.index)
    expected = estimator.fit(X, sample_weight=weights.to_numpy()).model_
    assert estimator.fit(X, sample_weight=weights.sort_index()).model_ == expected
    assert estimator.score(X, sample_weight=weights.sort_index()) == estimator.score(X, sample_weight=weights)
    with pytest.raises(ValueError, match="no value for the rows labelled"):
        estimator.fit(X, sample_weight=weights.reset_index(drop=True))


def test_weights_passed_as_y_warn(rng):
    X = CHAIN.sample(100, random_state=0)
    for weights in (rng.lognormal(size=100), rng.integers(5, 50, 100)):
        with pytest.warns(DataWarning, match="`sample_weight`"):
            IsingSubset().fit(X, weights)
    assert IsingSubset().fit(X, rng.integers(0, 3, 100)).n_effective_ == 100  # class labels, from a pipeline


def test_repeated_rows_count_once(estimator, rng):
    with pytest.warns(DataWarning, match="3,000 rows count as"):
        estimator.fit(rng.integers(0, 2, (600, 30)).repeat(5, axis=0))
    assert estimator.model_.n_edges <= 1 and estimator.n_effective_ == pytest.approx(600, rel=0.1)


def test_persistent_rows_give_true_graph(estimator, rng):
    X = CHAIN.sample(6000, random_state=0)[np.cumsum(rng.random(6000) > 0.75)]
    with pytest.warns(DataWarning, match="time series"):
        assert_recovers_graph(estimator.fit(X).model_, CHAIN)
    assert estimator.n_effective_ == pytest.approx(6000 / 7, rel=0.2)


def test_rows_can_be_declared_independent(rng):
    X = rng.integers(0, 2, (200, 10)).repeat(5, axis=0)
    assert IsingSubset().fit(X, clusters=np.arange(1000)).n_effective_ == 1000


def test_shuffled_clusters_count_once(estimator, rng):
    person = rng.permutation(np.arange(500).repeat(4))
    X = CHAIN.sample(500, random_state=0)[person]
    assert_recovers_graph(estimator.fit(X, clusters=[f"p{k}" for k in person]).model_, CHAIN)
    assert estimator.n_effective_ == pytest.approx(500, rel=0.1)


def test_clusters_and_both_kinds_of_weights(rng):
    X, weights = rng.integers(0, 2, (500, 20)), rng.lognormal(0, 0.7, 500)
    person = np.arange(500).repeat(3)
    kish_size = weights.sum() ** 2 / (weights @ weights)
    assert encode_table(
        X[person], SamplingDesign(weights[person], clusters=person)
    ).n_effective == pytest.approx(kish_size, rel=0.1)
    assert encode_table(
        X[person], SamplingDesign(np.full(1500, 2), "frequency", clusters=person)
    ).n_effective == pytest.approx(500, rel=0.1)


@pytest.mark.parametrize(
    ("clusters", "message"),
    [([0] * 6, "one cluster"), ([0, 1], "one label for each of 6"), ([0, 0, 1, 1, 2, None], "no label")],
)
def test_invalid_clusters_raise(clusters, message):
    with pytest.raises(ValueError, match=message):
        encode_table(np.eye(6), SamplingDesign(clusters=clusters))


@pytest.mark.parametrize(("n", "d"), [(60, 2), (100, 4), (300, 8), (1000, 30), (8000, 12)])
@pytest.mark.parametrize("loading", [0, 1, 2.5])
def test_sorting_preserves_effective_sample_size(n, d, loading, rng):
    latent_score, group = rng.normal(size=n), rng.integers(0, 3, n)
    X = (rng.logistic(size=(n, d)) < loading * latent_score[:, None] + rng.normal(size=d)).astype(int)
    pattern = np.unique(X, axis=0, return_inverse=True)[1]
    orders = {
        "as drawn": [np.arange(n)],
        "a column": [X[:, 1]],
        "three columns": X.T[:3],
        "four columns from the right": X.T[-4:],
        "a group by hidden score": [latent_score.round()],
        "the total, falling": [-X.sum(axis=1)],
        "a hidden score": [latent_score],
        "every column": X.T[::-1],
        "every column, from the right": X.T,
        "mixed keys": (X * rng.choice([-1, 1], d)).T[rng.permutation(d)],
        "a group, then every column": [*X.T[::-1], group],
        "a group, then every column from the right": [*X.T, group],
        "a group, then three columns": [*X.T[-3:], group],
        "a group, then the total": [X.sum(axis=1), group],
        "equal rows together": [rng.permutation(n)[pattern]],
    }
    tables = {name: encode_table(X[np.lexsort(keys)]) for name, keys in orders.items()}
    results = {name: (table.dependence, table.n_effective) for name, table in tables.items()}
    assert results == dict.fromkeys(orders, ("none", n))


def test_leading_all_negative_rows_are_not_a_series(rng):
    X = np.r_[np.zeros((700, 30)), rng.random((300, 30)) < 0.8]
    assert encode_table(X).dependence == encode_table(X[::-1]).dependence == "none"


def test_sorted_rows_with_missing_cells_are_not_a_series(rng):
    X = CHAIN.sample(3000, random_state=1)
    incomplete = np.where(rng.random(X.shape) < 0.05, np.nan, X[np.lexsort(X.T)])
    assert encode_table(incomplete).dependence == "none"


@pytest.mark.parametrize("slow", [6, 10, 20])
def test_few_autocorrelated_columns_give_few_false_edges(slow, rng):
    stays = rng.random((3000, 30)) < np.where(np.arange(30) < slow, 0.95, 0)
    last_drawn = np.maximum.accumulate(np.where(stays, 0, np.arange(3000)[:, None]))
    X = np.take_along_axis(rng.random((3000, 30)) < 0.4, last_drawn, axis=0)
    with pytest.warns(DataWarning, match="time series"):
        corrected = IsingSubset().fit(X).model_.n_edges
    uncorrected = IsingSubset().fit(X, clusters=np.arange(3000)).model_.n_edges
    assert corrected <= 1 and uncorrected > 3


def sample_flips(n, d, flip_probability, rng):
    "Draw `d` independent Markov chains of `n` spins."
    return rng.choice([-1, 1], d) * np.cumprod(np.where(rng.random((n, d)) < flip_probability, -1, 1), axis=0)


def sample_slow_columns(slow_count, rng):
    return np.c_[graphs.chain(14, 0.15).sample(3000, rng), sample_flips(3000, slow_count, 0.01, rng)], None


def sample_cluster_constants(constant_count, rng):
    clusters = np.arange(60).repeat(30)
    constants = rng.choice([-1, 1], (60, constant_count))[clusters]
    return np.c_[graphs.chain(14, 0.25).sample(1800, rng), constants], clusters


def count_chain_edges(model):
    "Return the numbers of edges on and off the chain of the first 14 columns."
    true_count = np.count_nonzero(model.couplings.diagonal(1)[:13])
    return true_count, model.n_edges - true_count


@pytest.fixture
def suppress_data_warnings():
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        yield


@pytest.mark.usefixtures("suppress_data_warnings")
@pytest.mark.parametrize(
    ("sample_table", "column_counts"),
    [(sample_slow_columns, (2, 3, 6, 6)), (sample_cluster_constants, (3, 5, 5, 5))],
)
def test_dependent_columns_give_no_false_edges_and_cost_no_power(estimator, sample_table, column_counts, rng):
    tables = [sample_table(count, rng) for count in column_counts]
    counts = [count_chain_edges(estimator.fit(X, clusters=clusters).model_) for X, clusters in tables]
    true_edges, false_edges = np.mean(counts, axis=0)
    assert true_edges >= 0.95 * 13 and false_edges <= 0.3


@pytest.mark.usefixtures("suppress_data_warnings")
def test_mostly_slow_columns_do_not_hide_a_fast_edge(estimator, rng):
    X = np.c_[graphs.chain(2, 0.15).sample(3000, rng), sample_flips(3000, 8, 0.01, rng)]
    assert estimator.fit(X).model_.couplings[0, 1] > 0.05 and estimator.n_effective_ < 150


@pytest.mark.usefixtures("suppress_data_warnings")
def test_nearly_identical_slow_columns_keep_a_strong_edge(estimator, rng):
    for disagreement_count in (0, 3, 30, 30, 30):
        X = sample_flips(3000, 4, 0.01, rng)
        X[:, 1] = np.where(np.arange(3000) < disagreement_count, -X[:, 0], X[:, 0])
        assert 1 < estimator.fit(X).model_.couplings[0, 1] < 6


@pytest.mark.usefixtures("suppress_data_warnings")
@pytest.mark.filterwarnings("ignore:The chains did not mix")
def test_rare_bursts_give_bounded_couplings(rng):
    for _ in range(8):
        bursts = (rng.random((60, 8)) < 0.09).repeat(50, axis=0)
        bayes = IsingBayes().fit(np.c_[rng.integers(0, 2, (3000, 14)), bursts], min_total=0)
        assert np.abs(bayes.mean_model_.couplings).max() < 6


@pytest.mark.usefixtures("suppress_data_warnings")
def test_interleaved_series_give_no_false_edges(estimator, rng):
    tables = [sample_flips(1500, 30, 0.1, rng).reshape(3000, 15) for _ in range(4)]
    assert np.mean([estimator.fit(X).model_.n_edges for X in tables]) <= 0.3
    assert estimator.n_effective_ == pytest.approx(3000 * 0.36 / 1.64, rel=0.15)


@pytest.mark.usefixtures("suppress_data_warnings")
def test_series_with_missing_duplicate_constant_and_one_hot_columns(estimator, rng):
    X, _ = sample_slow_columns(4, rng)
    X = np.where(rng.random(X.shape) < 0.03, np.nan, X)
    indicators = 2 * np.eye(3)[rng.integers(0, 3, 60).repeat(50)] - 1
    X = np.c_[X, X[:, 17], np.ones(3000), indicators]
    X[100:110] = np.nan
    is_edge = estimator.fit(X).model_.couplings != 0
    assert is_edge.diagonal(1)[:13].all() and is_edge[17, 18] and is_edge[20:, 20:].sum() == 6
    assert estimator.model_.n_edges <= 13 + 1 + 3 + 1


@pytest.mark.usefixtures("suppress_data_warnings")
@pytest.mark.parametrize("sample_table", [sample_slow_columns, sample_cluster_constants])
def test_analyses_use_the_dependence_of_slow_pairs(sample_table, rng):
    X, clusters = sample_table(6, rng)
    edges = bootstrap(X, clusters=clusters, n_resamples=10, n_jobs=1).edges
    is_slow = edges[["source", "target"]].isin([f"x{r}" for r in range(14, 20)]).all(axis=1)
    assert (edges.frequency[is_slow] < 0.9).all() and (edges.frequency == 1).sum() >= 10
    assert ((edges.lower > 0) | (edges.upper < 0))[is_slow].sum() <= 3

    other, _ = sample_table(6, rng)
    stacked_clusters = None if clusters is None else (clusters, clusters + 60)
    assert compare(X, other, clusters=stacked_clusters, n_jobs=1).edges.p_adjusted.min() > 0.01


@pytest.mark.usefixtures("suppress_data_warnings")
@pytest.mark.parametrize(
    ("sample_table", "coupling"), [(sample_slow_columns, 0.15), (sample_cluster_constants, 0.25)]
)
def test_check_fit_uses_the_design_effect_of_each_pair(sample_table, coupling, rng):
    X, clusters = sample_table(6, rng)
    truth = IsingModel(np.pad(graphs.chain(14, coupling).couplings, (0, 6)), np.zeros(20))
    pairs = check_fit(truth, X, clusters=clusters).correlations
    z_scores = ((pairs["data"] - pairs["model"]) / pairs["error"]).abs()
    assert z_scores.max() < 4 and 0.7 < np.sqrt(np.mean(z_scores**2)) < 1.3


def test_sorting_does_not_change_the_fit(estimator):
    X = CHAIN.sample(1000, random_state=0)
    plain, by_total = estimator.fit(X).model_, estimator.fit(X[X.sum(axis=1).argsort()]).model_
    np.testing.assert_allclose(by_total.couplings, plain.couplings, atol=0.01)


def simulate_confounded(truth, n, rng):
    "Return exact draws whose fields depend on age and site, the covariates, and the true effects."
    d = len(truth.names)
    people = pd.DataFrame({"age": rng.normal(50, 10, n), "site": rng.choice(["a", "b", "c"], n)})
    effects = pd.DataFrame(
        {
            "age": rng.uniform(0.03, 0.05, d),
            "site=b": rng.uniform(0.3, 0.6, d),
            "site=c": rng.uniform(-0.6, -0.3, d),
        },
        truth.names,
    )
    shifts = np.c_[people.age - 50, people.site == "b", people.site == "c"] @ effects.to_numpy().T
    states = all_states(d)
    energies = truth.log_prob(states) + shifts @ states.T
    return states[(energies + rng.gumbel(size=energies.shape)).argmax(axis=1)], people, effects


SMALL = graphs.chain(6, 0.4, signed=True, field=0.2, random_state=1)


@pytest.mark.parametrize("missing", [0, 0.15])
def test_covariates_remove_their_false_edges(estimator, missing, rng):
    X, people, effects = simulate_confounded(SMALL, 5000, rng)
    X = np.where(rng.random(X.shape) < missing, np.nan, X)
    unadjusted = clone(estimator).fit(X)
    assert unadjusted.model_.n_edges >= 9 and unadjusted.effects_.shape == (6, 0)
    assert_recovers_graph(estimator.fit(X, covariates=people).model_, SMALL)
    assert estimator.effects_.columns.tolist() == ["age", "site=b", "site=c"]
    assert ((estimator.effects_ - effects).abs().max() < [0.01, 0.2, 0.2]).all()
    assert estimator.score(X[:500], covariates=people[:500]) > unadjusted.score(X[:500])


def test_without_selection_the_fit_is_the_conditional_maximum_likelihood(rng):
    X, people, _ = simulate_confounded(graphs.chain(4, 0.4, random_state=0), 1500, rng)
    z = np.c_[np.ones(1500), (people.age - 50) / 10, people.site == "b", people.site == "c"]
    states, (r, s) = all_states(4), np.triu_indices(4, 1)

    def loss(theta):
        couplings, fields = theta[:6], z @ theta[6:].reshape(4, 4)
        energies = (X[:, r] * X[:, s]) @ couplings + (fields * X).sum(axis=1)
        return np.mean(
            logsumexp((states[:, r] * states[:, s]) @ couplings + fields @ states.T, axis=1) - energies
        )

    optimum = minimize(loss, np.zeros(22)).x
    fitted = IsingLasso(alpha=0, threshold=0).fit(X, covariates=people)
    np.testing.assert_allclose(fitted.model_.couplings[r, s], optimum[:6], atol=0.01)
    np.testing.assert_allclose(fitted.effects_ * [10, 1, 1], optimum[10:].reshape(3, 4).T, atol=0.015)
    np.testing.assert_allclose(fitted.model_.fields + 50 * fitted.effects_.age, optimum[6:10], atol=0.015)


def test_effects_are_in_original_covariate_units(estimator, rng):
    X, people, _ = simulate_confounded(SMALL, 1000, rng)
    years = clone(estimator).fit(X, covariates=people)
    seconds = estimator.fit(X, covariates=people.assign(age=people.age * 3e7 + 1e12))
    np.testing.assert_allclose(seconds.effects_ * [3e7, 1, 1], years.effects_, atol=0.01)
    np.testing.assert_allclose(seconds.model_.couplings, years.model_.couplings, atol=0.01)


def test_score_with_covariates_matches_closed_form(rng, tmp_path):
    X, people, _ = simulate_confounded(SMALL, 500, rng)
    table = pd.DataFrame(X, columns=SMALL.names)
    fitted = IsingSubset().fit(table, covariates=people.iloc[::-1])
    model, z = fitted.model_, np.c_[people.age, people.site == "b", people.site == "c"]
    fields = model.fields + z @ fitted.effects_.to_numpy().T + X @ model.couplings
    expected = -np.log1p(np.exp(-2 * X * fields)).sum(axis=1).mean()
    assert fitted.score(table, covariates=people[["site", "age"]]) == pytest.approx(expected)
    model.save(tmp_path / "model.json")
    assert IsingModel.load(tmp_path / "model.json") == model
    with pytest.raises(ValueError, match="Pass `covariates`"):
        fitted.score(table)
    with pytest.raises(ValueError, match="'site' holds 'd'"):
        fitted.score(table, covariates=people.assign(site="d"))


def test_invalid_covariates_raise(estimator, rng):
    X, people, _ = simulate_confounded(SMALL, 100, rng)
    for covariates, message in [
        (people.assign(wave=1), "'wave' are constant"),
        (people.assign(born=2020 - people.age), "'born' is collinear with 'age'"),
        (people.assign(age=people.age.mask(people.index == 7)), "'age' is missing or infinite in 1 row.*7"),
        (people[:99], "99 rows, but X has 100"),
        ("age", "must be a column or a table"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(X, covariates=covariates)


def test_column_that_duplicates_covariate_warns():
    X = pd.DataFrame(graphs.chain(4, 0.5).sample(500, random_state=0), columns=["sex", "b", "c", "d"])
    people = pd.DataFrame({"sex": X.sex.map({-1: "male", 1: "female"}), "age": np.arange(500) % 60})
    with pytest.warns(DataWarning, match=r"'sex=male' repeats the column\(s\) 'sex',"):
        NodewiseLasso().fit(X.mask(np.eye(500, 4) == 1), covariates=people)
    with warnings.catch_warnings(action="error"):
        NodewiseLasso().fit(X.drop(columns="sex"), covariates=people)


def test_resample_without_a_category_is_fitted(estimator, rng):
    X, people, _ = simulate_confounded(SMALL, 600, rng)
    data = encode_table(X, SamplingDesign(covariates=people))
    with warnings.catch_warnings(action="error"):
        estimator.fit(data.subset((people.site != "c").to_numpy()))
    assert (estimator.effects_["site=c"] == 0).all() and (estimator.effects_.age > 0).all()
