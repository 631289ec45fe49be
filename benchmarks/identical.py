"""Recovery by the lasso on the talk's Model 2, a clique of six with couplings ±2. Run by talk.py."""

from functools import partial
from itertools import combinations, product

import numpy as np
import pandas as pd
from numba import njit
from scipy import optimize, sparse

from penising_nb import IsingModel
from penising_nb._core.parallel import run_tasks
from penising_nb._core.terms import restrict_to_support
from penising_nb._data.coding import encode_table
from penising_nb._data.design import SamplingDesign
from penising_nb._data.sample import symmetrize_duplicates
from penising_nb._solvers.monte_carlo_newton import MonteCarloNewton
from penising_nb._solvers.proximal_newton import ProximalNewton
from penising_nb.estimator import prepare_data
from penising_nb.exact import all_states
from penising_nb.graphs import clique
from penising_nb.lasso import lasso_path
from penising_nb.losses.penalties import Penalty
from penising_nb.losses.pseudolikelihood import PseudoLoss

PAIRS, STATES = np.triu_indices(6, 1), all_states(6)


def list_sign_classes():
    "Return one model of each class up to permuting and flipping spins, with the class's fraction of all patterns."
    classes = {}
    for signs in all_states(10):  # flipping spins makes the first one's five edges positive
        upper_triangle = np.zeros((6, 6))
        upper_triangle[PAIRS] = 2 * np.append(np.ones(5), signs)
        couplings = upper_triangle + upper_triangle.T
        spectrum = tuple(np.linalg.eigvalsh(couplings).round(6))  # distinguishes the 16 classes
        classes.setdefault(spectrum, []).append(couplings)
    return [(IsingModel(sign_class[0]), len(sign_class) / 2**10) for sign_class in classes.values()]


def describe_clique(truth):
    "Return the frustrated triangles, ground states and minimum Fisher information of the clique `truth`."
    couplings, probabilities = truth.couplings, np.exp(truth.log_prob(STATES))
    triangles = [couplings[a, b] * couplings[b, c] * couplings[a, c] for a, b, c in combinations(range(6), 3)]
    is_ground_state, products = (
        np.isclose(probabilities, probabilities.max()),
        STATES[:, PAIRS[0]] * STATES[:, PAIRS[1]],
    )
    root = np.sqrt(probabilities)[:, None] * (products - probabilities @ products)
    return {
        "frustrated": sum(triangle < 0 for triangle in triangles),
        "ground_states": is_ground_state.sum(),
        "ground_mass": probabilities[is_ground_state].sum(),
        "information": np.linalg.svd(root, compute_uv=False)[-1] ** 2,
    }


def run_pattern_cell(scale, replicates, cell):
    "Measure exact recovery on the clique alone, from the counts of its 64 states. The likelihood is summed exactly."
    (sign_class, (truth, fraction)), n = cell
    counts = np.random.default_rng([2, sign_class, n]).multinomial(
        n, np.exp(truth.log_prob(STATES)), replicates
    )
    row = {
        "kind": sign_class,
        "share": fraction,
        **describe_clique(truth),
        "n": n,
        "alpha": scale / np.sqrt(n),
    }
    for name, loss in [("pseudo", "pseudo"), ("likelihood", "monte_carlo")]:
        fits = [
            lasso_path(
                encode_table(STATES, SamplingDesign(c, "frequency", min_total=0)),
                loss,
                [row["alpha"]],
                fit_fields=False,
            )[0]
            for c in counts
        ]
        row[name] = np.mean([fit.n_edges == 15 for fit in fits])
    return row


def measure_pattern_recovery(scale, replicates):
    "Measure recovery for each class of sign pattern as n grows, at the penalty `scale`/√n."
    cells = list(product(enumerate(list_sign_classes()), [50, 200, 1000, 10**4, 10**6, 10**8]))
    return pd.DataFrame(run_tasks(partial(run_pattern_cell, scale, replicates), cells, progress="Patterns"))


def build_stacked_design(spins):
    "Return the pseudolikelihood as one logistic regression: margins per unit of each coupling, and the rows' weights."
    rows, counts = np.unique(spins, axis=0, return_counts=True)
    r, s = np.triu_indices(spins.shape[1], 1)
    incidence = np.array([(r == node) | (s == node) for node in range(spins.shape[1])])
    design = 2.0 * (rows[:, r] * rows[:, s])[:, None] * incidence
    return design.reshape(-1, len(r)), np.repeat(counts / counts.sum() / 2, spins.shape[1])


def compute_objective(design, weights, alpha, theta):
    return weights @ np.logaddexp(0, -design @ theta) + alpha * np.abs(theta).sum()


