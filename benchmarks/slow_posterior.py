"""The posterior of IsingBayes on a few variables, by plain Metropolis steps on the enumerated likelihood.

It shares no code with the package. It uses no approximation, latent variable or conjugate update.
"""

import itertools

import numpy as np
from numba import njit

FIELD_SCALE = 5.0
LOG_MEDIANS, LOG_SCALES = np.log([0.3, 0.1, 0.7]), np.array([0.8, 1.0, 0.6])  # of μ, τ and σ
CONCENTRATIONS = np.array(
    [1.0, 1.0, 0.5]
)  # the slab's weights are gamma variables of these shapes, normalised
SHAPE_LOG_MEDIAN, SHAPE_LOG_SCALE = np.log(5.0), 1.5  # of κ


@njit
def compute_normal_density(x, mean, scale):
    return np.exp(-0.5 * ((x - mean) / scale) ** 2) / (scale * np.sqrt(2 * np.pi))


@njit
def compute_slab_density(x, hyper):
    "`hyper` holds μ, τ, σ and the three weights."
    signed = hyper[3] * compute_normal_density(x, hyper[0], hyper[1]) + hyper[4] * compute_normal_density(
        x, -hyper[0], hyper[1]
    )
    return (signed + hyper[5] * compute_normal_density(x, 0.0, hyper[2])) / (
        hyper[3] + hyper[4] + hyper[5]
    ) + 1e-300


@njit
def try_move(odds, multipliers, probabilities, n, change, rng):
    "Apply the Metropolis test to a move that multiplies the probability of each state by `multipliers`, and the rest by `odds`."
    mass = 0.0
    for state in range(len(probabilities)):
        mass += probabilities[state] * multipliers[state]
    if np.log(rng.random()) >= np.log(odds) + n * (change - np.log(mass)):
        return False
    for state in range(len(probabilities)):
        probabilities[state] *= multipliers[state] / mass
    return True


@njit
def compute_graph_probability(is_edge, pairs, mean_rate, weights):
    "Return the prior probability of the graph `is_edge`."
    rates = mean_rate * weights[pairs[:, 0]] * weights[pairs[:, 1]]
    return np.where(is_edge, -np.expm1(-rates), np.exp(-rates)).prod()


@njit
def update_graph_prior(is_edge, pairs, mean_rate, weights, rng):
    "Propose ρ, κ and all node weights from their hyperprior, and return the ρ and weights after the Metropolis test."
    d, shape = len(weights), np.exp(rng.normal(SHAPE_LOG_MEDIAN, SHAPE_LOG_SCALE))
    new_rate, new_weights = rng.exponential(2 / d), rng.gamma(shape, 1 / shape, d)
    threshold = rng.random() * compute_graph_probability(is_edge, pairs, mean_rate, weights)
    if compute_graph_probability(is_edge, pairs, new_rate, new_weights) > threshold:
        return new_rate, new_weights
    return mean_rate, weights


@njit
def run_chain(observed, levels, level_indices, pairs, d, n, sweeps, rng):
    "Term j takes the value `levels[j, level_indices[j, state]]` in a state, and has the mean `observed[j]` in the data."
    terms, states = level_indices.shape
    theta, probabilities, multipliers = np.zeros(terms), np.full(states, 1 / states), np.empty(states)
    hyper, present, factors = np.append(np.exp(LOG_MEDIANS), CONCENTRATIONS), np.zeros(terms), np.empty(4)
    mean_rate, weights = 2 / d, np.ones(d)
    for sweep in range(sweeps):
        for j in range(terms):
            edge_odds = np.expm1(mean_rate * weights[pairs[j, 0]] * weights[pairs[j, 1]]) if j >= d else 1.0
            new = theta[j] + rng.standard_normal() * 2.5 / np.sqrt(n)
            if j < d:
                odds = compute_normal_density(new, 0.0, FIELD_SCALE) / compute_normal_density(
                    theta[j], 0.0, FIELD_SCALE
                )
            elif rng.random() < 0.5:
                if theta[j] == 0:
                    continue
                odds = compute_slab_density(new, hyper) / compute_slab_density(theta[j], hyper)
            elif theta[j] == 0:
                new = 0.4 * rng.standard_normal()
                odds = edge_odds * compute_slab_density(new, hyper) / compute_normal_density(new, 0.0, 0.4)
            else:
                new = 0.0
                odds = compute_normal_density(theta[j], 0.0, 0.4) / (
                    edge_odds * compute_slab_density(theta[j], hyper)
                )
            for level in range(4):
                factors[level] = np.exp((new - theta[j]) * levels[j, level])
            for state in range(states):
                multipliers[state] = factors[level_indices[j, state]]
            if try_move(odds, multipliers, probabilities, n, (new - theta[j]) * observed[j], rng):
                theta[j] = new
        mean_rate, weights = update_graph_prior(theta[d:] != 0, pairs[d:], mean_rate, weights, rng)
        i = sweep % 6  # one part of the prior is proposed from its hyperprior
        proposal = hyper.copy()
        proposal[i] = (
            np.exp(rng.normal(LOG_MEDIANS[i], LOG_SCALES[i])) if i < 3 else rng.gamma(CONCENTRATIONS[i - 3])
        )
        odds = 1.0
        for value in theta[d:]:
            if value != 0:
                odds *= compute_slab_density(value, proposal) / compute_slab_density(value, hyper)
        if rng.random() < odds:
            hyper = proposal
        if sweep >= sweeps // 10:
            present += theta != 0
    return present[d:] / (sweeps - sweeps // 10)


def estimate_edge_probabilities(X, sweeps, rng):
    "Return the probability of each pair r < s, from rows of ±1. Fields have their prior in centered coordinates."
    n, d = X.shape
    centers = np.append(X.mean(0), 0)
    states = np.array([[*state, 1] for state in itertools.product([-1, 1], repeat=d)])
    r, s = np.transpose([(r, d) for r in range(d)] + list(itertools.combinations(range(d), 2)))
    levels = np.transpose([(a - centers[r]) * (b - centers[s]) for a in (-1, 1) for b in (-1, 1)])
    level_indices = (2 * (states[:, r] > 0) + (states[:, s] > 0)).T
    centered = np.c_[X, np.ones(n)] - centers
    observed = (centered[:, r] * centered[:, s]).mean(0)
    return run_chain(
        observed, levels.copy(), level_indices.copy(), np.column_stack([r, s]), d, n, sweeps, rng
    )
