"""The estimators on ordinal tables, against enumeration and planted models."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp
from sklearn.base import clone

from penising_nb import (
    IsingBayes,
    IsingLasso,
    IsingModel,
    IsingSubset,
    NodewiseLasso,
    OrdinalModel,
    graphs,
    lasso_path,
)
from penising_nb._data.sample import Sample
from penising_nb._solvers.proximal_newton import minimize as minimize_loss
from penising_nb.estimator import DataWarning
from penising_nb.losses import Penalty, PseudoLoss
from penising_nb.recovery import recovery

ESTIMATORS = [
    IsingSubset(variable_type="ordinal"),
    IsingBayes(variable_type="ordinal"),
    IsingLasso(variable_type="ordinal"),
    IsingLasso("pseudo", variable_type="ordinal"),
]
each_estimator = pytest.mark.parametrize(
    "estimator", ESTIMATORS, ids=["subset", "bayes", "monte_carlo", "pseudo"]
)
LEVEL_COUNTS = [5, 2, 3, 4]
STATES = np.array(list(itertools.product(*map(range, LEVEL_COUNTS))))
PAIRS = np.triu_indices(4, 1)


def make_chain(level_counts, coupling=1.0):
    rng = np.random.default_rng(0)
    thresholds = [np.append(0, rng.normal(0, 0.4, count - 1)) for count in level_counts]
    return OrdinalModel(graphs.chain(len(level_counts), coupling).couplings, thresholds)


def compute_statistics(rows):
    "Return the products of scores, and then the indicators of every level but the first."
    scores = 2 * rows / (np.array(LEVEL_COUNTS) - 1) - 1
    indicators = [rows[:, [r]] == np.arange(1, count) for r, count in enumerate(LEVEL_COUNTS)]
    return np.hstack([scores[:, PAIRS[0]] * scores[:, PAIRS[1]], *indicators])


def compute_loss(loss, parameters, rows):
    "Return a loss per row, from the enumerated energies."
    energies = (compute_statistics(STATES) @ parameters).reshape(LEVEL_COUNTS)
    if loss == "monte_carlo":
        return logsumexp(energies) - energies[*rows.T].mean()
    return -sum(log_softmax(energies, axis=r)[*rows.T].mean() for r in range(4)) / 2


def get_parameters(model):
    return np.concatenate([model.couplings[PAIRS], *(values[1:] for values in model.thresholds)])


def minimize_by_enumeration(loss, rows, alpha):
    "Solve the lasso as a smooth problem in the positive and negative parts of the couplings."

    def join_parts(parts):
        return np.append(parts[:6] - parts[6:12], parts[12:])

    def compute_objective(parts):
        return compute_loss(loss, join_parts(parts), rows) + alpha * parts[:12].sum()

    bounds = [(0, None)] * 12 + [(None, None)] * 10
    return join_parts(minimize(compute_objective, np.zeros(22), bounds=bounds, tol=1e-14).x)


@pytest.fixture(scope="module")
def small_rows():
    return make_chain(LEVEL_COUNTS).sample(1000, random_state=0)


@pytest.fixture(scope="module")
def truth():
    return make_chain([5, 2, 3, 7, 4, 5])


@pytest.fixture(scope="module")
def X(truth):
    return truth.sample(2000, random_state=1)


@pytest.mark.parametrize("alpha", [0, 0.03, 0.15])
@pytest.mark.parametrize(("loss", "tolerance"), [("pseudo", 2e-4), ("monte_carlo", 0.02)])
def test_lasso_minimizes_the_enumerated_loss(small_rows, loss, tolerance, alpha):
    fitted = IsingLasso(loss, alpha=alpha, threshold=0, variable_type="ordinal").fit(small_rows)
    expected = minimize_by_enumeration(loss, small_rows, alpha)
    assert fitted.converged_
    np.testing.assert_allclose(get_parameters(fitted.model_), expected, atol=tolerance)
    reported_loss = fitted.path_.diagnostics.loss.item()
    assert reported_loss == pytest.approx(compute_loss(loss, expected, small_rows), abs=tolerance)


@pytest.mark.parametrize("estimator", ESTIMATORS[:3], ids=["subset", "bayes", "monte_carlo"])
def test_refit_matches_the_level_frequencies(small_rows, estimator):
    model = clone(estimator).fit(small_rows).model_
    statistics = compute_statistics(STATES)
    means = np.exp(log_softmax(statistics @ get_parameters(model))) @ statistics
    np.testing.assert_allclose(means[6:], compute_statistics(small_rows).mean(axis=0)[6:], atol=0.008)


def test_score_is_the_enumerated_pseudolikelihood(small_rows):
    fitted = IsingSubset(variable_type="ordinal").fit(small_rows)
    parameters = get_parameters(fitted.model_)
    assert fitted.score(small_rows) == pytest.approx(-2 * compute_loss("pseudo", parameters, small_rows))

    incomplete = small_rows[:200].astype(float)
    incomplete[:, 2] = np.nan
    marginal = logsumexp((compute_statistics(STATES) @ parameters).reshape(LEVEL_COUNTS), axis=2)
    expected = sum(log_softmax(marginal, axis=r)[*small_rows[:200, [0, 1, 3]].T].mean() for r in range(3))
    assert fitted.score(incomplete) == pytest.approx(expected, abs=0.03)


@each_estimator
def test_two_level_columns_give_the_binary_fit(estimator):
    spins = graphs.chain(5, 0.5, field=0.3, random_state=0).sample(500, random_state=0)
    model = clone(estimator).fit(spins).model_
    assert isinstance(model, IsingModel)
    assert model == clone(estimator).set_params(variable_type="binary").fit(spins).model_


def test_ordinal_node_with_two_levels_is_the_logistic_node():
    spins = graphs.chain(5, 0.5, field=0.3, random_state=0).sample(500, random_state=0).astype(np.int8)
    solutions = []
    for sample in Sample.from_spins(spins), Sample.from_codes((spins + 3) // 2, np.full(5, 2)):
        loss = PseudoLoss(sample)
        solutions.append(minimize_loss(loss, loss.make_empty_graph(), Penalty(0.02)))
    assert solutions[0].value == pytest.approx(solutions[1].value, abs=1e-6)
    np.testing.assert_allclose(*(each.parameters.to_matrix()[0].toarray() for each in solutions), atol=1e-5)


@each_estimator
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_planted_graph_is_recovered(truth, X, estimator, missing_fraction):
    table = np.where(np.random.default_rng(0).random(X.shape) < missing_fraction, np.nan, X)
    fitted = clone(estimator).fit(table)
    scores = recovery(truth, fitted.model_)
    assert fitted.converged_ and scores["exact"] and scores["max_error"] < 0.25
    assert pickle.loads(pickle.dumps(fitted)).model_ == fitted.model_


@each_estimator
def test_result_is_independent_of_column_order_and_threads(X, estimator):
    order = [3, 0, 5, 1, 4, 2]
    expected = clone(estimator).set_params(n_jobs=1).fit(X).model_.couplings
    couplings = clone(estimator).set_params(n_jobs=2).fit(X[:, order]).model_.couplings
    assert np.array_equal(couplings, expected[np.ix_(order, order)])


def test_frequency_weights_equal_repeated_rows(small_rows):
    patterns, counts = np.unique(small_rows, axis=0, return_counts=True)
    estimator = IsingSubset("pseudo", variable_type="ordinal")
    weighted = clone(estimator).fit(patterns, sample_weight=counts, weight_type="frequency").model_
    np.testing.assert_allclose(
        get_parameters(weighted), get_parameters(estimator.fit(small_rows).model_), atol=2e-3
    )


@each_estimator
def test_clusters_of_repeated_rows_count_as_single_rows(estimator):
    rows = np.random.default_rng(0).integers(4, size=(100, 8)).repeat(10, axis=0)
    assert clone(estimator).fit(rows, clusters=np.arange(1000)).model_.n_edges > 3
    clustered = clone(estimator).fit(rows, clusters=np.arange(1000) // 10)
    assert clustered.model_.n_edges <= clone(estimator).fit(rows[::10]).model_.n_edges <= 2


@each_estimator
def test_covariate_explains_a_confounded_pair(estimator):
    rng = np.random.default_rng(0)
    age = rng.normal(40, 10, 1500)
    logits = np.multiply.outer(np.outer(age - 40, [0.1, -0.08, 0]), np.linspace(-1, 1, 4))
    rows = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)
    assert clone(estimator).fit(rows).model_.n_edges == 1

    fitted = clone(estimator).fit(rows, covariates={"age": age})
    assert fitted.converged_ and fitted.model_.n_edges == 0
    np.testing.assert_allclose(fitted.effects_["age"], [0.1, -0.08, 0], atol=0.015)
    expected = np.take_along_axis(log_softmax(logits, axis=2), rows[..., None], 2).sum() / len(rows)
    assert fitted.score(rows, covariates={"age": age}) == pytest.approx(expected, abs=0.02)


@each_estimator
def test_required_and_forbidden_edges(X, estimator):
    constrained = clone(estimator).set_params(required_edges=[("x0", "x5")], forbidden_edges=[("x2", "x3")])
    couplings = constrained.fit(X).model_.couplings
    assert couplings[0, 5] != 0 and couplings[2, 3] == 0 and couplings[0, 1] > 0.5
    assert clone(estimator).set_params(required_edges="all").fit(X).model_.n_edges == 15


@each_estimator
def test_unseen_levels_get_a_small_probability(estimator):
    rng = np.random.default_rng(0)
    rows = np.digitize(rng.normal(size=(600, 1)) + 0.8 * rng.normal(size=(600, 5)), [-0.7, 0.7])
    table = pd.DataFrame(rows).assign(constant=1).astype(pd.CategoricalDtype(range(7), ordered=True))
    with pytest.warns(DataWarning, match="Constant"):
        fitted = clone(estimator).set_params(variable_type="auto").fit(table.rename(columns=str))
    draws = fitted.model_.sample(20_000, random_state=0)
    assert (draws[:, :5] > 2).mean() < 0.004 and 0.99 < (draws[:, 5] == 1).mean() < 1
    assert -500 < fitted.score(pd.DataFrame([[6] * 6], columns=fitted.model_.names)) < -20


@pytest.mark.parametrize("loss", ["pseudo", "monte_carlo"])
def test_path_starts_at_the_empty_graph(X, loss):
    path = lasso_path(X, loss, variable_type="ordinal")
    assert path[0].n_edges <= (loss == "monte_carlo") and path[3].n_edges > 0 and path[-1].n_edges >= 5
    assert path.diagnostics.converged.all()


def test_unsupported_requests_are_refused(X):
    ordered = pd.DataFrame(X).astype("category").apply(lambda column: column.cat.as_ordered())
    with pytest.raises(ValueError, match="NodewiseLasso takes only two-valued"):
        NodewiseLasso().fit(ordered)
    with pytest.raises(ValueError, match="does not support ordinal"):
        IsingLasso("gaussian").fit(ordered)
    with pytest.raises(ValueError, match="fit_fields=True"):
        IsingLasso(fit_fields=False).fit(ordered)
    with pytest.raises(ValueError, match="variable_type"):
        IsingSubset(variable_type="likert").fit(X)


def test_duplicate_columns_are_reported(X):
    table = np.column_stack([X, 6 - X[:, 3], X[:, 0]])
    with pytest.warns(DataWarning, match="identical or reversed") as caught:
        IsingSubset("pseudo", variable_type="ordinal").fit(table)
    assert "'x3', 'x6'" in str(caught[0].message) and "'x0', 'x7'" in str(caught[0].message)


def test_only_a_monotone_table_has_no_finite_estimate(X):
    estimator = IsingLasso("pseudo", alpha=0, threshold=0, variable_type="ordinal")
    with pytest.raises(ValueError, match="No finite estimate"):
        estimator.fit(np.column_stack([X[:, 0], X[:, 0] // 2]))
    swapped = np.array([1, 0, 2, 3, 4])[X[:, 0]]  # its median split equals that of the first column
    assert estimator.fit(np.column_stack([X[:, 0], swapped])).converged_


@each_estimator
@pytest.mark.parametrize("seed", range(4))
def test_edge_cases_give_finite_models(estimator, seed):
    rng = np.random.default_rng(seed)
    n, level_count = [4, 12, 65, 130][seed], [3, 21, 21, 4][seed]
    table = rng.integers(level_count, size=(n, 6)).astype(float)
    table[:, 1], table[:, 2], table[:, 3] = table[:, 0], 0, np.arange(n) == 0
    table[2:][rng.random((n - 2, 6)) < 0.3 * (seed % 2)] = np.nan
    frame = pd.DataFrame(table).astype("Int64").astype(pd.CategoricalDtype(range(level_count), ordered=True))
    with warnings.catch_warnings(action="ignore"):
        fitted = clone(estimator).fit(frame, clusters=np.arange(n))
        assert np.isfinite(fitted.model_.couplings).all() and np.isfinite(fitted.score(frame))
