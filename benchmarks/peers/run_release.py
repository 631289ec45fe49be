"""Time one call in whichever version of the package is installed: IN.npz OUT.npz.

The call is a Python expression in the table `X`, so this version and the last release run the same code.
"""

import resource
import sys
import time
import warnings

import numpy as np
from joblib import parallel_config
from threadpoolctl import threadpool_limits

import penising_nb

with np.load(sys.argv[1]) as inputs:
    call, X, folds = str(inputs["call"]), inputs["X"], inputs["folds"]
names = {name: getattr(penising_nb, name) for name in penising_nb.__all__ if name in call}


def time_call(table):
    "Return the CPU time of the call on `table`, and its result."
    start = time.process_time()
    result = eval(call, names | {"X": table})
    return time.process_time() - start, result


warnings.simplefilter("ignore")
times, losses = [], []
with parallel_config(n_jobs=1), threadpool_limits(1):
    time_call(X[:300, :24])  # loads or compiles the kernels
    for held_out in folds:
        seconds, fitted = time_call(X[~held_out])
        times.append(seconds)
        losses.append(-fitted.score(X[held_out]))
    while not len(folds) and len(times) < 9 and (sum(times) < 1 or (len(times) < 2 and sum(times) < 5)):
        times.append(time_call(X)[0])
peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
np.savez(
    sys.argv[2],
    peak_gib=peak_gib,
    seconds=np.median(times) if losses else min(times),
    loss=np.mean(losses or np.nan),
)
