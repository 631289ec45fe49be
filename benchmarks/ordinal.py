"""Measure the estimators on ordinal data: recovery, calibration, prediction, level frequencies and time.

    python benchmarks/ordinal.py recovery calibration [--scale FRACTION]
    python benchmarks/ordinal.py held_out --data wenchuan.csv
    python benchmarks/ordinal.py frequencies --data wenchuan.csv bfi.csv spi.csv.gz bdi_bai.csv
    python benchmarks/ordinal.py timing --data wenchuan.csv spi.csv.gz jester_train.csv.gz

nbs/studies/11_ordinal.ipynb reads the tables of all parts but `timing`, which needs Linux and an idle machine.
"""

import warnings
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from simulation import SEED, run_parts
from sklearn.base import clone
from sklearn.covariance import graphical_lasso
from sklearn.exceptions import ConvergenceWarning
from timing import limit_to_one_core, run_peer, time_call

from penising_nb import IsingBayes, IsingLasso, IsingModel, IsingSubset, OrdinalModel, graphs
from penising_nb._core.parallel import run_tasks
from penising_nb._data.levels import split_at_median
from penising_nb.recovery import recovery as measure_recovery

ESTIMATORS = {
    "IsingSubset": IsingSubset(variable_type="ordinal"),
    "IsingBayes": IsingBayes(variable_type="ordinal"),
    "IsingLasso": IsingLasso(variable_type="ordinal"),
    "IsingLasso, pseudo": IsingLasso("pseudo", variable_type="ordinal"),
}
ROW_COUNT = 800
DATASET_COUNTS = {"planted": 60, "skewed": 20, "mixed levels": 20, "20% missing": 20}
ITEM_PATTERNS = {"wenchuan": ".", "bfi": r"^[A-Z]\d$", "spi": "^q_", "bdi_bai": r"^B[DA]I\d+$"}


def make_planted_model(rng, design="planted", d=16, edge_count=20, coupling=(0.6, 1.2)):
    "Return a random graph with couplings of either sign, on items with peaked or skewed distributions."
    couplings = graphs.random_graph(d, edge_count, coupling, signed=True, random_state=rng).couplings
    level_counts = rng.choice([2, 3, 5, 7, 11], d) if design == "mixed levels" else np.full(d, 5)
    thresholds = []
    for count in level_counts:
        scores = np.linspace(-1, 1, count)
        thresholds.append(rng.normal(0, 0.4, count) - (scores if design == "skewed" else scores**2))
    return OrdinalModel(couplings, [values - values[0] for values in thresholds])


def fit_graphical_lasso(X):
    "Return the partial correlations of the graphical lasso on Pearson correlations, chosen by EBIC at γ = 1/2."
    correlations, (n, d) = pd.DataFrame(X).corr().to_numpy(), X.shape
    fits = []
    for alpha in np.abs(np.triu(correlations, 1)).max() * np.geomspace(1, 0.01, 30):
        precision = graphical_lasso(correlations, alpha)[1]
        deviance = n * (np.vdot(correlations, precision) - np.linalg.slogdet(precision)[1])
        fits.append((deviance + np.count_nonzero(np.triu(precision, 1)) * np.log(n * d**2), precision))
    precision = min(fits, key=lambda fit: fit[0])[1]
    upper = np.triu(-precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal())), 1)
    return IsingModel(upper + upper.T)


def fit_median_split(X):
    spins = split_at_median(np.nan_to_num(X + 1).astype(np.int8))
    return IsingSubset("pseudo").fit(np.where(spins, spins, np.nan)).model_


def draw_dataset(design, seed):
    rng = np.random.default_rng(seed)
    truth = make_planted_model(rng, design)
    X = truth.sample(ROW_COUNT, rng).astype(float)
    X[rng.random(X.shape) < 0.2 * (design == "20% missing")] = np.nan
    return truth, X


def measure_dataset(design, seed):
    "Return a row for each method on one data set. `size` is the total estimate of the true edges over their total."
    truth, X = draw_dataset(design, seed)
    rows, signs = [], np.sign(truth.couplings)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for name, estimator in ESTIMATORS.items():
            fitted = clone(estimator).fit(X)
            size = np.vdot(signs, fitted.model_.couplings) / np.vdot(signs, truth.couplings)
            scores = measure_recovery(truth, fitted.model_)
            rows.append(scores | {"estimator": name, "size": size, "converged": float(fitted.converged_)})
        for name, fit in {"median split": fit_median_split, "graphical lasso": fit_graphical_lasso}.items():
            rows.append(measure_recovery(truth, fit(X)) | {"estimator": name})
    return pd.DataFrame(rows).assign(design=design)


def list_seeds(args, part, count):
    return [[SEED, part, index] for index in range(max(round(count * args.scale), 1))]


def recovery(args):
    tables = []
    for part, (design, count) in enumerate(DATASET_COUNTS.items()):
        tables += run_tasks(partial(measure_dataset, design), list_seeds(args, part, count), args.jobs)
    means = {name: (name, "mean") for name in ("fdr", "power", "exact", "size", "converged")}
    groups = pd.concat(tables).groupby(["design", "estimator"], sort=False, as_index=False)
    return groups.agg(datasets=("fdr", "size"), **means)


