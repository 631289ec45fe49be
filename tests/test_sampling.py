"""MCMC on models where single-site updates mix slowly, against exact results."""

import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
from joblib import parallel_config
from scipy import sparse
from scipy.special import logsumexp, softmax
from scipy.stats import binom

from penising_nb._core.bits import unpack_bits
from penising_nb._core.terms import Terms
from penising_nb._exact.elimination import compute_exact_log_partition, draw_exact_samples, plan_elimination
from penising_nb._mcmc.annealing import estimate_log_partition
from penising_nb._mcmc.burn_in import draw_samples, equilibrate_chains
from penising_nb._mcmc.independence import IndependenceSampler

pytestmark = pytest.mark.filterwarnings("error::penising_nb._mcmc.burn_in.MixingWarning")


def make_one_hot_model(proportions, coding, strength=5.0):
    """Make a model in which column k alone is active with `proportions[k]`, at the value `coding[k]`."""
    k = len(proportions)
    couplings = -strength * (1 - np.eye(k)) * np.outer(coding, coding)
    return sparse.csr_array(couplings), (np.log(k * proportions) / 2 - strength * (k - 2)) * coding


@pytest.mark.parametrize("level_count", [3, 30, 65])
@pytest.mark.parametrize("flipped_fraction", [0, 0.5, 1])
def test_one_hot_group_mixes_immediately_under_any_coding(level_count, flipped_fraction):
    rng = np.random.default_rng(level_count)
    proportions = rng.dirichlet(np.full(level_count, 2))
    coding = np.where(rng.random(level_count) < flipped_fraction, -1, 1)
    sampler, lag, mixed = equilibrate_chains(
        Terms.from_matrix(*make_one_hot_model(proportions, coding)), 200, rng
    )
    is_active = unpack_bits(sampler.bits, 12_800) == coding
    assert mixed and lag <= 2
    assert (is_active.sum(axis=1) == 1).mean() > 0.995
    assert (np.abs(is_active.mean(axis=0) - proportions) < 4.5 * np.sqrt(proportions / 12_800)).all()


def make_class_model(rng, class_count=6, group_count=8, level_count=4):
    """Make one-hot groups that depend on a class variable. Also return the class distribution and log C."""
    groups = [
        make_one_hot_model(np.full(k, 1 / k), np.ones(k), 6.0)
        for k in [class_count] + [level_count] * group_count
    ]
    couplings = sparse.block_diag([group[0] for group in groups]).toarray()
    fields = np.concatenate([group[1] for group in groups])
    affinity = -6.0 * (
        rng.random((class_count, group_count, level_count)) < 0.5
    )  # weights between columns of 0 and 1
    affinity[
        np.arange(class_count)[:, None],
        np.arange(group_count),
        rng.integers(level_count, size=(class_count, group_count)),
    ] = 0
    cross = affinity.reshape(class_count, -1) / 4
    couplings[:class_count, class_count:], couplings[class_count:, :class_count] = cross, cross.T
    fields += np.concatenate([cross.sum(axis=1), cross.sum(axis=0)])
    reference_state = -np.ones(len(fields))
    reference_state[[0, *range(class_count, len(fields), level_count)]] = 1
    base = (
        reference_state @ couplings @ reference_state / 2 + fields @ reference_state - affinity[0, :, 0].sum()
    )
    log_weights = base + logsumexp(affinity, axis=2).sum(axis=1)
    return sparse.csr_array(couplings), fields, softmax(log_weights), logsumexp(log_weights)


@pytest.mark.parametrize("seed", range(3))
def test_dependent_one_hot_groups_match_exact_marginals_and_log_partition(seed):
    rng = np.random.default_rng(seed)
    couplings, fields, distribution, log_c = make_class_model(rng)
    proportions = (draw_samples(couplings, fields, 10_000, rng)[:, :6] > 0).mean(axis=0)
    np.testing.assert_allclose(proportions, distribution, atol=0.02)
    value, error = estimate_log_partition(couplings, fields, rng)
    assert abs(value - log_c) < 4 * error + 0.005 and error < 0.05


