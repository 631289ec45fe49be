"""The coverage of `bootstrap`, and the size and power of `compare`, on planted ordinal graphs.

    python benchmarks/ordinal_inference.py             # every part
    python benchmarks/ordinal_inference.py compare     # one of them

Each graph has 16 variables of five levels, and 20 couplings from 0.6 to 1.2 with random signs.
Each part writes `results/ordinal_<part>.csv`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from penising_nb import IsingSubset, OrdinalModel, bootstrap, compare, graphs

SEED = 2025  # no constant of the package was chosen on the data that this seed gives
VARIABLE_COUNT, EDGE_COUNT, LEVEL_COUNT = 16, 20, 5
ESTIMATOR = IsingSubset(variable_type="ordinal", refit="pseudo", n_jobs=1)


def draw_couplings(rng):
    return graphs.random_graph(
        VARIABLE_COUNT, EDGE_COUNT, (0.6, 1.2), signed=True, random_state=rng
    ).couplings


def draw_thresholds(rng):
    "Draw a slope, a curvature and an irregular part for each variable."
    scores = np.linspace(-1, 1, LEVEL_COUNT)
    slopes, curvatures = rng.uniform(-0.7, 0.7, (VARIABLE_COUNT, 1)), rng.uniform(0, 1.5, (VARIABLE_COUNT, 1))
    thresholds = slopes * scores - curvatures * scores**2 + rng.normal(0, 0.3, (VARIABLE_COUNT, LEVEL_COUNT))
    return thresholds - thresholds[:, :1]


def draw_rows(couplings, thresholds, n, missing_fraction, rng):
    rows = OrdinalModel(couplings, thresholds).sample(n, rng)
    return np.where(rng.random(rows.shape) < missing_fraction, np.nan, rows)


def measure_coverage(args):
    results = []
    for case, (n, missing_fraction, count) in enumerate([(800, 0, 40), (300, 0, 40), (800, 0.1, 15)]):
        tables = []
        for replicate in range(max(round(count * args.scale), 1)):
            rng = np.random.default_rng([args.seed, 0, case, replicate])
            couplings = draw_couplings(rng)
            X = draw_rows(couplings, draw_thresholds(rng), n, missing_fraction, rng)
            edges = bootstrap(X, ESTIMATOR, 2, random_state=rng, n_jobs=1).edges
            r, s = (edges[column].str[1:].astype(int) for column in ("source", "target"))
            tables.append(edges.assign(truth=couplings[r, s]))
        pairs = pd.concat(tables)
        is_covered, is_edge = pairs["truth"].between(pairs["lower"], pairs["upper"]), pairs["truth"] != 0
        ratio = (pairs["estimate"][is_edge] / pairs["truth"][is_edge]).mean()
        results.append(
            (n, missing_fraction, len(tables), is_covered[is_edge].mean(), is_covered[~is_edge].mean(), ratio)
        )
    return pd.DataFrame(
        results, columns=["n", "missing", "datasets", "edges_covered", "zeros_covered", "size_ratio"]
    )


def measure_rejections(args):
    results = []
    cases = [
        ("thresholds", 800, 800, 0, 300),
        ("thresholds", 600, 200, 0, 150),
        ("thresholds", 100, 100, 0, 150),
        ("thresholds", 400, 400, 0.1, 80),
        ("thresholds and one edge", 800, 800, 0, 40),
    ]
    for case, (difference, first_size, second_size, missing_fraction, count) in enumerate(cases):
        p_values = []
        for replicate in range(max(round(count * args.scale), 1)):
            rng = np.random.default_rng([args.seed, 1, case, replicate])
            couplings = draw_couplings(rng).copy()
            first = draw_rows(couplings, draw_thresholds(rng), first_size, missing_fraction, rng)
            if difference != "thresholds":
                r, s = rng.choice(np.argwhere(couplings))
                couplings[r, s] = couplings[s, r] = 0
            second = draw_rows(couplings, draw_thresholds(rng), second_size, missing_fraction, rng)
            p_values.append(
                compare(first, second, ESTIMATOR, 199, random_state=rng, n_jobs=1).tests["p_value"]
            )
        rates = (np.array(p_values) <= 0.05).mean(axis=0)
        results.append((difference, first_size, second_size, missing_fraction, len(p_values), *rates))

    return pd.DataFrame(
        results, columns=["difference", "n_a", "n_b", "missing", "datasets", "structure", "strength"]
    )


PARTS = {"bootstrap": measure_coverage, "compare": measure_rejections}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="run this fraction of the data sets")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts or PARTS:
        table = PARTS[part](args).round(4)
        table.to_csv(args.out / f"ordinal_{part}.csv", index=False)
        print(table.to_string(index=False))
