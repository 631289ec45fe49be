"""A study gives one table, whether it is killed and resumed or spread over a Dask cluster."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from sklearn.base import BaseEstimator

from penising_nb import IsingModel, IsingSubset, bootstrap
from penising_nb.graphs import chain
from penising_nb.study import run_study

DESIGN = {
    "graphs": {"chain": partial(chain, 6, 0.6, signed=True)},
    "d": 6,
    "n": [40, 80],
    "replicates": 6,
    "seed": 3,
}


class NoisyEstimator(BaseEstimator):
    "An estimator that depends on its data and its seed. It blocks forever after `max_fits` fits."

    fit_count, max_fits = 0, np.inf

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X):
        if NoisyEstimator.fit_count >= NoisyEstimator.max_fits:
            print("blocked", flush=True)
            threading.Event().wait()
        NoisyEstimator.fit_count += 1
        noise = np.random.default_rng(self.random_state).normal(size=(6, 6))
        upper = np.triu(X.spins.T @ X.spins.astype(float) + noise, 1)
        self.model_ = IsingModel((upper + upper.T) / len(X.spins))
        return self


def run_test_study(**options):
    estimators = {"noisy": NoisyEstimator(), "subset": IsingSubset()}
    return run_study(**DESIGN, estimators=estimators, **options).drop(columns="seconds")


@pytest.fixture(scope="module")
def uninterrupted_results():
    return run_test_study(n_jobs=2)


def test_killed_run_resumes(tmp_path, uninterrupted_results):
    store = tmp_path / "study.sqlite"
    script = "import sys, test_study as t; t.NoisyEstimator.max_fits = 5; t.run_test_study(store=sys.argv[1], n_jobs=1)"
    command = [sys.executable, "-c", script, store]
    with subprocess.Popen(
        command, cwd=os.path.dirname(__file__), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    with closing(sqlite3.connect(store)) as database:
        assert database.execute("SELECT count(*) FROM fits").fetchone() == (2 * 5,)

    NoisyEstimator.fit_count = 0
    pd.testing.assert_frame_equal(
        run_test_study(store=store, n_jobs=1), uninterrupted_results, check_exact=True
    )
    assert NoisyEstimator.fit_count == 12 - 5


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_dask_cluster_gives_the_same_table(tmp_path, uninterrupted_results, client):
    with joblib.parallel_config(backend="dask"):
        NoisyEstimator.fit_count = 0
        table = run_test_study(store=tmp_path / "study.sqlite")
        fit_counts = dict(client.run(get_process_fit_count).values())
    pd.testing.assert_frame_equal(table, uninterrupted_results, check_exact=True)
    assert NoisyEstimator.fit_count == 0 and len(fit_counts) == 2 and sum(fit_counts.values()) >= 12


def test_the_blocks_of_a_wide_fit_run_on_the_cluster(client):
    X = chain(400, 0.6).sample(500, random_state=0)
    local = IsingSubset().fit(X).model_
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        remote = IsingSubset().fit(X).model_
    assert remote == local and any("propose_moves" in str(task["key"]) for task in stream.data)


def test_bootstrap_on_the_cluster_equals_the_local_one(client):
    X = chain(8, 0.5).sample(400, random_state=0)
    local = bootstrap(X, IsingSubset(), 30)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        remote = bootstrap(X, IsingSubset(), 30)
    pd.testing.assert_frame_equal(remote.edges, local.edges, check_exact=True)
    assert stream.data


def get_process_fit_count():
    return os.getpid(), NoisyEstimator.fit_count