def measure_pairs(design, seed):
    "Return each pair's true coupling, posterior probability and coverage, on one data set."
    if design == "varied":
        rng = np.random.default_rng(seed)
        d, coupling = rng.integers(10, 17), [(0.2, 0.6), (0.6, 1.2), (0.2, 2.0)][rng.integers(3)]
        truth = make_planted_model(
            rng, rng.choice(["planted", "skewed", "mixed levels"]), d, rng.integers(d // 2, 2 * d), coupling
        )
        X = truth.sample(rng.choice([150, 400, 800]), rng)
    else:
        truth, X = draw_dataset(design, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        bayes = IsingBayes(variable_type="ordinal").fit(X)
    r, s = np.triu_indices(len(truth.names), 1)
    names = np.array(bayes.model_.names)
    pairs = pd.DataFrame({"source": names[r], "target": names[s], "truth": truth.couplings[r, s]})
    pairs = pairs.merge(bayes.edges_, how="left").fillna({"probability": 0, "lower": 0, "upper": 0})
    return pairs.assign(real=pairs.truth != 0, covered=pairs.truth.between(pairs.lower, pairs.upper))


def calibration(args):
    tables = []
    for part, design in enumerate(["planted", "varied"], len(DATASET_COUNTS)):
        pairs = pd.concat(run_tasks(partial(measure_pairs, design), list_seeds(args, part, 200), args.jobs))
        edges = np.linspace(0, 1, 6).round(1)
        labels = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
        bins = pd.cut(pairs.probability, edges, labels=labels, include_lowest=True)
        fractions = pairs.groupby(bins).agg(
            pairs=("real", "size"), claimed=("probability", "mean"), found=("real", "mean")
        )
        coverage = pairs.groupby(np.where(pairs.real, "edges", "absent")).agg(
            pairs=("real", "size"), found=("covered", "mean")
        )
        for measure, table in {"probability": fractions, "coverage": coverage.assign(claimed=0.95)}.items():
            tables.append(table.rename_axis("group").reset_index().assign(design=design, measure=measure))
    return pd.concat(tables)[["design", "measure", "group", "pairs", "claimed", "found"]]


def read_items(args):
    "Return the items of each known questionnaire in --data. Answers off the scale of `bdi_bai` become missing."
    paths = {path.name.split(".")[0]: path for path in args.data}
    tables = {
        name: pd.read_csv(paths[name]).filter(regex=pattern)
        for name, pattern in ITEM_PATTERNS.items()
        if name in paths
    }
    return {name: table.where(table <= 3) if name == "bdi_bai" else table for name, table in tables.items()}


def split_rows(table):
    "Return four fifths of the complete rows for training, and the rest for testing."
    complete = table.dropna()
    is_test = np.random.default_rng(0).permutation(len(complete)) % 5 == 0
    return complete[~is_test], complete[is_test]


def held_out(args):
    rows = []
    for data, table in read_items(args).items():
        train, test = split_rows(table)
        independent = IsingLasso("pseudo", alpha=1, variable_type="ordinal")
        for name, estimator in ({"independent items": independent} | ESTIMATORS).items():
            fitted = clone(estimator).set_params(n_jobs=args.jobs).fit(train)
            loss = -fitted.score(test) / test.shape[1]
            rows.append({"data": data, "estimator": name, "edges": fitted.model_.n_edges, "loss": loss})
    return pd.DataFrame(rows)


def frequencies(args):
    "Measure the largest difference between a level's frequency in a model's samples and in the observed cells."
    rows = []
    for data, table in read_items(args).items():
        observed = table.apply(pd.Series.value_counts, normalize=True)
        for name, estimator in ESTIMATORS.items():
            fitted = clone(estimator).set_params(n_jobs=args.jobs).fit(table)
            draws = pd.DataFrame(fitted.model_.sample(50_000, SEED), columns=table.columns)
            errors = draws.apply(pd.Series.value_counts, normalize=True).sub(observed, fill_value=0).abs()
            row = {"data": data, "n": len(table), "d": table.shape[1], "estimator": name}
            rows.append(
                row
                | {
                    "edges": fitted.model_.n_edges,
                    "error": errors.max(axis=None),
                    "converged": fitted.converged_,
                }
            )
    return pd.DataFrame(rows)


def timing(args):
    "Time the fits on one core, with adelie on the binary `jester_train` for scale if --data lists it."
    truth = make_planted_model(np.random.default_rng(SEED), d=50, edge_count=75)
    tables = {f"planted, {n} rows": truth.sample(n, SEED) for n in (10_000, 100_000)}
    tables |= {
        name: split_rows(table)[0] if name == "wenchuan" else table
        for name, table in read_items(args).items()
    }
    rows = []
    with limit_to_one_core():
        for data, table in tables.items():
            for name, estimator in ESTIMATORS.items():
                if name.startswith("IsingLasso") and np.size(table) > 500_000:  # these take minutes
                    continue
                estimator.fit(tables["planted, 10000 rows"][:300, :8])  # compiles the kernels
                seconds, fitted = time_call(partial(clone(estimator).fit, table), repeats=5, slow=5)
                rows.append(
                    {"data": data, "estimator": name, "seconds": seconds, "edges": fitted.model_.n_edges}
                )
        for path in args.data:
            if path.name.startswith("jester"):
                seconds = float(run_peer("adelie", X=np.loadtxt(path, np.int8, delimiter=","))["seconds"])
                rows.append({"data": "jester", "estimator": "adelie", "seconds": seconds})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    run_parts(__doc__, "ordinal", [recovery, calibration, held_out, frequencies, timing])
