"""Measure what missing cells do to a fit: its reproducibility, its CPU time, and the edges around a skipped column.

    python benchmarks/missing.py stability [--data FILE --columns REGEX --cut VALUE]
    python benchmarks/missing.py time skips

Each part writes a table. `recovery.py missing` measures the recovery of known graphs.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from simulation import SEED, build_parser, save_table
from timing import make_planted_table

from penising_nb import IsingBayes, IsingLasso, IsingModel, IsingSubset, NodewiseLasso
from penising_nb.graphs import chain, random_graph


def simulate_table(graph, n, missing_rate, replicate):
    "Simulate `n` rows of `graph`, and delete each cell with probability `missing_rate`."
    rng = np.random.default_rng([SEED, replicate])
    X = graph.sample(n, rng).astype(float)
    X[rng.random(X.shape) < missing_rate] = np.nan
    return X


GRAPHS = {  # each with its number of rows
    "sparse": (random_graph(25, 30, (0.35, 0.6), signed=True, field=0.3, random_state=SEED), 1500),
    "dense": (random_graph(30, 150, (0.03, 0.2), field=0.3, random_state=SEED), 1000),
}


def find_edges(X, seed=0):
    model = IsingSubset("pseudo", random_state=seed, n_jobs=1).fit(X).model_
    return np.triu(model.couplings) != 0


def measure_stability(args):
    """Measure the fraction of IsingSubset's edges that change under another seed or row order.

    For comparison, `one_row_dropped` is the change when the data themselves change as little as they can.
    """
    tables = {name: simulate_table(graph, n, 0.02, 0) for name, (graph, n) in GRAPHS.items()}
    if args.data:
        values = pd.read_csv(args.data).filter(regex=args.columns)
        tables[args.data.stem] = (values >= args.cut).astype(float).where(values.notna()).to_numpy()
    rng, rows = np.random.default_rng(SEED), []
    for name, X in tables.items():
        edges = find_edges(X)
        for seed in range(SEED, SEED + max(round(20 * args.scale), 1)):
            variants = {
                "seed": find_edges(X, seed),
                "row_order": find_edges(rng.permutation(X)),
                "one_row_dropped": find_edges(np.delete(X, rng.integers(len(X)), axis=0)),
            }
            rows += [
                (name, np.isnan(X).mean(), edges.sum(), change, (other != edges).sum() / edges.sum())
                for change, other in variants.items()
            ]
    fits = pd.DataFrame(rows, columns=["data", "missing", "edges", "change", "changed_fraction"])
    groups = fits.groupby(["data", "missing", "edges", "change"], sort=False, as_index=False)
    return groups["changed_fraction"].agg(["size", "mean", "max"])


def time_fit(estimator, X):
    start = time.process_time()
    estimator(random_state=0, n_jobs=1).fit(X)
    return time.process_time() - start


def measure_time(args):
    "Measure the median CPU time of a fit to complete tables, and to the same tables with 10% of cells missing."
    rows, estimators = [], (IsingSubset, NodewiseLasso, IsingLasso, IsingBayes)
    for name, (graph, n) in (GRAPHS | {"planted": (make_planted_table(5000, 200)[0], 5000)}).items():
        for estimator in estimators if name in GRAPHS else estimators[:2]:
            time_fit(estimator, simulate_table(graph, n, 0.1, 0))  # loads the kernels
            replicates = range(max(round(3 * args.scale), 1))
            complete, incomplete = (
                np.median([time_fit(estimator, simulate_table(graph, n, rate, k)) for k in replicates])
                for rate in (0, 0.1)
            )
            rows.append((name, len(graph.fields), n, estimator.__name__, complete, incomplete))
    table = pd.DataFrame(rows, columns=["graph", "d", "n", "estimator", "complete", "incomplete"])
    return table.assign(ratio=table.incomplete / table.complete)


def measure_skips(args):
    "Measure how often IsingSubset finds the graph when column 1 is skipped wherever column 0 is −1, with exceptions."
    truths = {
        "0-1, 1-2": chain(3, 0.7),
        "0-2, 1-2": IsingModel([[0, 0, 0.5], [0, 0, 0.7], [0.5, 0.7, 0]]),
    }
    rows = []
    for name, truth in truths.items():
        for exception_count in 0, 1, 3, 10, 25:
            for replicate in range(max(round(50 * args.scale), 1)):
                X = simulate_table(truth, 3000, 0, replicate)
                X[np.flatnonzero(X[:, 0] < 0)[exception_count:], 1] = np.nan
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "These pairs never vary together")
                    is_exact = np.array_equal(find_edges(X), np.triu(truth.couplings) != 0)
                rows.append((name, exception_count, is_exact))
    fits = pd.DataFrame(rows, columns=["graph", "exceptions", "exact"])
    return fits.groupby(["graph", "exceptions"], as_index=False).agg(
        datasets=("exact", "size"), exact=("exact", "mean")
    )


PARTS = {"stability": measure_stability, "time": measure_time, "skips": measure_skips}

if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, metavar="FILE", help="a CSV file of scores with missing cells")
    parser.add_argument("--columns", default=".", metavar="REGEX", help="selects the columns of that file")
    parser.add_argument("--cut", type=float, default=1, help="the lowest score that is coded as 1")
    args = parser.parse_args()
    for part in args.parts:
        save_table(args, f"missing_{part}", PARTS[part](args))
