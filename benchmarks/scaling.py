"""Benchmarks of the package alone: threads, size, start-up and every feature. Each function yields the rows of one table."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dense import make_factor_table
from joblib import parallel_config
from timing import BENCHMARK_DIRECTORY, limit_to_one_core, make_planted_table, run_peer, time_call

from penising_nb import (
    GibbsSampler,
    IsingBayes,
    IsingLasso,
    IsingModel,
    IsingSubset,
    NodewiseLasso,
    check_fit,
    graphs,
    lasso_path,
    read_table,
    reporting,
)
from penising_nb.datasets import HOUSE_VOTES
from penising_nb.plots import plot_couplings, plot_network
from penising_nb.recovery import recovery

PENISING = Path(sys.executable).with_name("penising")
RELEASE_BIN = BENCHMARK_DIRECTORY.resolve() / ".peers/release/bin"


def run_command(*command, **environment):
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | environment)


def time_threads():
    "Time one thread against two, with a check that the results are identical."
    wide, tall, lattice = (
        make_planted_table(2000, 2000)[1],
        make_planted_table(100_000, 100)[1],
        graphs.torus(32, 0.3).couplings,
    )
    dense = make_factor_table(20_000, 200, 6)
    jobs = {
        "IsingSubset, 2000 × 2000": lambda: IsingSubset().fit(wide).model_,
        "IsingSubset, 100000 × 100": lambda: IsingSubset().fit(tall).model_,
        "NodewiseLasso, 2000 × 2000": lambda: NodewiseLasso().fit(wide).model_,
        "NodewiseLasso, 100000 × 100": lambda: NodewiseLasso().fit(tall).model_,
        "IsingSubset, dense 20000 × 200": lambda: IsingSubset().fit(dense).model_,
        "IsingLasso pseudo, 100000 × 100": lambda: IsingLasso("pseudo").fit(tall).model_,
        "IsingLasso Monte Carlo, 100000 × 100": lambda: IsingLasso().fit(tall).model_,
        "GibbsSampler, 32×32": lambda: GibbsSampler(lattice, random_state=0).sweep(10_000).tobytes(),
    }
    for job, function in jobs.items():
        with limit_to_one_core():
            one, first = time_call(function, 1.5)
        with parallel_config(n_jobs=2):
            two, second = time_call(function, 1.5)
        yield {"job": job, "one_thread": one, "two_threads": two, "identical": first == second}


FIT_SCRIPT = """
import re, sys, time
import numpy as np
import penising_nb
X, estimator = np.load(sys.argv[1]), getattr(penising_nb, sys.argv[2])(n_jobs=1)
estimator.fit(X[:300, :30])
print(flush=True)
start = time.perf_counter()
estimator.fit(X).model_.save(sys.argv[3])
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def time_size():
    "Measure time, peak memory and accuracy on a chain, each in a separate process."
    shapes = [(1000, 1000), (1000, 10_000), (100_000, 100), (1_000_000, 100)]
    cases = [(name, *shape) for name in ("IsingSubset", "NodewiseLasso") for shape in shapes]
    cases += [(name, *shape) for name in ("IsingLasso", "IsingBayes") for shape in shapes[2:]]
    for name, n, d in [*cases, ("IsingBayes", 1000, 500), ("IsingSubset", 1000, 100_000)]:
        truth = graphs.chain(d, 0.5, signed=True, random_state=2027)
        with tempfile.TemporaryDirectory() as temporary_directory, limit_to_one_core():
            np.save(f"{temporary_directory}/X.npy", truth.sample(n, random_state=1).astype(np.int8))
            seconds, kibibytes = run_command(
                sys.executable,
                "-c",
                FIT_SCRIPT,
                f"{temporary_directory}/X.npy",
                name,
                f"{temporary_directory}/model",
            ).stdout.split()
            scores = recovery(truth, IsingModel.load(f"{temporary_directory}/model"))
        row = {
            "estimator": name,
            "n": n,
            "d": d,
            "seconds": float(seconds),
            "peak_gib": int(kibibytes) / 2**20,
        }
        yield row | {"fdr": scores["fdr"], "power": scores["power"]}


def time_interrupt():
    "Measure the latency of Ctrl-C during a long fit: the maximum over three signal times."
    for name, n, d in [
        ("IsingSubset", 4000, 20_000),
        ("NodewiseLasso", 10**6, 100),
        ("IsingLasso", 500, 1000),
    ]:
        delays = []
        with tempfile.TemporaryDirectory() as temporary_directory:
            np.save(
                f"{temporary_directory}/X.npy", graphs.chain(d, 0.5).sample(n, random_state=1).astype(np.int8)
            )
            for delay_before_signal in (0.3, 0.8, 1.5):
                command = [
                    sys.executable,
                    "-c",
                    FIT_SCRIPT,
                    f"{temporary_directory}/X.npy",
                    name,
                    f"{temporary_directory}/model",
                ]
                restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
                with subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=restore
                ) as process:
                    process.stdout.readline()
                    time.sleep(delay_before_signal)
                    process.send_signal(signal.SIGINT)
                    start = time.perf_counter()
                    if b"KeyboardInterrupt" in process.communicate()[1]:
                        delays.append(time.perf_counter() - start)
        yield {"estimator": name, "n": n, "d": d, "seconds": max(delays)}