def test_asymmetric_modes_match_exact_weights():
    d, coupling, field = 40, 0.12, -0.01
    sums = 2 * np.arange(d + 1) - d
    fixed_count = 6  # spins that stay −1 in both modes
    distribution = softmax(coupling * sums**2 / 2 + field * sums + binom.logpmf(np.arange(d + 1), d, 0.5))
    couplings = sparse.csr_array(coupling * (1 - np.eye(d + fixed_count)))
    fields = np.repeat([field + coupling * fixed_count, -20], [d, fixed_count])
    spins = draw_samples(couplings, fields, 10_000, np.random.default_rng(0))
    assert abs((spins[:, :d].sum(axis=1) > 0).mean() - distribution[sums > 0].sum()) < 0.015


def make_spin_glass(seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(nx.to_numpy_array(nx.grid_2d_graph(5, 5, periodic=True)))
    upper *= rng.uniform(1, 3, upper.shape) * rng.choice([-1, 1], upper.shape)
    return sparse.csr_array(upper + upper.T), rng.normal(0, 0.5, 25)


@pytest.mark.parametrize("seed", range(5))
def test_low_temperature_spin_glass_matches_variable_elimination(seed):
    couplings, fields = make_spin_glass(seed)
    plan, rng = plan_elimination(couplings), np.random.default_rng(seed)
    exact = draw_exact_samples(plan, fields, 100_000, rng).mean(axis=0)
    np.testing.assert_allclose(draw_samples(couplings, fields, 20_000, rng).mean(axis=0), exact, atol=0.03)
    value, error = estimate_log_partition(couplings, fields, rng)
    assert abs(value - compute_exact_log_partition(plan, fields)) < 4 * error + 0.001 and error < 0.05


@pytest.mark.parametrize("block_count", [1, 33, 64])
def test_equilibrated_chains_use_per_chain_covariates(block_count):
    rng = np.random.default_rng(block_count)
    z = rng.choice([-1.0, 1.0], (1, 64 * block_count))
    couplings = sparse.csr_array(0.2 * (1 - np.eye(30)))
    terms = Terms.from_matrix(couplings, np.zeros(30), np.full((30, 1), 0.3))
    sampler, _, mixed = equilibrate_chains(terms, block_count, rng, z)
    sampler.run(2)
    assert mixed and (np.sign(unpack_bits(sampler.bits, 64 * block_count).sum(axis=1)) == z[0]).all()


def test_chains_are_independent_of_thread_count():
    terms, samplers = Terms.from_matrix(*make_class_model(np.random.default_rng(0))[:2]), []
    for n_jobs in (1, 2, 3):
        with parallel_config(n_jobs=n_jobs):
            samplers.append(equilibrate_chains(terms, 128, np.random.default_rng(1)).chains)
    assert isinstance(samplers[0], IndependenceSampler)
    assert all((sampler.bits == samplers[0].bits).all() for sampler in samplers)


OUT_OF_BOUNDS_SCRIPT = """
import numpy as np, pytest
from penising_nb._core.jit import kernel
from penising_nb._core.simd import load, store

@kernel
def copy(x, source, target):
    store(x, target, load(x, source))

x = np.arange(191, dtype=np.float32)
copy(x, 1, 0)
assert x[0] == 64
for blocks in [(2, 0), (0, 2), (-1, 0)]:
    with pytest.raises(IndexError):
        copy(x, *blocks)
"""


def test_lanes_obey_numbas_bounds_checks():
    subprocess.run(
        [sys.executable, "-c", OUT_OF_BOUNDS_SCRIPT], env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, check=True
    )


@pytest.mark.parametrize("seed", range(10))
def test_burn_in_waits_for_magnetization_to_converge(seed):
    """Flipping the whole graph decorrelates every spin at once, long before the spins have aligned."""
    rng = np.random.default_rng(seed)
    couplings = 0.33 * nx.to_scipy_sparse_array(nx.gnm_random_graph(30, 80, seed=0), dtype=float)
    fields = np.full(30, 0.03)
    exact = draw_exact_samples(plan_elimination(couplings), fields, 20_000, rng).mean(axis=1)
    sampler = equilibrate_chains(Terms.from_matrix(couplings, fields), 32, rng).chains
    assert abs(np.abs(unpack_bits(sampler.bits, 2048).mean(axis=1)).mean() - np.abs(exact).mean()) < 0.025
