"""Samples from default fits match each column's mean and each edge's moment in the data."""

import numpy as np
import pytest

from penising_nb import IsingLasso, IsingSubset
from penising_nb.estimator import DataWarning

parametrize_estimators = pytest.mark.parametrize("estimator_class", [IsingSubset, IsingLasso])


def make_zero_inflated_table(d):
    return np.r_[np.zeros((700, d)), np.random.default_rng(0).random((300, d)) < 0.8]


def make_two_class_table(d):
    rng = np.random.default_rng(1)
    latent_class = rng.random((600, 1)) < 0.35
    return latent_class ^ (rng.random(d) < 0.5) ^ (rng.random((600, d)) < rng.uniform(0.02, 0.2, d))


def make_one_factor_table(d):
    rng = np.random.default_rng(2)
    return 1.5 * rng.normal(size=(400, 1)) + rng.normal(size=(400, d)) > rng.uniform(0, 1.5, d)


def make_dependent_one_hot_groups(group_count):
    "Simulate five-level one-hot groups that depend on a latent class, so that single-site updates do not mix."
    rng = np.random.default_rng(3)
    modal_levels = rng.integers(0, 5, (6, group_count))[rng.integers(0, 6, 2000)]
    levels = np.where(
        rng.random(modal_levels.shape) < 0.1, rng.integers(0, 5, modal_levels.shape), modal_levels
    )
    return np.eye(5)[levels].reshape(2000, -1)


def assert_moments_match(estimator, X):
    assert estimator.converged_
    spins, draws = 2.0 * X - 1, estimator.model_.sample(40_000, random_state=0).astype(np.float32)
    assert np.abs(draws.mean(0) - spins.mean(0)).max() / 2 < 0.02
    moment_errors = draws.T @ draws / len(draws) - spins.T @ spins / len(spins)
    assert np.abs(moment_errors[estimator.model_.couplings != 0]).max() < 0.05
    return draws


@parametrize_estimators
@pytest.mark.parametrize(
    ("make_table", "d"),
    [
        (make_zero_inflated_table, 8),
        (make_zero_inflated_table, 30),
        (make_two_class_table, 40),
        (make_one_factor_table, 24),
    ],
)
def test_moments_match_on_multimodal_tables(estimator_class, make_table, d):
    X = make_table(d)
    assert_moments_match(estimator_class().fit(X), X)


@parametrize_estimators
@pytest.mark.parametrize("level_count", [30, 65])
def test_moments_match_on_a_one_hot_group(estimator_class, level_count):
    X = np.eye(level_count)[np.random.default_rng(0).integers(0, level_count, 20_000)]
    with pytest.warns(DataWarning, match="one-hot"):
        estimator = estimator_class().fit(X)
    draws = assert_moments_match(estimator, X)
    assert np.mean((draws > 0).sum(1) == 1) > 0.85


@parametrize_estimators
def test_moments_match_on_dependent_one_hot_groups(estimator_class):
    X = make_dependent_one_hot_groups(6)
    with pytest.warns(DataWarning, match="one-hot"):
        assert_moments_match(estimator_class().fit(X), X)


def test_pseudolikelihood_does_not_match_the_means():
    X = make_zero_inflated_table(8)
    assert (IsingSubset("pseudo").fit(X).model_.sample(20_000, 0) > 0).mean() < X.mean() / 2
