"""Nodewise logistic lasso with EBIC and the AND rule, by adelie at its fastest settings: IN.npz OUT.npz."""

import sys
import time

import adelie
import numpy as np


def fit(X, response_count):
    "With fewer responses than columns, the rest are lagged predictors, and each response's slopes are returned."
    n, d = X.shape
    spread = X.std(0)
    Z = np.asfortranarray((X - X.mean(0)) / spread, np.float32)
    others, slopes = np.asfortranarray(Z[:, 1:]).copy("F"), np.zeros((d, d))
    for r in range(response_count):
        if r:
            others[:, r - 1] = Z[:, r - 1]  # now every column but r, in order
        y = X[:, r].astype(np.float32)
        state = adelie.grpnet(
            others,
            adelie.glm.binomial(y),
            lmda_path_size=50,
            min_ratio=0.05,
            exit_cond=lambda state: state.active_set_size > 20,
            progress_bar=False,
        )
        if not len(state.devs):  # its solver gives up on some perfectly predicted columns
            continue
        null = -2 * n * (y.mean() * np.log(y.mean()) + (1 - y.mean()) * np.log1p(-y.mean()))
        sizes = (state.betas != 0).sum(1).A1
        best = np.argmin(null * (1 - state.devs) + sizes * (np.log(n) + 0.5 * np.log(d - 1)))
        slopes[r] = np.insert(state.betas[best].toarray().ravel(), r, 0) / spread
    if response_count < d:
        return slopes[:response_count] / 4
    return (slopes + slopes.T) / 8 * (slopes * slopes.T != 0)


inputs, times = np.load(sys.argv[1]), []
X = inputs["X"]
response_count = int(inputs.get("response_count", X.shape[1]))
while len(times) < 7 and sum(times) < 4:
    start = time.perf_counter()
    couplings = fit(X, response_count)
    times.append(time.perf_counter() - start)
np.savez(sys.argv[2], seconds=min(times), couplings=couplings)
