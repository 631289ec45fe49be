"""Rerun the simulation study of Rejchel's talk "Penalized Monte Carlo methods in high-dimensional Ising model".

    python benchmarks/talk.py [--quick] [--datasets 20] [--jobs N]

The tables go to benchmarks/results/talk*.csv, or with --quick to benchmarks/.store/quick-results. A killed run
resumes from its store in benchmarks/.store. A finished run deletes the store, so the next one starts from scratch.
The talk gives neither its graphs nor its constants: the graphs are reconstructed, and the constants are tuned
on sign patterns and data that are not used again.
"""

import argparse
import platform
import shutil
import time
from functools import partial
from itertools import product
from pathlib import Path

import identical
import joblib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

from penising_nb._core.parallel import run_tasks
from penising_nb._data.coding import encode_table
from penising_nb.graphs import chain, clique
from penising_nb.lasso import IsingLasso, lasso_path
from penising_nb.study import run_study

MODELS = {"Model 1": partial(chain, 10, 1, signed=True), "Model 2": partial(clique, 6, 2, signed=True)}
METHODS = {  # the loss, and whether the estimate is thresholded
    "pseudo lasso": ("pseudo", False),
    "pseudo TL": ("pseudo", True),
    "MC lasso": ("monte_carlo", False),
    "MC TL": ("monte_carlo", True),
}
SETTINGS = {"exact": False, "n_draws": 100_000, "fit_fields": False}
VARIABLE_COUNTS, ROW_COUNTS = [20, 50], [50, 100, 200, 500, 1000]
CELL = ["model", "d", "n", "method"]
C1, C2 = np.geomspace(12, 1, 25).round(2), np.append(0, np.geomspace(0.02, 8, 34).round(3))
PUBLISHED = {  # Model 1's four methods, then Model 2's
    (20, 50): [0.23, 0.37, 0.02, 0.18, 0.15, 0.15, 0.45, 0.45],
    (20, 100): [0.74, 0.91, 0.10, 0.73, 0.14, 0.14, 0.51, 0.51],
    (20, 200): [0.78, 1.00, 0.44, 0.97, 0.14, 0.18, 0.54, 0.54],
    (20, 500): [0.97, 1.00, 0.92, 1.00, 0.19, 0.23, 0.56, 0.56],
    (20, 1000): [1.00, 1.00, 1.00, 1.00, 0.25, 0.26, 0.55, 0.55],
    (50, 50): [0.20, 0.20, 0.03, 0.12, 0.15, 0.15, 0.46, 0.46],
    (50, 100): [0.70, 0.83, 0.07, 0.61, 0.14, 0.14, 0.50, 0.50],
    (50, 200): [0.88, 1.00, 0.33, 0.93, 0.15, 0.15, 0.53, 0.53],
    (50, 500): [0.99, 1.00, 0.73, 1.00, 0.16, 0.25, 0.55, 0.55],
    (50, 1000): [1.00, 1.00, 0.97, 1.00, 0.23, 0.25, 0.54, 0.54],
}


def compute_penalty_scale(d, n):
    "Return the unit in which c1 measures the penalty and c2 the threshold."
    return np.sqrt(np.log(d * (d - 1) / 2) / n)


def is_exact_recovery(truth, estimates, thresholds):
    "Return whether each matrix of couplings, thresholded at each threshold, has the true graph."
    sizes, edge = np.abs(estimates), truth.couplings != 0
    return (sizes[:, ~edge].max(1)[:, None] <= thresholds) & (thresholds < sizes[:, edge].min(1)[:, None])


def run_tuning_replicate(model, d, n, k):
    "Return exact recovery for each loss, c1 and c2, on one data set with a sign pattern of its own."
    rng = np.random.default_rng([1, list(MODELS).index(model), d, n, k])
    truth = MODELS[model](d=d, random_state=rng)
    data, alphas = encode_table(truth.sample(n, rng)), C1 * compute_penalty_scale(d, n)
    recovered = {}
    for loss in ["pseudo", "monte_carlo"]:
        path = lasso_path(data, loss, alphas, random_state=rng, **SETTINGS)
        recovered[loss] = is_exact_recovery(
            truth, [fit.couplings for fit in path], C2 * compute_penalty_scale(d, n)
        )
    return recovered


def tune_constants(model, d, n, replicates):
    "Return, for each method and c1, the best c2 and its recovery. `chosen` marks each method's best c1."
    recovered = list(
        run_tasks(partial(run_tuning_replicate, model, d, n), range(replicates), progress="Tuning")
    )
    curves = []
    for method, (loss, thresholded) in METHODS.items():
        rate = np.mean([replicate[loss] for replicate in recovered], 0)[:, : None if thresholded else 1]
        score = rate + 0.1 * ndimage.gaussian_filter(rate, 2, mode="nearest")  # the middle of a plateau
        best = score.argmax(1)
        curve = {"c1": C1, "c2": C2[best], "exact": rate[np.arange(len(C1)), best]}
        curve["chosen"] = np.arange(len(C1)) == score.max(1).argmax()
        curves.append(pd.DataFrame(dict(zip(CELL, [model, d, n, method])) | curve))
    return pd.concat(curves)


