"""What the speed benchmarks share: a clock, one core, test data and the peers' environments."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from joblib import parallel_config
from threadpoolctl import threadpool_limits

from penising_nb import graphs

BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_PYTHON = "python3.12"  # adelie needs numpy 1, which has no build for a later Python
PEERS = {
    "adelie": ["adelie==1.1.52", "numpy<2"],
    "dwave": ["dwave-samplers==1.8.0"],
    "thrml": ["thrml==0.1.4"],
    "release": [
        f"git+{BENCHMARK_DIRECTORY.parent.resolve().as_uri()}@b4b5b28"
    ],  # 0.2.0, from this repository's history
}


def time_call(function, budget=2.0, repeats=15, slow=15):
    "The least time of several calls, and the result. The first call, which may compile, counts only if it is slow."
    times = []
    while len(times) < repeats and (sum(times) < budget or (len(times) < 2 and times[0] < slow)):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


@contextlib.contextmanager
def limit_to_one_core():
    "Confine this process, and those that it starts, to one core. Needs Linux."
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with parallel_config(n_jobs=1), threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)


def make_planted_table(n, d):
    "A model of mean degree 3 with couplings of ±0.2 to ±0.5 and small fields, and n rows of 0/1 from it."
    model = graphs.random_graph(d, 3 * d // 2, (0.2, 0.5), signed=True, field=0.2, random_state=2027)
    return model, (model.sample(n, random_state=1) > 0).astype(np.int8)


def run_peer(name, in_this_environment=False, **inputs):
    "Run a peer's script in its own environment, which is installed on first use, or else `in_this_environment`."
    home = BENCHMARK_DIRECTORY / ".peers" / name
    if not (done := home / "installed").exists():
        subprocess.run([sys.executable if name == "release" else PEER_PYTHON, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", *PEERS[name]], check=True)
        done.touch()
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = Path(temporary_directory, "in.npz"), Path(temporary_directory, "out.npz")
        np.savez(files[0], **inputs)
        python = [sys.executable] if in_this_environment else [home / "bin/python", "-I"]
        subprocess.run([*python, BENCHMARK_DIRECTORY / f"peers/run_{name}.py", *files], check=True)
        with np.load(files[1]) as outputs:
            return dict(outputs)
