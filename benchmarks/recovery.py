"""Measure how well the estimators recover known graphs, and how well they predict real data.

    python benchmarks/recovery.py curves
    python benchmarks/recovery.py independent missing
    python benchmarks/recovery.py held_out [--data FILE... --drop COLUMN...]

Each part writes a table that nbs/studies/05_recovery.ipynb reads. `held_out` uses the packaged House votes
and any files given, which `read_table` reads. It keeps the table's earlier rows for the files that it was not given.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from simulation import ESTIMATORS, SEED, run_parts, simulate, summarize_fits
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from penising_nb import IsingLasso, IsingModel, IsingSubset, read_table
from penising_nb._core.parallel import run_tasks
from penising_nb.datasets import house_votes
from penising_nb.graphs import chain, random_graph, random_regular, star, torus


def select_estimators(*names):
    return {name: ESTIMATORS[name] for name in names}


FAST_ESTIMATORS, LASSOS = (
    select_estimators("IsingSubset", "NodewiseLasso"),
    select_estimators("IsingLasso", "IsingLasso, pseudo"),
)
CURVES = {  # the graph, d, the sizes, and a size that gets four times the data sets
    "chain ±1": (partial(chain, 20, 1, signed=True), 20, [40, 80, 160, 320, 1280], 160),
    "torus +0.4": (partial(torus, 4, 0.4), 16, [250, 500, 1000, 2000, 8000], 1000),
    "torus ±0.5": (partial(torus, 4, 0.5, signed=True), 16, [125, 250, 500, 1000, 4000], 500),
    "3-regular ±0.7": (partial(random_regular, 16, 3, 0.7, signed=True), 16, [100, 200, 400, 800, 3200], 400),
    "star ±0.5": (partial(star, 16, 0.5, signed=True), 16, [50, 100, 200, 400, 1600], None),
    "chain ±0.2": (partial(chain, 20, 0.2, signed=True), 20, [200, 400, 800, 1600, 6400], None),
    "torus ±0.5, fields": (
        partial(torus, 4, 0.5, signed=True, field=0.5),
        16,
        [250, 500, 1000, 2000, 8000],
        None,
    ),
    "random ±0.2 to 0.6, fields": (
        partial(random_graph, 20, 30, (0.2, 0.6), signed=True, field=0.5),
        20,
        [250, 500, 1000, 2000, 8000],
        None,
    ),
}


def measure_curves(args):
    tables = []
    for name, (graph, d, ns, emphasized_n) in CURVES.items():
        tables += [
            simulate(args, {name: graph}, d, n, FAST_ESTIMATORS, 400 if n == emphasized_n else 100)
            for n in ns
        ]
        tables.append(simulate(args, {name: graph}, d, ns, LASSOS, 50, slow=True))
    means = ["exact", "fdr", "power", "frobenius_error"]
    return summarize_fits(pd.concat(tables), ["graph", "d", "n", "estimator"], means)


def make_independent_model(rare_fraction, d, random_state):
    "Return a model of independent columns. A fraction `rare_fraction` of them are 1 in 1% to 5% of rows, and the others are balanced."
    probabilities = np.where(
        np.arange(d) < rare_fraction * d, np.random.default_rng(random_state).uniform(0.01, 0.05, d), 0.5
    )
    return IsingModel(sparse.csr_array((d, d)), np.arctanh(2 * probabilities - 1))


COLUMNS = {
    "balanced": partial(make_independent_model, 0),
    "rare": partial(make_independent_model, 1),
    "mixed": partial(make_independent_model, 0.5),
}


def measure_independent(args):
    ns = [50, 200, 1000]
    tables = [
        simulate(args, COLUMNS, [20, 100, 500], [*ns, 5000], select_estimators("IsingSubset"), 100),
        simulate(args, COLUMNS, [20, 100], ns, select_estimators("NodewiseLasso"), 100),
        simulate(args, COLUMNS, 500, ns, select_estimators("NodewiseLasso"), 100, slow=True),
        simulate(args, COLUMNS, [20, 100], ns, LASSOS, 25, slow=True),
    ]
    return summarize_fits(pd.concat(tables), ["graph", "d", "n", "estimator"], ["false_edges", "exact"])


class MaskedEstimator(BaseEstimator):
    "Fit `estimator` after masking cells at random: `first_rate` of column 0, and `other_rate` of the others."

    def __init__(self, estimator, first_rate, other_rate, random_state=None):
        self.estimator, self.first_rate, self.other_rate, self.random_state = (
            estimator,
            first_rate,
            other_rate,
            random_state,
        )

    def fit(self, X):
        rng = np.random.default_rng([self.random_state, 1])  # not the stream of the estimator, seeded alike
        missing_rates = np.where(np.arange(X.spins.shape[1]), self.other_rate, self.first_rate)
        fitted = clone(self.estimator).fit(
            X._replace(spins=X.spins * (rng.random(X.spins.shape) >= missing_rates))
        )
        self.model_, self.converged_ = fitted.model_, fitted.converged_
        return self


MISSING_RATES = {"none": (0, 0), "15%": (0.15, 0.15), "40%": (0.4, 0.4), "80% of one column": (0.8, 0)}


def measure_missing(args):
    graphs = {
        "30 edges": partial(random_graph, 25, 30, (0.35, 0.6), signed=True, field=0.3),
        "independent": COLUMNS["mixed"],
    }
    tables = []
    for label, missing_rates in MISSING_RATES.items():
        for names in ["IsingSubset"], ["NodewiseLasso", "IsingLasso"]:
            masked_estimators = {name: MaskedEstimator(ESTIMATORS[name], *missing_rates) for name in names}
            tables.append(
                simulate(args, graphs, 25, 1500, masked_estimators, 100, slow="IsingLasso" in names).assign(
                    gaps=label
                )
            )
    means = ["exact", "fdr", "power", "false_edges", "frobenius_error"]
    return summarize_fits(pd.concat(tables), ["graph", "d", "n", "gaps", "estimator"], means)


def score_fold(estimator, X, rows):
    fitted = clone(estimator).fit(X.iloc[rows[0]])
    return -fitted.score(X.iloc[rows[1]]), fitted.model_.n_edges, not fitted.converged_


def measure_held_out(args):
    tables = {"house_votes": house_votes().drop(columns="party")}
    for path in args.data:
        name = path.name.removesuffix(".gz").removesuffix(".csv")
        tables[name] = read_table(path).drop(columns=args.drop, errors="ignore")
    estimators = ESTIMATORS | {
        "IsingLasso, Gaussian": IsingLasso("gaussian"),
        "IsingSubset, pseudo": IsingSubset(refit="pseudo"),
    }
    rows = []
    for data, X in tables.items():
        folds = list(KFold(5, shuffle=True, random_state=SEED).split(X))
        for name, estimator in estimators.items():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                loss, edges, unconverged = np.transpose(
                    list(run_tasks(partial(score_fold, estimator, X), folds, args.jobs))
                )
            rows.append(
                {"data": data, "needs_outside_file": data != "house_votes", "n": len(X), "d": X.shape[1]}
                | {
                    "estimator": name,
                    "loss": loss.mean(),
                    "edges": edges.mean(),
                    "unconverged": int(unconverged.sum()),
                }
            )
    table, path = pd.DataFrame(rows), args.out / "recovery_held_out.csv"
    if path.exists():
        previous_table = pd.read_csv(path)
        table = pd.concat([table, previous_table[~previous_table.data.isin(tables)]])
    return table.sort_values("d", kind="stable")


PARTS = {
    "curves": measure_curves,
    "independent": measure_independent,
    "missing": measure_missing,
    "held_out": measure_held_out,
}

if __name__ == "__main__":
    run_parts(__doc__, "recovery", PARTS)