FIRST_FITS = """
from penising_nb import IsingBayes, IsingSubset, datasets
X = datasets.house_votes().drop(columns="party")
IsingSubset().fit(X), IsingBayes().fit(X)
"""


def time_first_and_later_runs(program, *arguments):
    "Time `program` with an empty kernel cache and with a full one, in the release's environment and in this one."
    row = {}
    for prefix, directory in (("release_", RELEASE_BIN), ("", PENISING.parent)):
        with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
            environment = {"NUMBA_CACHE_DIR": temporary_directory} | ({"PYTHONPATH": ""} if prefix else {})
            run = partial(run_command, directory / program, *arguments, **environment)
            row[f"{prefix}first_seconds"] = time_call(run, repeats=1)[0]
            row[f"{prefix}seconds"] = time_call(run, 4)[0]
    return row


def time_startup():
    "Time new processes on the House votes, beside importing the dependencies."
    imports = "import click, joblib, matplotlib.pyplot, networkx, numba, pandas, scipy.sparse, sklearn.base"
    run_peer(
        "release", call="IsingSubset().fit(X)", X=make_planted_table(300, 24)[1], folds=()
    )  # installs it
    yield {"command": "IsingSubset and IsingBayes"} | time_first_and_later_runs("python", "-c", FIRST_FITS)
    fit = "fit", HOUSE_VOTES, "--drop", "party", "--out", "results"
    yield {"command": "penising fit --method subset"} | time_first_and_later_runs(
        "penising", *fit, "--method", "subset"
    )
    yield {"command": "penising fit --method bayes"} | time_first_and_later_runs(
        "penising", *fit, "--method", "bayes"
    )
    yield {
        "command": "importing the dependencies",
        "seconds": time_call(partial(run_command, sys.executable, "-c", imports), 5)[0],
    }
    yield {"command": "penising --help", "seconds": time_call(partial(run_command, PENISING, "--help"))[0]}


def time_report(tables):
    "Time the whole report on all cores, once its kernels are compiled."
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
        for data, X in tables.items():
            seconds, _ = time_call(
                partial(reporting.report, X, f"{temporary_directory}/report.html", progress=False),
                repeats=2,
                slow=30,
            )
            yield {"data": data, "seconds": seconds}


def time_features():
    "Time every other feature, on a small and a large planted graph."

    def render_figure(plot, model):
        plot(model).figure.savefig(io.BytesIO())
        plt.close("all")

    for n, d in [(500, 20), (5000, 200)]:
        model, X = make_planted_table(n, d)
        covariates = np.random.default_rng(4).normal(size=(n, 2))
        incomplete = np.where(np.random.default_rng(3).random(X.shape) < 0.1, np.nan, 2.0 * X - 1)
        with tempfile.TemporaryDirectory() as temporary_directory, limit_to_one_core():
            pd.DataFrame(X).add_prefix("v").to_csv(table := f"{temporary_directory}/table.csv", index=False)
            jobs = {
                "IsingSubset": partial(IsingSubset().fit, X),
                "IsingSubset, 2 covariates": partial(IsingSubset().fit, X, covariates=covariates),
                "IsingBayes": partial(IsingBayes().fit, X),
                "IsingSubset, 10% missing": partial(IsingSubset().fit, incomplete),
                "IsingLasso, Monte Carlo": partial(IsingLasso().fit, X),
                "IsingLasso, pseudo": partial(IsingLasso("pseudo").fit, X),
                "IsingLasso, pseudo with SCAD": partial(IsingLasso("pseudo", penalty="scad").fit, X),
                "IsingLasso, Gaussian": partial(IsingLasso("gaussian").fit, X),
                "lasso_path": partial(lasso_path, X),
                "score": partial(IsingSubset().fit(X).score, X),
                "sample": partial(model.sample, n),
                "log_partition": partial(model.log_partition, np.random.default_rng(0)),
                "conditional, 10% unknown": partial(model.conditional, incomplete),
                "check_fit": partial(check_fit, model, 2 * X - 1),
                "read_table": partial(read_table, table),
                "save": partial(model.save, f"{temporary_directory}/model.json"),
                "load": partial(IsingModel.load, f"{temporary_directory}/model.json"),
                "plot_network": partial(render_figure, plot_network, model),
                "plot_couplings": partial(render_figure, plot_couplings, model),
                "penising fit": partial(
                    run_command, PENISING, "fit", table, "--out", f"{temporary_directory}/out"
                ),
            }
            for feature, job in jobs.items():
                yield {"feature": feature, "size": f"{n} × {d}", "seconds": time_call(job, 0.5)[0]}
