"""The lasso is solved over all pairs, and its default rule selects well on hard tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penising_nb import IsingLasso, IsingModel, IsingSubset, graphs, lasso_path
from penising_nb.exact import all_states
from penising_nb.recovery import recovery


def make_factor_table(n, d, seed, offset=0.3):
    "Return spins that share three normal factors, so that every pair is dependent."
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, 3)) @ rng.normal(0.25, 0.45, (3, d))
    return np.where(factors + rng.normal(size=(n, d)) > rng.normal(offset, 0.3, d), 1, -1)


def compute_violation(model, penalties, Y, states, probabilities):
    "Return the largest KKT violation over all pairs and fields, with the model's moments from weighted `states`."
    gradient = (states.T * probabilities) @ states - Y.T @ Y / len(Y)
    signs = np.sign(model.couplings)
    violations = np.where(signs != 0, np.abs(gradient + penalties * signs), np.abs(gradient) - penalties)
    return max(np.triu(violations, 1).max(), np.abs(probabilities @ states - Y.mean(0)).max())


def estimate_violation(model, penalties, Y, draw_count=40_000):
    "Return the violation by independent draws, less the largest error that they are likely to have."
    draws = model.sample(draw_count, random_state=1).astype(np.float32)
    noise = np.sqrt(4 * np.log(Y.shape[1]) / draw_count)
    return (
        compute_violation(model, penalties, Y, draws, np.full(draw_count, 1 / draw_count, np.float32)) - noise
    )


@pytest.mark.parametrize(
    "Y",
    [graphs.chain(20, 0.6, d=1000).sample(100, random_state=0), make_factor_table(3000, 70, seed=0)],
    ids=["wide", "dense"],
)
def test_default_fit_is_the_lasso_over_all_pairs(Y):
    lasso = IsingLasso().fit(Y)
    violation = estimate_violation(lasso.unthresholded_, lasso.alpha_ * lasso.penalty_factors_, Y)
    assert lasso.converged_ and violation <= 0.02
    assert not np.any(lasso.model_.couplings[lasso.unthresholded_.couplings == 0] > 0.3)

    # The last row of the path is as dense as any, and reports no less than its true violation.
    last = lasso.path_.diagnostics.iloc[-1]
    assert estimate_violation(lasso.path_[-1], last.alpha * lasso.penalty_factors_, Y) <= last.violation
    assert np.all(np.diff(np.log(lasso.path_.alphas)) >= -np.log(2) - 1e-9)  # no stretch is skipped


def test_default_path_on_a_dense_table_passes_the_least_bic():
    Y = make_factor_table(2000, 50, seed=1)
    path = lasso_path(Y)
    assert path.diagnostics.converged.all() and path.diagnostics.edges.max() > 500
    assert 0 < path.diagnostics.criterion.idxmin() < len(path) - 1
    assert estimate_violation(path[-1], path.alphas[-1], Y) <= 0.02 + path.alphas[-1] / 2


@pytest.mark.parametrize("seed", range(3))
def test_tiny_penalty_keeps_the_mean_of_rare_bursts(seed):
    rng = np.random.default_rng(0)
    rates = np.minimum(rng.lognormal(-2.7, 0.7, (10_000, 1)), 0.7)
    X = rng.random((10_000, 40)) < rates
    lasso = IsingLasso(alpha=1e-4, threshold=0, random_state=seed).fit(X)
    assert lasso.converged_
    assert (lasso.model_.sample(100_000, random_state=0) > 0).mean() == pytest.approx(X.mean(), rel=0.02)


def test_eighteen_columns_give_one_graph_for_every_seed():
    Y = make_factor_table(355, 18, seed=2)
    first, second = (IsingLasso(random_state=seed).fit(Y) for seed in (0, 1))
    assert (
        first.model_ == second.model_
        and first.model_.n_edges > 17
        and not first.path_.diagnostics.draws.any()
    )


def test_large_star_has_no_false_edge():
    couplings = np.zeros((101, 101))
    couplings[0, 1:] = couplings[1:, 0] = 1
    truth = IsingModel(couplings)
    assert recovery(truth, IsingLasso().fit(truth.sample(2000, random_state=0)).model_)["exact"]


@pytest.mark.parametrize("loss", ["monte_carlo", "pseudo"])
def test_standardized_penalty_finds_a_pair_of_rare_values(loss):
    X = np.random.default_rng(0).random((20_000, 30)) < np.repeat([0.001, 0.5], [10, 20])
    X[:, :2] = False
    X[:20, 0] = X[2:22, 1] = True
    lasso = IsingLasso(loss).fit(X)
    assert np.argwhere(np.triu(lasso.model_.couplings)).tolist() == [[0, 1]]
    np.testing.assert_allclose(lasso.penalty_factors_, np.outer(*2 * [2 * X.std(0)]), rtol=1e-3)


@pytest.mark.parametrize("options", [{"alpha": 0.1}, {"selection": "published"}, {"standardize": False}])
def test_penalty_is_not_standardized_outside_the_default_rule(options):
    Y = graphs.chain(5, 0.5, field=0.8, random_state=0).sample(500, random_state=0)
    assert np.array_equal(IsingLasso(**options).fit(Y).penalty_factors_, np.ones((5, 5)))


@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(st.integers(0, 1000), st.floats(0.01, 0.3), st.booleans())
def test_sampled_lasso_satisfies_the_exact_conditions(seed, alpha, standardize):
    Y = graphs.random_graph(8, 10, (0.2, 0.8), signed=True, field=0.8, random_state=seed).sample(500, seed)
    lasso = IsingLasso(alpha=alpha, threshold=0, exact=False, standardize=standardize, random_state=seed).fit(
        Y
    )
    model, states = lasso.unthresholded_, all_states(8)
    penalties = alpha * lasso.penalty_factors_
    assert (
        lasso.converged_
        and compute_violation(model, penalties, Y, states, np.exp(model.log_prob(states))) < 0.005
    )


def test_result_does_not_depend_on_the_number_of_threads():
    Y = make_factor_table(1500, 40, seed=3)
    one, two = (IsingLasso(n_jobs=n_jobs).fit(Y) for n_jobs in (1, 2))
    assert one.model_ == two.model_ and one.unthresholded_ == two.unthresholded_


def test_refit_with_a_covariate_converges_on_a_dense_table():
    rng = np.random.default_rng(0)
    Y = np.where(1.3 * rng.normal(size=(400, 1)) + rng.normal(size=(400, 16)) > 0.4, 1, -1)
    covariates = rng.integers(2, size=(400, 1))
    first, second = (IsingSubset(random_state=seed).fit(Y, covariates=covariates) for seed in (0, 1))
    assert first.converged_ and second.converged_
    np.testing.assert_allclose(first.model_.couplings, second.model_.couplings, atol=0.05)
