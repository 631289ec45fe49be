"""Edge-case tables through every estimator and resampler, with numba's bounds checks enabled.

numba reads its setting once, so the property test runs in a subprocess: this file, as a script.
"""

import os
import subprocess
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from penising_nb import IsingBayes, IsingLasso, IsingSubset, NodewiseLasso
from penising_nb._core.bits import _unpack_rows
from penising_nb.checks import check_fit
from penising_nb.resampling import bootstrap, compare, stability

ESTIMATORS = [
    IsingSubset(),
    IsingSubset(refit="pseudo"),
    NodewiseLasso(),
    IsingLasso(),
    IsingLasso(exact=False),
    IsingLasso("pseudo", penalty="scad"),
    IsingLasso("gaussian"),
    IsingBayes(),
]
COLUMN_TYPES = [
    "independent",
    "correlated",
    "constant",
    "duplicate",
    "complement",
    "rare",
    "filtered",
    "one_hot",
]
# A table may be rejected, but only with one of the package's validation errors.
EXPECTED_ERRORS = (
    "No cell is observed",
    "every weight is zero",
    "the minimum is 2",
    "a minimum of 2 is required",
    "are constant over the rows",
    "is collinear with",
    "all rows in one cluster",
)


class Case(NamedTuple):
    X: np.ndarray
    options: dict


def make_columns(column_type, previous_column, rng):
    n = len(previous_column)
    if column_type == "one_hot":
        return np.eye(3)[rng.integers(0, 3, n)]
    return {
        "independent": rng.integers(0, 2, n),
        "correlated": np.where(rng.random(n) < 0.15, 1 - previous_column, previous_column),
        "constant": np.ones(n),
        "duplicate": previous_column,
        "complement": 1 - previous_column,
        "rare": rng.permutation(n) < 2,
        "filtered": np.where(previous_column == 1, rng.integers(0, 2, n), np.nan),
    }[column_type]


@st.composite
def draw_case(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    # On both sides of a word of 64 rows. Tiny tables are rarer, because most are rejected before any kernel runs.
    n = int(rng.choice([130, 129, 65, 64, 63] * 4 + [20, 9, 3, 2]))
    X = rng.integers(0, 2, (n, 1)).astype(float)
    for column_type in draw(st.lists(st.sampled_from(COLUMN_TYPES), min_size=1, max_size=5)):
        X = np.column_stack([X, make_columns(column_type, X[:, -1], rng)])
    varies = np.ptp(X, axis=0) != 0
    X[rng.random(X.shape) < draw(st.sampled_from([0, 0.1, 0.4]))] = np.nan
    X[np.ix_(rng.random(n) < draw(st.sampled_from([0, 0.3])), varies)] = np.nan  # only constants remain
    if draw(st.booleans()) and n > 9:
        X = X[np.arange(n) // 3]  # a series
    options = {}
    weights = draw(st.sampled_from([None, "frequency", "sampling"]))
    if weights:
        values = rng.integers(1, 4, n) if weights == "frequency" else rng.lognormal(size=n)
        options |= {"sample_weight": values * (rng.random(n) < 0.8), "weight_type": weights}
    if draw(st.booleans()):
        options["covariates"] = {"age": rng.normal(size=n), "site": np.where(np.arange(n) < 2, "a", "b")}
    if draw(st.booleans()):
        options["clusters"] = rng.integers(0, n // 2 + 1, n)
    return Case(X, options)


def make_missing_rows_case():
    "Make rows whose only observed cell is in a constant column, which the fit removes."
    X = np.cumsum(np.random.default_rng(0).random((500, 8)) < 0.27, axis=1) % 2.0
    X[:50] = np.nan
    return Case(np.c_[X, np.ones(500)], {})


def fit_and_score(estimator, case):
    model = estimator.fit(case.X, **case.options).model_
    assert np.isfinite(model.couplings).all() and np.isfinite(model.fields).all()
    constant = np.nanmin(case.X, axis=0) == np.nanmax(case.X, axis=0)
    assert not model.couplings[constant].any()
    assert -np.inf < estimator.score(case.X, covariates=case.options.get("covariates")) <= 0


def check_bootstrap(estimator, case):
    edges = bootstrap(case.X, estimator, 4, n_jobs=1, **case.options).edges
    assert not (edges.lower > edges.upper).any() and edges.frequency.between(0, 1).all()


def check_stability(estimator, case):
    assert stability(case.X, estimator, 20, n_jobs=1, **case.options).cs.dropna().between(0, 1).all()


def check_comparison(estimator, case):
    options = {name: value for name, value in case.options.items() if name != "clusters"}
    groups = np.arange(len(case.X)) % 2
    for method, method_options in (("auto", case.options), ("permutation", options)):
        result = compare(case.X, None, estimator, 3, n_jobs=1, groups=groups, method=method, **method_options)
        assert result.edges.p_value.dropna().between(0, 1).all()


def check_goodness_of_fit(estimator, case):
    check_fit(estimator.fit(case.X, **case.options), case.X, **case.options)


def check_property(task, estimator, example_count):
    "Run `task` on seeded cases, of which most must be accepted."
    accepted = []

    @settings(
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=example_count,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(draw_case())
    @example(make_missing_rows_case())
    def check_case(case):
        try:
            task(clone(estimator), case)
        except ValueError as error:
            if not any(reason in str(error) for reason in EXPECTED_ERRORS):
                raise
        else:
            accepted.append(case)

    check_case()
    assert len(accepted) > example_count / 2


def main():
    with pytest.raises(IndexError):  # the checks are on
        _unpack_rows(np.zeros((2, 1), np.uint64), np.zeros((65, 1), np.int8), np.zeros(1, np.uint64))
    warnings.simplefilter("ignore")
    for estimator in ESTIMATORS:
        check_property(fit_and_score, estimator, 25)
    for task in (check_bootstrap, check_stability, check_comparison, check_goodness_of_fit):
        check_property(task, IsingSubset(), 25)
    check_property(check_bootstrap, NodewiseLasso(), 15)


def test_no_kernel_indexes_out_of_bounds():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    result = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-6000:]


if __name__ == "__main__":
    main()