def make_estimator(constants, model, method, d, n, **overrides):
    "Return the estimator of `method`, with its constants from a table indexed by `CELL`."
    c1, c2 = constants.loc[(model, d, n, method), ["c1", "c2"]].astype(float)
    return IsingLasso(
        METHODS[method][0],
        c1 * compute_penalty_scale(d, n),
        c2 * compute_penalty_scale(d, n),
        **SETTINGS | overrides,
    )


def compute_interval(rates, datasets):
    "Return a 95% interval for the mean of the sign patterns' `rates`: Clopper–Pearson at the effective sample size."
    p, patterns = rates.mean(), len(rates)
    size = patterns * datasets
    if rates.var() > 0:
        t_correction = (stats.t.ppf(0.975, patterns - 1) / stats.norm.ppf(0.975)) ** 2
        size = min(size, p * (1 - p) / (t_correction * rates.var() / patterns))
    lower = stats.beta.ppf(0.025, p * size, (1 - p) * size + 1) if p > 0 else 0.0
    upper = stats.beta.ppf(0.975, p * size + 1, (1 - p) * size) if p < 1 else 1.0
    return pd.Series({"lower": lower, "upper": upper})


def run_cells(constants, patterns, datasets, store=None, **overrides):
    "Run the cells of `constants`, and add their published figures. `overrides` go to `IsingLasso`."
    constants, fits = constants.set_index(CELL)[["c1", "c2"]], []
    for model, cells in constants.reset_index().groupby("model"):
        methods = {
            m: partial(make_estimator, constants, model, m, **overrides) for m in cells.method.unique()
        }
        design = {model: MODELS[model]}, cells.d.unique(), cells.n.unique(), methods, patterns * datasets
        fits.append(run_study(*design, store=store, datasets_per_graph=datasets))
    fits = pd.concat(fits, ignore_index=True).rename(columns={"graph": "model", "estimator": "method"})
    rates = fits.groupby([*CELL, fits.replicate // datasets]).exact.mean()
    columns = list(product(MODELS, METHODS))
    published = [PUBLISHED[d, n][columns.index((model, method))] for model, d, n, method in constants.index]
    means = fits.groupby(CELL)[["exact", "fdr", "power", "seconds"]].mean()
    bounds = rates.groupby(CELL).apply(compute_interval, datasets).unstack()
    return constants.assign(published=published).join(means).join(bounds).reset_index()


def run_fewer_draws(constants, patterns, datasets, store=None):
    "Rerun Model 1's Monte Carlo cells at the larger d, with the same data and constants but fewer draws."
    cells = constants.query(
        "model == 'Model 1' and d == d.max() and n < 1000 and method.str.startswith('MC')"
    )
    return run_cells(cells, patterns, datasets, store, n_draws=2048).assign(draws=2048)


def main(quick, datasets):
    benchmark_directory = Path(__file__).parent
    ds, ns, patterns, datasets = (
        ([20], [50, 200], 4, 4) if quick else (VARIABLE_COUNTS, ROW_COUNTS, 20, datasets)
    )
    tuning = 5 * datasets
    store = benchmark_directory / ".store" / ("quick" if quick else "full")
    output_directory = benchmark_directory / (".store/quick-results" if quick else "results")
    resumed, timings = store.exists(), []
    for directory in (store, output_directory):
        directory.mkdir(parents=True, exist_ok=True)

    def run_stage(name, make_table):
        start = time.perf_counter()
        table = make_table()
        table.to_csv(output_directory / f"{name}.csv", index=False, float_format="%.4g")
        timings.append({"table": name, "seconds": round(time.perf_counter() - start)})
        print("{table}: {seconds} s".format(**timings[-1]), flush=True)
        return table

    cached_tune = joblib.Memory(store / joblib.hash((C1, C2, SETTINGS)), verbose=0).cache(tune_constants)
    cells = list(product(MODELS, ds, ns))
    curves = run_stage("talk_tuning", lambda: pd.concat(cached_tune(*cell, tuning) for cell in cells))
    constants = curves[curves.chosen]
    clique_cells = constants.query("model == 'Model 2' and d == 20")
    alphas = clique_cells.assign(alpha=clique_cells.c1 * compute_penalty_scale(20, clique_cells.n))
    alphas = alphas.pivot(index="n", columns="method", values="alpha")
    run_stage("talk_solvers", lambda: identical.compare_solvers(alphas, patterns * datasets))
    run_stage(
        "talk_patterns",
        lambda: identical.measure_pattern_recovery(alphas.loc[50, "MC lasso"] * np.sqrt(50), datasets),
    )
    run_stage("talk", lambda: run_cells(constants, patterns, datasets, store / "fits.sqlite"))
    run_stage("talk_draws", lambda: run_fewer_draws(constants, patterns, datasets, store / "fits.sqlite"))

    machine = {"cores": joblib.effective_n_jobs(None), "machine": platform.machine(), "resumed": resumed}
    pd.DataFrame(timings).assign(**machine).to_csv(output_directory / "talk_time.csv", index=False)
    shutil.rmtree(store)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small version, written elsewhere")
    parser.add_argument("--datasets", type=int, default=20, help="data sets for each sign pattern")
    parser.add_argument("--jobs", type=int, default=-1, help="workers; all cores by default")
    args = parser.parse_args()
    # Processes, because fits this short spend much of their time in Python.
    with joblib.parallel_config(backend="loky", n_jobs=args.jobs):
        main(args.quick, args.datasets)
