"""Measure IsingBayes: recovery, calibration, coupling sizes, agreement with a slow sampler, and real data.

    python benchmarks/bayes.py recovery calibration independent agreement sizes [--scale FRACTION]
    python benchmarks/bayes.py held_out noise [--data FILE... --drop COLUMN...]

Each part writes a table that nbs/studies/07_bayes.ipynb reads. `held_out` and `noise` use the packaged House
votes and any files given. They keep the table's previous rows for the files that they were not given.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from recovery import COLUMNS, CURVES
from simulation import SEED, run_parts, simulate, summarize_fits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold
from slow_posterior import estimate_edge_probabilities

from penising_nb import IsingSubset, NodewiseLasso
from penising_nb._core.parallel import run_tasks
from penising_nb.bayes import IsingBayes
from penising_nb.datasets import house_votes
from penising_nb.estimator import DataWarning
from penising_nb.graphs import chain, random_graph, random_regular, torus
from penising_nb.tables import read_table

DATASETS = 100
ESTIMATORS = {"IsingBayes": IsingBayes(), "IsingSubset": IsingSubset("pseudo")}  # its refit changes no edge
EQUAL = {  # 16 variables: the graph, and the smaller of two sizes
    "chain ±1": (partial(chain, 16, 1, signed=True), 80),
    "torus +0.4": (partial(torus, 4, 0.4), 500),
    "torus ±0.5": (partial(torus, 4, 0.5, signed=True), 250),
    "3-regular ±0.7": (partial(random_regular, 16, 3, 0.7, signed=True), 200),
}


def make_two_size_graph(d, random_state):
    "Strong edges, and every fifth one weak: the graph that a slab away from zero should find hardest."
    model = random_graph(d, 20, 0.7, signed=True, field=0.3, random_state=random_state)
    upper = np.triu(model.couplings)
    r, s = np.nonzero(upper)
    upper[r[::5], s[::5]] *= 0.25 / 0.7
    return type(model)(upper + upper.T, model.fields)


VARIED = {
    "random ±0.2 to 0.8": (partial(random_graph, 16, 24, (0.2, 0.8), signed=True, field=0.5), 1000),
    "random ±0.7, a fifth ±0.25": (make_two_size_graph, 1000),
}


def recovery(args):
    tables = [
        simulate(args, {name: graph}, 16, [n, 2 * n] if name in EQUAL else n, ESTIMATORS, DATASETS).assign(
            equal=name in EQUAL
        )
        for name, (graph, n) in (EQUAL | VARIED).items()
    ]
    return summarize_fits(pd.concat(tables), ["graph", "equal", "n", "estimator"], ["exact", "fdr", "power"])


def independent(args):
    fits = simulate(
        args, {kind: COLUMNS[kind] for kind in ("balanced", "mixed")}, 20, 200, ESTIMATORS, DATASETS
    )
    return summarize_fits(fits, ["graph", "d", "n", "estimator"], ["exact", "false_edges"])


def list_seeds(args, part):
    return [[SEED, part, replicate] for replicate in range(max(round(DATASETS * args.scale), 1))]


def make_mixed_graph(d, rng):
    "One to four neighbours a variable, fields, and couplings that are weak, middling, strong or of all sizes."
    sizes = [(0.1, 0.3), (0.2, 0.6), (0.6, 1.2), (0.05, 1.0)][rng.integers(4)]
    edges = int(d * rng.uniform(0.5, 2))
    return random_graph(d, edges, sizes, signed=True, field=0.5, random_state=rng)


def measure_pairs(loss, seed):
    "Return a row for each pair: its true coupling, its probability and whether its interval coverage."
    rng = np.random.default_rng(seed)
    truth = make_mixed_graph(int(rng.integers(10, 17)), rng)
    X = truth.sample(int(rng.choice([150, 400, 1000])), random_state=rng)
    with warnings.catch_warnings(action="ignore"):  # constant or identical columns, and slow mixing
        bayes = IsingBayes(loss).fit(X)
    r, s = np.triu_indices(X.shape[1], 1)
    names = np.array(truth.names)
    pairs = pd.DataFrame({"source": names[r], "target": names[s], "truth": truth.couplings[r, s]})
    pairs = pairs.merge(bayes.edges_, how="left").fillna(0)
    return pairs.assign(covered=pairs.truth.between(pairs.lower, pairs.upper), real=pairs.truth != 0)


def calibration(args):
    tables = []
    for loss in "auto", "pseudo":
        pairs = pd.concat(run_tasks(partial(measure_pairs, loss), list_seeds(args, 1), args.jobs))
        bins = pd.cut(pairs.probability, np.linspace(0, 1, 6).round(1), include_lowest=True)
        fractions = pairs.groupby(
            bins.cat.rename_categories(lambda b: f"{max(b.left, 0):g} to {b.right:g}"), observed=True
        )
        fractions = fractions.agg(
            pairs=("real", "size"), claimed=("probability", "mean"), found=("real", "mean")
        )
        sizes = pd.cut(
            pairs.truth.abs(), [-1, 0, 0.3, 0.7, 2], labels=["absent", "to 0.3", "0.3 to 0.7", "over 0.7"]
        )
        coverage = pairs.groupby(sizes, observed=True).agg(pairs=("real", "size"), found=("covered", "mean"))
        for measure, table in {"probability": fractions, "coverage": coverage.assign(claimed=0.95)}.items():
            tables.append(table.rename_axis("group").reset_index().assign(loss=loss, measure=measure))
    return pd.concat(tables)[["loss", "measure", "group", "pairs", "claimed", "found"]]


def compare_with_slow_sampler(seed):
    "Return the maximum difference in a probability: from the slow sampler, and between two runs of that sampler."
    rng = np.random.default_rng(seed)
    X = np.zeros((1, 6))
    while np.linalg.matrix_rank(np.c_[X, np.ones(len(X))]) < 7:  # constant and identical columns have rules
        truth = random_graph(6, 7, (0.1, 0.6), signed=True, field=0.4, random_state=rng)
        X = truth.sample(int(rng.choice([101, 301])), random_state=rng)
    X = X * np.sign(X.mean(0))  # the prior's signs take the commoner value for +1; an odd n leaves no tie
    first, second = (estimate_edge_probabilities(X, 40_000, rng) for _ in range(2))
    fast = IsingBayes().fit(X).probabilities_.to_numpy()[np.triu_indices(6, 1)]
    return {"n": len(X), "gap": abs(fast - (first + second) / 2).max(), "slow_gap": abs(first - second).max()}


def agreement(args):
    return pd.DataFrame(list(run_tasks(compare_with_slow_sampler, list_seeds(args, 2), args.jobs)))


def make_dense_graph(d, random_state):
    "Return a graph like a questionnaire's: four positive couplings from 0.03 to 0.2 for each variable."
    model = random_graph(d, 4 * d, (0.03, 0.2), random_state=random_state)
    return type(model)(model.couplings, np.full(d, -0.1))


# Each design is a kind, a name, a function that makes the graph, and a row count.
SIZE_DESIGNS = [
    *(("dense", f"d = {d}", partial(make_dense_graph, d), n) for d in (20, 40) for n in (300, 1000)),
    ("dense", "d = 30", partial(make_dense_graph, 30), 500),
    *(("sparse", name, graph, ns[2]) for name, (graph, _, ns, _) in CURVES.items()),
]


def measure_sizes(design, seed):
    "Return each estimator's error on one data set, and the sizes and coverage of IsingBayes's selected edges."
    kind, name, make_graph, n = design
    rng = np.random.default_rng(seed)
    truth = make_graph(random_state=rng)
    X = truth.sample(n, random_state=rng)
    with warnings.catch_warnings(action="ignore"):  # identical columns, and slow mixing
        fits = [estimator.fit(X) for estimator in (IsingBayes(), IsingSubset(), NodewiseLasso())]
    errors = {
        type(fit).__name__: np.linalg.norm(np.triu(fit.model_.couplings - truth.couplings)) for fit in fits
    }
    edges, strengths = fits[0].edges_.query("probability > 0.5"), fits[0].strengths_
    true_couplings = pd.DataFrame(truth.couplings, truth.names, truth.names).stack()
    true_values = true_couplings[list(zip(edges.source, edges.target))].to_numpy()
    true_strengths = np.abs(truth.couplings).sum(axis=1)
    return (
        {"kind": kind, "graph": name, "n": n}
        | errors
        | {
            "edges": len(edges),
            "estimated_size": edges.coupling.abs().sum(),
            "true_size": np.abs(true_values).sum(),
            "covered_edges": ((edges.lower <= true_values) & (true_values <= edges.upper)).sum(),
            "strength_coverage": (
                (strengths.lower <= true_strengths) & (true_strengths <= strengths.upper)
            ).mean(),
        }
    )


def sizes(args):
    fits = [
        fit
        for index, design in enumerate(SIZE_DESIGNS)
        for fit in run_tasks(partial(measure_sizes, design), list_seeds(args, 3 + index), args.jobs)
    ]
    groups = pd.DataFrame(fits).groupby(["kind", "graph", "n"], sort=False)
    table = groups.mean().assign(datasets=groups.size())
    table["size_ratio"] = table.pop("estimated_size") / table.pop("true_size")
    table["edge_coverage"] = table.pop("covered_edges") / table.edges
    return table.reset_index()


SUBSAMPLE_ROW_COUNT = 500


def read_tables(args):
    "Return the House votes and the tables of `args.data`, by name."
    tables = {"house_votes": house_votes().drop(columns="party")}
    for path in args.data:
        table = read_table(path, binary=False)
        tables[path.name.split(".")[0]] = table.drop(columns=args.drop, errors="ignore")
    return tables


def merge_previous_rows(rows, path):
    "Return `rows` as a table, with the rows of the table at `path` for other data."
    table = pd.DataFrame(rows)
    if path.exists():
        previous = pd.read_csv(path)
        table = pd.concat([table, previous[~previous.data.isin(table.data)]])
    return table.sort_values(["d", "data", "n"], kind="stable")


def compute_fold_losses(X, row_count, rows):
    train, test = X.iloc[rows[0][:row_count]], X.iloc[rows[1]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        bayes, nodewise = IsingBayes().fit(train), NodewiseLasso().fit(train)
    return {
        "n": len(train),
        "IsingBayes": -bayes.score(test) / X.shape[1],
        "NodewiseLasso": -nodewise.score(test) / X.shape[1],
        "likelihood": bayes.loss_ == "likelihood",
        "effective_draws": bayes.effective_draws_,
        "converged": bayes.converged_,
    }


def held_out(args):
    "Five folds of a narrow table, and the first of them for a wide one."
    rows = []
    for data, table in read_tables(args).items():
        X = table.sample(frac=1, random_state=SEED)
        folds = list(KFold(5).split(X))[: 5 if X.shape[1] < 25 else 1]
        for row_count in [None, SUBSAMPLE_ROW_COUNT] if len(folds[0][0]) > SUBSAMPLE_ROW_COUNT else [None]:
            fits = pd.DataFrame(list(run_tasks(partial(compute_fold_losses, X, row_count), folds, args.jobs)))
            rows.append({"data": data, "d": X.shape[1], "folds": len(folds)} | fits.mean().to_dict())
    return merge_previous_rows(rows, args.out / "bayes_held_out.csv")


SHUFFLED_COLUMN_COUNT = 10


def noise(args):
    "Count the edges of a column of coin flips, and of shuffled copies of random columns, added to each table."
    rows = []
    for data, table in read_tables(args).items():
        rng = np.random.default_rng([SEED, 0])
        shuffled = {
            f"shuffled {name}": rng.permutation(table[name])
            for name in rng.choice(table.columns, SHUFFLED_COLUMN_COUNT, replace=False)
        }
        with warnings.catch_warnings(action="ignore"):  # identical columns, and slow mixing
            bayes = IsingBayes(n_jobs=args.jobs).fit(
                table.assign(**shuffled, coin=rng.integers(2, size=len(table)))
            )
        is_edge = bayes.probabilities_ > 0.5
        rows.append(
            {
                "data": data,
                "d": table.shape[1],
                "n": len(table),
                "edges": bayes.model_.n_edges,
                "shuffled_columns": len(shuffled),
                "shuffled_edges": np.triu(is_edge)[:, table.shape[1] : -1].sum(),
                "coin_edges": is_edge.coin.sum(),
                "effective_draws": bayes.effective_draws_,
                "r_hat": bayes.r_hat_,
                "converged": bayes.converged_,
            }
        )
    return merge_previous_rows(rows, args.out / "bayes_noise.csv")


if __name__ == "__main__":
    run_parts(__doc__, "bayes", [recovery, calibration, independent, agreement, sizes, held_out, noise])
