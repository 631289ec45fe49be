"""Cells that are missing at random bias neither the estimates nor the diagnostics."""

import numpy as np
import pytest

from penising_nb import (
    IsingBayes,
    IsingLasso,
    IsingModel,
    IsingSubset,
    NodewiseLasso,
    bootstrap,
    check_fit,
    graphs,
)
from penising_nb.estimator import DataWarning

CHAIN = graphs.chain(3, 0.7).couplings
ESTIMATORS = [IsingSubset, IsingLasso, IsingBayes, NodewiseLasso]


def make_skip_pattern(couplings, exception_count, seed=0, column=2):
    "Simulate 5000 rows whose `column` is observed where the first is +1, and in `exception_count` other rows."
    X = IsingModel(couplings, [-0.3, 0, 0]).sample(5000, random_state=seed).astype(float)
    X[np.flatnonzero(X[:, 0] < 0)[exception_count:], column] = np.nan
    return X


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("exception_count", [1, 30, 100])
def test_skip_exceptions_add_no_edge_to_the_filter_variable(estimator, exception_count):
    couplings = estimator().fit(make_skip_pattern(CHAIN, exception_count)).model_.couplings
    assert couplings[0, 2] == 0
    np.testing.assert_allclose(couplings, CHAIN, atol=0.1)


@pytest.mark.parametrize("coupling", [-0.5, 0.5])
def test_many_exceptions_identify_a_true_edge_to_the_filter_variable(coupling):
    truth = CHAIN + coupling * np.array([[0, 0, 1], [0, 0, 0], [1, 0, 0]])
    np.testing.assert_allclose(
        IsingSubset().fit(make_skip_pattern(truth, 150)).model_.couplings, truth, atol=0.15
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("exception_count", [1, 3, 10, 25])
def test_skipped_middle_of_a_chain_is_joined_to_its_filter_variable(estimator, exception_count):
    X = make_skip_pattern(CHAIN, exception_count, column=1)
    couplings = estimator(random_state=0).fit(X).model_.couplings
    assert couplings[0, 2] == 0
    np.testing.assert_allclose(couplings, CHAIN, atol=0.15)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_skip_without_exceptions_warns_about_indirect_edges(estimator):
    with pytest.warns(DataWarning, match="not evidence of a direct dependence"):
        estimator().fit(make_skip_pattern(CHAIN, 0, column=1))


@pytest.mark.filterwarnings("ignore:These pairs never vary together")
@pytest.mark.parametrize("exception_count", [0, 1, 3, 25])
def test_interval_across_a_skipped_column_contains_zero(exception_count):
    X = make_skip_pattern(CHAIN, exception_count, column=1)
    edge = bootstrap(X, n_resamples=2, random_state=0).edges.set_index(["source", "target"]).loc["x0", "x2"]
    assert edge.lower < 0 < edge.upper


def sample_mostly_missing_hub(couplings, seed=0, complete_count=200):
    "Simulate 10,000 rows, of which the first `complete_count` are complete and the others lack column 0."
    X = IsingModel(couplings).sample(10_000, random_state=seed).astype(float)
    X[complete_count:, 0] = np.nan
    return X


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("seed", [10, 11])
def test_mostly_missing_hub_adds_no_edge_between_its_neighbors(estimator, seed):
    X = sample_mostly_missing_hub(graphs.star(3, 0.6).couplings, seed)
    couplings = estimator(random_state=0).fit(X).model_.couplings
    assert couplings[1, 2] == 0
    np.testing.assert_allclose(couplings[0, 1:], 0.6, atol=0.2)  # 2.5 standard errors of the complete rows


def test_true_edge_between_neighbors_of_a_mostly_missing_hub_is_kept():
    truth = 0.6 * (1 - np.eye(3))
    X = sample_mostly_missing_hub(truth, complete_count=800)  # 200 rows lack the power for three such edges
    np.testing.assert_allclose(IsingSubset().fit(X).model_.couplings, truth, atol=0.2)


def test_mostly_missing_hub_is_found_beside_many_weak_edges():
    weak = graphs.random_graph(30, 200, (0.02, 0.08), random_state=0).sample(10_000, random_state=1)
    X = np.c_[sample_mostly_missing_hub(graphs.star(3, 0.6).couplings), weak]
    couplings = IsingSubset("pseudo").fit(X).model_.couplings
    assert couplings[1, 2] == 0 and (couplings[0, 1:3] > 0.3).all()


def test_standard_error_across_a_mostly_missing_hub_reflects_the_complete_rows():
    X = sample_mostly_missing_hub(graphs.star(3, 0.6).couplings)
    edges = bootstrap(X, n_resamples=2).edges.set_index(["source", "target"])
    assert 200**-0.5 < edges.standard_error["x1", "x2"] < 2 * 200**-0.5


@pytest.mark.parametrize("estimator", [IsingSubset, NodewiseLasso])
def test_graph_depends_on_neither_seed_nor_row_order(estimator):
    rng = np.random.default_rng(0)
    X = graphs.random_graph(24, 120, (0.03, 0.2), field=0.3, random_state=0).sample(601, rng).astype(float)
    X[rng.random(X.shape) < 0.01] = np.nan
    X[:15, :12] = np.nan  # too many missing cells to enumerate
    expected = estimator(random_state=0).fit(X).model_.couplings != 0
    actual = estimator(random_state=1).fit(rng.permutation(X)).model_.couplings != 0
    assert expected.any() and np.array_equal(actual, expected)


def compute_misfit(model, X, **options):
    summary = check_fit(model, X, **options).summary()
    return summary["typical gap"] / summary["by chance"]


def sample_missing_at_random(model, n=5000, **options):
    "Sample rows whose third cell is mostly missing where the second is +1."
    rng = np.random.default_rng(0)
    X = model.sample(n, rng, **options).astype(float)
    X[rng.random(n) < np.where(X[:, 1] > 0, 0.85, 0.05), 2] = np.nan
    return X


def test_true_model_shows_no_misfit_with_missing_cells():
    truth = graphs.chain(7, 0.35)
    X = sample_missing_at_random(truth)
    assert compute_misfit(truth, X).max() < 1.7
    patterns, counts = np.unique(np.nan_to_num(X), axis=0, return_counts=True)
    assert (
        compute_misfit(
            truth, np.where(patterns == 0, np.nan, patterns), sample_weight=counts, weight_type="frequency"
        ).max()
        < 1.7
    )


def test_imputation_conditions_on_covariates():
    dose = np.random.default_rng(1).normal(1, 1, 5000)
    truth = IsingModel(graphs.chain(7, 0.35).couplings, np.full(7, -0.5), effects=np.full((7, 1), 0.5))
    assert (
        compute_misfit(truth, sample_missing_at_random(truth, covariates=dose), covariates=dose).max() < 1.7
    )


def test_wrong_model_shows_misfit_with_missing_cells():
    truth = graphs.chain(7, 0.35)
    wrong = IsingModel(truth.couplings, 0.4 * (np.arange(7) == 2))
    assert compute_misfit(wrong, sample_missing_at_random(truth))["means"] > 4


def test_standard_error_of_a_filter_edge_reflects_the_exception_count():
    edges = bootstrap(make_skip_pattern(CHAIN, 10), n_resamples=2).edges.set_index(["source", "target"])
    max_information = 4 * 10  # the filter differs by 2 in ten rows, each with variance at most 1
    assert edges.standard_error["x0", "x2"] > max_information**-0.5