@njit
def run_coordinate_descent(design, weights, alpha):
    "Run cyclic coordinate descent from zero, with one Newton step for each coupling in turn."
    theta, margins = np.zeros(design.shape[1]), np.zeros(len(design))
    for _ in range(100_000):
        previous_theta = theta.copy()
        for j in range(len(theta)):
            column, error_probabilities = design[:, j].copy(), 1 / (1 + np.exp(margins))
            curvature = (weights * error_probabilities * (1 - error_probabilities)) @ column**2
            target = theta[j] + (weights * error_probabilities) @ column / curvature
            step = min(max(np.sign(target) * max(abs(target) - alpha / curvature, 0) - theta[j], -0.5), 0.5)
            theta[j], margins = theta[j] + step, margins + step * column
        if np.abs(theta - previous_theta).max() < 1e-7:
            return theta
    raise RuntimeError("Coordinate descent did not converge.")


def find_extreme_minimizer(design, theta):
    "Return the minimizer with the margins and signs of `theta` that maximizes the weight on the earliest pairs."
    bounds = [(0, None if value else 0) for value in theta]
    signed, cost = sparse.csr_array(design * np.sign(theta)), np.arange(len(theta)) ** 2
    return np.sign(theta) * optimize.linprog(cost, A_eq=signed, b_eq=design @ theta, bounds=bounds).x


def solve_with_and_without_symmetrizing(spins, loss, alpha, draws=0):
    "Return the package's couplings, and its solver's before they are averaged over identical columns."
    data = prepare_data(encode_table(spins), SamplingDesign(), random_state=0, fit_fields=False)
    if loss == "pseudo":
        solver = ProximalNewton(PseudoLoss(data.sample, fit_fields=False))
    else:
        solver = MonteCarloNewton(data.sample, data.rng, fit_fields=False, max_enumerated=0, draw_count=draws)
    point = restrict_to_support(
        solver.solve(solver.loss.make_initial_guess(alpha), Penalty(alpha), draw_count=draws).parameters
    )
    points = symmetrize_duplicates(point, data.sample.layout.duplicate_of), point
    return [data.build_model(solver.loss.to_model_terms(point)).couplings[PAIRS] for point in points]


def find_minimizers(spins, alpha):
    "Return four solutions of the same pseudolikelihood lasso on six columns, as vectors over the pairs."
    (design, weights), (symmetric, raw) = (
        build_stacked_design(spins),
        solve_with_and_without_symmetrizing(spins, "pseudo", alpha),
    )
    return {
        "symmetric": symmetric,
        "coordinate descent": run_coordinate_descent(design, weights, alpha),
        "unsymmetrised": raw,
        "first takes all": find_extreme_minimizer(design, symmetric),
    }


def run_solver_replicate(n, alphas, k):
    "Return one row for each solver, on a data set with a sign pattern of its own."
    rng = np.random.default_rng([3, n, k])
    spins, alpha = clique(6, 2, signed=True, random_state=rng).sample(n, rng), alphas["pseudo lasso"]
    (design, weights), solutions = build_stacked_design(spins), find_minimizers(spins, alpha)
    values = {name: compute_objective(design, weights, alpha, theta) for name, theta in solutions.items()}
    fits = [("pseudo", name, theta, values[name] - min(values.values())) for name, theta in solutions.items()]
    for draws in [100_000, 1024]:
        estimates = zip(
            ["symmetric", "unsymmetrised"],
            solve_with_and_without_symmetrizing(spins, "monte_carlo", alphas["MC lasso"], draws),
        )
        fits += [("MC", f"{name}, {draws:,} draws", theta, np.nan) for name, theta in estimates]
    dataset_properties = {
        "n": n,
        "identical": (np.abs(spins.T.astype(int) @ spins)[PAIRS] == n).any(),
        "full_rank": np.linalg.matrix_rank(design) == 15,
    }
    return [
        dataset_properties
        | {"loss": loss, "solver": name, "exact": (np.abs(theta) > 1e-9).all(), "excess": excess}
        for loss, name, theta, excess in fits
    ]


def compare_solvers(alphas, replicates):
    "Measure recovery on the clique alone by each solver, by whether the data have identical columns and full rank."
    rows = []
    for n, by_method in alphas.iterrows():
        for replicate_rows in run_tasks(
            partial(run_solver_replicate, n, by_method), range(replicates), progress="Solvers"
        ):
            rows += replicate_rows
    groups = pd.DataFrame(rows).groupby(["n", "identical", "full_rank", "loss", "solver"], sort=False)
    return groups.agg(
        datasets=("exact", "size"), found=("exact", "sum"), excess=("excess", "max")
    ).reset_index()
