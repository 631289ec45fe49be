"""False edges and power when rows are weighted, dependent or confounded.

    python benchmarks/dependence.py                 # every part
    python benchmarks/dependence.py rows sorted     # some of them

Each part writes `results/dependence_<part>.csv`, which the study of rows shows.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import expit
from sklearn.base import clone

from penising_nb import IsingLasso, IsingModel, IsingSubset, NodewiseLasso, graphs
from penising_nb._data.coding import encode_table
from penising_nb._data.series import count_blocks
from penising_nb.bayes import IsingBayes

SEED = 1965  # no constant of the package was chosen on the data that this seed gives
ESTIMATORS = {  # each with the number of data sets that it is given
    "IsingSubset": (IsingSubset(n_jobs=1), 30),
    "NodewiseLasso": (NodewiseLasso(n_jobs=1), 30),
    "IsingLasso": (IsingLasso(n_jobs=1), 10),
    "IsingBayes": (IsingBayes(n_jobs=1), 10),
}


def make_planted_model(d, rng):
    return graphs.random_regular(d, 3, 0.4, signed=True, field=0.2, random_state=rng)


def update_spin(Y, couplings, fields, site, rng):
    "Redraw one spin of every row of `Y`, in place. It is independent of the package's sampler."
    probabilities = expit(2 * (Y @ couplings[site] + fields[..., site]))
    Y[:, site] = np.where(rng.random(len(Y)) < probabilities, 1, -1)


def sample_with_shifts(truth, shifts, rng, sweeps=40):
    "Draw one row from `truth` for each row of `shifts`, which is added to the fields."
    Y, fields = rng.choice([-1.0, 1.0], shifts.shape), truth.fields + shifts
    for site in np.tile(np.arange(Y.shape[1]), sweeps):
        update_spin(Y, truth.couplings, fields, site, rng)
    return Y


def sample_slow_chain(truth, n, rng, chain_count=8):
    "Draw concatenated Gibbs chains, in which a quarter of the spins are updated between rows."
    d, Y = len(truth.names), truth.sample(chain_count, random_state=rng).astype(float)
    rows = np.empty((chain_count, n // chain_count, d))
    for i in range(n // chain_count):
        for site in rng.choice(d, d // 4, replace=False):
            update_spin(Y, truth.couplings, truth.fields, site, rng)
        rows[:, i] = Y
    return rows.reshape(-1, d)


def make_weighted_design(draw_weights):
    def generate_data(truth, rng):
        X, weights = truth.sample(2000, random_state=rng), draw_weights(rng)
        uncorrected_options = {"sample_weight": weights / weights.mean(), "weight_type": "frequency"}
        return X, {"sample_weight": weights}, uncorrected_options

    return generate_data


def make_series_design(draw_rows):
    def generate_data(truth, rng):
        X = draw_rows(truth, rng)
        return X, {}, {"clusters": np.arange(len(X))}

    return generate_data


def sample_households(truth, rng):
    "Draw 500 clusters of 8, in shuffled order. Each member is the founder after a fifth of the spins were redrawn."
    d, household = len(truth.names), rng.permutation(np.arange(500).repeat(8))
    Y = truth.sample(500, random_state=rng)[household].astype(float)
    for site in range(d):
        redrawn = Y.copy()
        update_spin(redrawn, truth.couplings, truth.fields, site, rng)
        Y = np.where(rng.random((len(Y), 1)) < 0.2, redrawn, Y)
    return Y, {"clusters": household}, {}


def sample_visits(truth, rng):
    "Draw 20 visits of each of 200 people, who have random fields."
    person = np.arange(200).repeat(20)
    shifts = rng.normal(0, 1, (200, len(truth.names)))[person]
    return sample_with_shifts(truth, shifts, rng), {"clusters": person}, {"clusters": np.arange(4000)}


def sample_confounded(truth, rng):
    "Draw rows in which a numeric and a categorical covariate each shift all the fields in one direction."
    d, people = (
        len(truth.names),
        pd.DataFrame({"age": rng.normal(50, 12, 2000), "site": rng.choice(list("abc"), 2000)}),
    )
    terms = np.c_[(people.age - 50) / 12, people.site == "b", people.site == "c"]
    effects = rng.uniform(0.3, 0.6, (3, d)) * [[1], [1], [-1]]
    return sample_with_shifts(truth, terms @ effects, rng), {"covariates": people}, {}


# Each design returns a table, the correct arguments of `fit`, and the arguments of an uncorrected fit.
DESIGNS = {
    "independent rows": lambda truth, rng: (truth.sample(1000, random_state=rng), {}, {}),
    "lognormal weights": make_weighted_design(lambda rng: rng.lognormal(0, 1, 2000)),
    "gamma weights": make_weighted_design(lambda rng: rng.gamma(0.7, 1, 2000)),
    "each row five times": make_series_design(
        lambda truth, rng: truth.sample(600, random_state=rng).repeat(5, axis=0)
    ),
    "held with chance 0.75": make_series_design(
        lambda truth, rng: truth.sample(4001, random_state=rng)[np.cumsum(rng.random(4000) > 0.75)]
    ),
    "slow Gibbs chain": make_series_design(lambda truth, rng: sample_slow_chain(truth, 4000, rng)),
    "households": sample_households,
    "repeated visits": sample_visits,
}


def make_padded_chain(coupling, extra_count):
    "Return a chain of 14 and `extra_count` isolated columns."
    couplings = block_diag(graphs.chain(14, coupling).couplings, np.zeros((extra_count, extra_count)))
    return IsingModel(couplings, np.zeros(len(couplings)))


def sample_flips(n, d, flip_probability, rng):
    "Draw `d` independent Markov chains of `n` spins."
    flips = np.where(rng.random((n, d)) < flip_probability, -1, 1)
    return rng.choice([-1, 1], d) * np.cumprod(flips, axis=0)


def sample_slow_columns(truth, rng):
    "Draw 3000 rows in which the isolated columns flip with probability 0.01."
    X = truth.sample(3000, random_state=rng)
    X[:, 14:] = sample_flips(3000, X.shape[1] - 14, 0.01, rng)
    return X


def sample_cluster_constants(truth, rng):
    "Draw 60 clusters of 30 rows, within which the isolated columns are constant."
    X, cluster = truth.sample(1800, random_state=rng), np.arange(60).repeat(30)
    X[:, 14:] = rng.choice([-1, 1], (60, X.shape[1] - 14))[cluster]
    return X, {"clusters": cluster}, {"clusters": np.arange(1800)}


def sample_interleaved(truth, rng):
    "Alternate the rows of two subjects. A cell is kept with probability 0.8, and otherwise redrawn."
    subjects = [sample_flips(1500, len(truth.names), 0.1, rng) for _ in range(2)]
    return np.stack(subjects, axis=1).reshape(3000, -1)


# Designs with a fixed model, each as the model and a function like those of `DESIGNS`.
FIXED_DESIGNS = {
    **{
        f"{count} slow columns": (make_padded_chain(0.15, count), make_series_design(sample_slow_columns))
        for count in (2, 3, 6)
    },
    **{
        f"{count} cluster-constant columns": (make_padded_chain(0.25, count), sample_cluster_constants)
        for count in (3, 5)
    },
    "interleaved subjects": (
        IsingModel(np.zeros((15, 15)), np.zeros(15)),
        make_series_design(sample_interleaved),
    ),
}


def evaluate_fit(estimator, truth, X, options):
    fitted = clone(estimator).fit(X, **options)
    selected_edges, true_edges = fitted.model_.couplings != 0, truth.couplings != 0
    return {
        "rows": len(X),
        "n_effective": fitted.n_effective_,
        "false_edges": (selected_edges & ~true_edges).sum() / 2,
        "fdr": (selected_edges & ~true_edges).sum() / max(selected_edges.sum(), 1),
        "power": selected_edges[true_edges].mean() if true_edges.any() else np.nan,
    }


def simulate(args, name, generate_data, d, fixed_model=None):
    "Return a row for each estimator, and one for `IsingSubset` when it ignores the design."
    fits = []
    counts = {label: max(round(count * args.scale), 1) for label, (_, count) in ESTIMATORS.items()}
    for k in range(max(counts.values())):
        rng = np.random.default_rng([args.seed, d, k])
        truth = make_planted_model(d, rng) if fixed_model is None else fixed_model
        X, options, uncorrected_options = generate_data(truth, rng)
        for label, (estimator, _) in ESTIMATORS.items():
            if k < counts[label]:
                fits.append({"estimator": label} | evaluate_fit(estimator, truth, X, options))
        if k < counts["NodewiseLasso"]:
            fits.append(
                {"estimator": "uncorrected"}
                | evaluate_fit(
                    IsingSubset("pseudo", n_jobs=1), truth, X, uncorrected_options | {"min_total": 0}
                )
            )
    groups = pd.DataFrame(fits).groupby("estimator", sort=False)
    return groups.mean().assign(datasets=groups.size(), design=name, d=d).reset_index()


def measure_designs(args):
    return pd.concat(simulate(args, name, generate_data, 30) for name, generate_data in DESIGNS.items())


def measure_fixed_designs(args):
    return pd.concat(
        simulate(args, name, generate_data, len(model.names), model)
        for name, (model, generate_data) in FIXED_DESIGNS.items()
    )


def measure_confounders(args):
    return pd.concat(simulate(args, "confounded", sample_confounded, d) for d in (10, 20, 30))


def measure_weight_scales(args):
    "Measure the maximum change in a coupling when the weights are multiplied by a constant."
    results = []
    for label, (estimator, _) in ESTIMATORS.items():
        rng = np.random.default_rng(args.seed)
        X, weights = make_planted_model(30, rng).sample(2000, random_state=rng), rng.lognormal(0, 1, 2000)
        fits = [
            clone(estimator).fit(X, sample_weight=c * weights).model_.couplings for c in (1, 1e-6, 5000.5)
        ]
        results.append({"estimator": label, "largest_change": np.ptp(fits, axis=0).max()})
    return pd.DataFrame(results)


def measure_min_time(repeats, function, *arguments):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


ORDERS = {
    "as drawn": lambda X, latent_score: np.arange(len(X)),
    "by a column": lambda X, latent_score: X[:, 0].argsort(kind="stable"),
    "by the total": lambda X, latent_score: X.sum(axis=1).argsort(kind="stable"),
    "by every column": lambda X, latent_score: np.lexsort(X.T[::-1]),
    "by a hidden score": lambda X, latent_score: latent_score.argsort(),
}


def measure_sorted_rows(args):
    "Measure how often independent rows are discounted, and the check's fraction of the time of a default fit."
    results, count = [], max(round(100 * args.scale), 1)
    for n, d in [(100, 4), (300, 10), (1000, 30), (20_000, 20)]:
        rng = np.random.default_rng([args.seed, n])
        discounted = dict.fromkeys(ORDERS, 0)
        for _ in range(count):
            latent_score = rng.normal(size=n)
            X = rng.logistic(size=(n, d)) < np.outer(latent_score, rng.uniform(0, 2, d)) + rng.normal(size=d)
            for name, order in ORDERS.items():
                discounted[name] += encode_table(X[order(X, latent_score)]).dependence != "none"
        for name, order in ORDERS.items():
            table = X[order(X, latent_score)]
            check_seconds = measure_min_time(9, count_blocks, encode_table(table).spins, np.ones(n), None)
            fit_seconds = measure_min_time(3, IsingSubset(n_jobs=1).fit, table)
            results.append((n, d, name, count, discounted[name], check_seconds / fit_seconds))
    return pd.DataFrame(results, columns=["n", "d", "order", "datasets", "discounted", "share_of_fit"])


PARTS = {
    "rows": measure_designs,
    "pairs": measure_fixed_designs,
    "scales": measure_weight_scales,
    "sorted": measure_sorted_rows,
    "confounders": measure_confounders,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="run this fraction of the data sets")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # the warnings about dependent rows are expected
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts or PARTS:
        table = PARTS[part](args).round(4)
        table.to_csv(args.out / f"dependence_{part}.csv", index=False)
        print(table.to_string(index=False))
