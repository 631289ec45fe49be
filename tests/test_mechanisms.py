"""The rules inside the estimators, each on data built so that the rule alone determines the result."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import xlogy

from penising_nb import IsingLasso, IsingSubset, graphs
from penising_nb._core.terms import Terms
from penising_nb._data.sample import Sample
from penising_nb._loss_kernels.logistic import Workspace
from penising_nb._missing.imputation import impute_sample
from penising_nb._solvers.node_path import GradientCache, update_gradients
from penising_nb._solvers.particles import Particles, Population
from penising_nb._stepwise.candidates import SearchContext
from penising_nb._stepwise.search import StepwiseSearch
from penising_nb.exact import all_states


def solve_correlation(gain, n):
    "Return the correlation of two balanced spins whose edge raises the log likelihood of `n` rows by `gain`."
    return brentq(lambda c: n * (xlogy(1 + c, 1 + c) + xlogy(1 - c, 1 - c)) / 2 - gain, 0, 1)


def make_expected_counts(d, n, correlations):
    "Return every state, and its expected count in `n` rows from a forest with these edge `correlations`."
    states = all_states(d)
    factors = [1 + c * states[:, r] * states[:, s] for (r, s), c in correlations.items()]
    return states, n * np.prod(factors, 0) / 2**d


@pytest.mark.parametrize("multiple", [0.9, 1.1])
@pytest.mark.parametrize(
    ("options", "cost"),
    [({"threshold": 0}, np.log(1000)), ({"alpha": 0.001}, np.log(28))],
    ids=["bic", "gic"],
)
def test_lasso_selects_an_edge_only_if_its_gain_exceeds_the_cost(options, cost, multiple):
    states, counts = make_expected_counts(
        8, 1000, {(0, 1): 0.5, (2, 3): solve_correlation(multiple * cost, 1000)}
    )
    model = IsingLasso(**options).fit(states, sample_weight=counts, weight_type="frequency").model_
    assert model.couplings[0, 1] > 0 and model.n_edges == 1 + (multiple > 1)


@pytest.mark.parametrize(("z", "n", "edge_count"), [(3, 400, 1), (3, 100_000, 0), (4.5, 100_000, 1)])
def test_subset_level_falls_as_the_sample_grows(z, n, edge_count):
    "The level 3 / n needs a z score of 2.67 in the small sample and 4.17 in the large."
    states, counts = make_expected_counts(2, n, {(0, 1): solve_correlation(z**2 / 2, n)})
    assert (
        IsingSubset().fit(states, sample_weight=counts, weight_type="frequency").model_.n_edges == edge_count
    )


@pytest.mark.parametrize(
    ("other_z_score", "is_selected"), [(3.5, True), (8, False)], ids=["marginal", "strong"]
)
def test_only_marginal_edges_lower_the_cost(other_z_score, is_selected):
    "Among 45 pairs an edge needs a z score of 3.26, or 2.58 given four marginal edges."
    scores = [2.95] + 4 * [other_z_score]
    correlations = {(2 * j, 2 * j + 1): solve_correlation(z**2 / 2, 200) for j, z in enumerate(scores)}
    states, counts = make_expected_counts(10, 200, correlations)
    model = IsingSubset().fit(states, sample_weight=counts, weight_type="frequency").model_
    assert (model.couplings[0, 1] > 0) == is_selected and model.n_edges == 4 + is_selected


def test_subset_refit_is_the_posterior_mode_under_the_estimated_prior():
    states, counts = make_expected_counts(2, 30, {(0, 1): 0.6})
    mode = brentq(lambda theta: 30 * (0.6 - np.tanh(theta)) - theta / (4 + np.log(2) ** 2), 0, 1)
    model = IsingSubset().fit(states, sample_weight=counts, weight_type="frequency").model_
    assert model.couplings[0, 1] == pytest.approx(mode, abs=5e-4)


def test_swap_replaces_a_wrong_neighbor():
    initial_sample, target_sample = (
        Sample.from_spins(*make_expected_counts(3, 200, {(0, s): 0.5, (1, 2): 0.95})) for s in (1, 2)
    )
    initial_search = StepwiseSearch(initial_sample, SearchContext.from_sample(initial_sample))
    initial_search.run_local_search(10.0)
    assert initial_search.get_edges().pairs.tolist() == [[0, 1], [1, 2]]
    search = StepwiseSearch(target_sample, SearchContext.from_sample(target_sample), initial_search.graph)
    search.run_local_search(10.0)
    assert search.get_edges().pairs.tolist() == [[0, 2], [1, 2]]


def test_incomplete_rows_keep_their_weights():
    states, counts = make_expected_counts(3, 2000, {(0, 1): 0.6, (1, 2): -0.4})
    incomplete = states * np.array([1, 1, 0], np.int8)
    imputed = impute_sample(
        Sample.from_spins(np.r_[states, incomplete], np.r_[counts, counts]), np.random.default_rng(0)
    )
    assert imputed.n == pytest.approx(4000)
    np.testing.assert_allclose(imputed.moments[[0, 1], [1, 2]], [0.6, -0.4], atol=0.002)


def test_gradient_screening_skips_no_kkt_violator():
    "The residuals change along one column, where the bound on a gradient's change is attained."
    states = all_states(6)
    sample = Sample.from_spins(states)
    workspace, cache = Workspace.from_sample(sample), GradientCache.from_sample(sample, np.arange(1, 6))
    workspace.residuals[:] = 0.1 * sample.weights * states[:, 0] * states[:, 3]
    update_gradients(workspace, 0, cache, 0.099)
    np.testing.assert_allclose(cache.gradients, [0, 0, 0, 0.1, 0, 0], atol=1e-6)


@pytest.fixture
def chains():
    "32,768 equilibrated chains of a ferromagnet whose energy has a lag-one autocorrelation of 0.5."
    model, rng = graphs.random_regular(12, 4, 0.4, random_state=0), np.random.default_rng(0)
    terms = Terms.from_matrix(model.sparse_couplings, model.fields)
    chains = Particles(
        Population.from_sample(Sample.from_spins(all_states(12)), 2**15, rng), terms, rng, np.nan
    )
    for _ in range(20):
        chains.move_to_target(terms._replace(theta=terms.theta + 1e-9))
        chains.move_to_target(terms)
    return chains


def test_duplicated_particles_are_decorrelated(chains):
    chains.add_particles(2**16)
    originals, copies = np.split(chains.draws.compute_log_weights(chains.model), 2)
    assert abs(np.corrcoef(originals, copies)[0, 1]) < 4 / np.sqrt(2**15)


def test_sweep_count_decorrelates_slow_chains(chains):
    initial_gains = chains.draws.compute_log_weights(chains.model)
    chains.run_transition()
    assert np.corrcoef(initial_gains, chains.draws.compute_log_weights(chains.model))[0, 1] < 0.3
