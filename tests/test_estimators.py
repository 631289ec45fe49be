"""One contract for all estimators: the inputs that break other Ising tools, and scikit-learn's rules."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import estimator_checks_generator

from penising_nb import IsingLasso, IsingModel, IsingSubset, NodewiseLasso, graphs
from penising_nb.bayes import IsingBayes
from penising_nb.estimator import DataWarning

ESTIMATORS = [
    IsingSubset(),
    IsingSubset(refit="pseudo"),
    IsingBayes(),
    NodewiseLasso(),
    IsingLasso(),
    IsingLasso(exact=False),
    IsingLasso("pseudo"),
    IsingLasso("pseudo", penalty="scad"),
    IsingLasso("gaussian"),
]
CELLS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
T = np.repeat(CELLS, [40, 10, 10, 40], axis=0)
TRUTH = graphs.random_graph(8, 8, (0.4, 0.7), signed=True, field=0.3, random_state=0)
Y = TRUTH.sample(1500, random_state=1)


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return clone(request.param)


def assert_models_close(a, b, atol=1e-5):
    np.testing.assert_allclose(a.couplings, b.couplings, atol=atol)
    np.testing.assert_allclose(a.fields, b.fields, atol=atol)


@pytest.mark.parametrize(
    "unpenalized",
    [
        IsingLasso(alpha=0),
        IsingLasso("pseudo", alpha=0),
        IsingLasso(alpha=0, exact=False),
        IsingSubset(),
        NodewiseLasso(),
    ],
    ids=repr,
)
def test_two_variables_have_coupling_log_two(unpenalized):
    model = unpenalized.fit(T).model_
    weights, thresholds = model.to_binary()
    assert model.couplings[0, 1] == pytest.approx(np.log(2), abs=0.015)
    assert weights[0, 1] == pytest.approx(2.7726, abs=0.06)
    assert thresholds == pytest.approx([-1.3863] * 2, abs=0.05)


def test_every_coding_gives_one_fit(estimator):
    expected = estimator.fit(T).model_
    assert expected.n_edges == 1
    for table in [
        2 * T - 1,
        T + 1.0,
        T == 1,
        T.astype(str),
        np.array(["No", "Yes"])[T],
        pd.DataFrame(np.array(["n", "y"])[T], dtype="category"),
        pd.DataFrame(T, dtype="Int64"),
        sparse.csr_array(T),
        sparse.dok_array(T),
    ]:
        assert_models_close(estimator.fit(table).model_, expected, 0)


def test_weights_are_frequencies(estimator):
    expected = estimator.fit(T).model_
    tolerance = 1e-4 if getattr(estimator, "exact", True) else 0.02  # Monte Carlo error
    assert_models_close(estimator.fit(CELLS, sample_weight=[40, 10, 10, 40]).model_, expected, tolerance)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_order_and_orientation_of_columns_do_not_matter(estimator, missing):
    rng = np.random.default_rng(2)
    X = np.where(rng.random((300, 8)) < missing, np.nan, Y[:300])
    order, signs = rng.permutation(8), rng.choice([-1, 1], 8)
    plain, other = estimator.fit(X).model_, estimator.fit((X * signs)[:, order]).model_
    assert (other.couplings == (plain.couplings * np.outer(signs, signs))[np.ix_(order, order)]).all()
    if not isinstance(estimator, NodewiseLasso):  # IsingFit's thresholds depend on the coding
        assert (other.fields == (plain.fields * signs)[order]).all()


def test_constant_columns_are_isolated_and_named(estimator):
    table = pd.DataFrame(T, columns=["a", "b"]).assign(never=0, always=1)
    with pytest.warns(DataWarning, match="'never', 'always'"):
        model = estimator.fit(table).model_
    assert model.n_edges == 1 and not model.couplings[2:].any()
    assert -5 < model.fields[2] < -2 and 2 < model.fields[3] < 5


@pytest.mark.parametrize("table", [np.zeros((9, 2)), np.c_[np.ones(9), np.arange(9) % 2]])
def test_fewer_than_two_varying_columns(estimator, table):
    with pytest.warns(DataWarning, match="Constant"):
        assert estimator.fit(table).model_.n_edges == 0
    assert np.isfinite(estimator.score(table))


def test_an_empty_cell_gives_a_finite_fit(estimator):
    coupling = estimator.fit(T[:60]).model_.couplings[0, 1]
    assert -3 < coupling <= 0


def test_duplicate_columns_get_equal_estimates(estimator):
    table = pd.DataFrame(Y, columns=list("abcdefgh")).assign(copy=Y[:, 0])
    with pytest.warns(DataWarning, match="'a', 'copy'"):
        model = estimator.fit(table).model_
    assert 0 < model.couplings[0, 8] < 10
    np.testing.assert_allclose(model.couplings[0, 1:8], model.couplings[8, 1:8], atol=1e-9)
    assert model.fields[0] == pytest.approx(model.fields[8])


def test_columns_that_are_not_binary_are_named(estimator):
    table = pd.DataFrame(T, columns=["a", "b"])
    for invalid_table, name in [
        (table.assign(level=np.arange(100) % 3), "level"),
        (table.assign(id=range(100)), "id"),
        (table.assign(level=np.arange(100) % 3, id=range(100)), "(?s)'level'.*'id'"),
        (table.set_axis(["twice", "twice"], axis=1), "twice"),
    ]:
        with pytest.raises(ValueError, match=name):
            estimator.fit(invalid_table)


def test_scoring_reuses_the_coding(estimator):
    estimator.fit(pd.DataFrame(np.array(["n", "y"])[T], columns=["a", "b"]))
    model = getattr(estimator, "mean_model_", estimator.model_)
    expected = -np.log1p(np.exp(-2 * (model.couplings[0, 1] + model.fields))).sum()
    assert estimator.score(pd.DataFrame({"a": ["y"], "b": ["y"]})) == pytest.approx(expected)
    with pytest.raises(ValueError, match="'b'"):
        estimator.score(pd.DataFrame({"a": ["y"], "b": ["maybe"]}))


def test_every_row_may_miss_a_cell(estimator):
    X = Y.astype(float)
    X[np.arange(1500), np.random.default_rng(3).integers(0, 8, 1500)] = np.nan
    estimated_edges, true_edges = estimator.fit(X).model_.couplings != 0, TRUTH.couplings != 0
    assert estimator.n_missing_ == 1500 and estimated_edges[true_edges].all()
    assert (estimated_edges & ~true_edges).sum() // 2 <= 1 or estimator.get_params().get("loss") == "gaussian"


def test_imputed_cells_add_no_edges(estimator):
    rng = np.random.default_rng(4)
    X = np.where(rng.random((600, 20)) < 0.6, np.nan, rng.integers(0, 2, (600, 20)))
    assert estimator.fit(X).model_.n_edges <= 1


def test_rows_with_only_constant_columns_observed_are_ignored(estimator):
    rng = np.random.default_rng(0)
    chain = np.cumsum(rng.random((500, 8)) < 0.27, axis=1) % 2.0
    chain[:50] = np.nan
    for weights in (np.ones(500), rng.integers(1, 4, 500)):
        expected = estimator.fit(chain[50:], sample_weight=weights[50:], weight_type="frequency").model_
        with pytest.warns(DataWarning, match="Constant"):
            model = estimator.fit(
                np.c_[chain, np.ones(500)], sample_weight=weights, weight_type="frequency"
            ).model_
        assert (model.couplings[:8, :8] == expected.couplings).all() and not model.couplings[8].any()
        assert (np.diagonal(model.couplings, 1)[:7] > 0).all()


def test_text_polarity_determines_sign(estimator):
    expected = estimator.fit(T).model_
    for first, second in [
        (("Not selected", "Tea"), ("Not selected", "Coffee")),
        (("not at all", "at least several days"), (0, 1)),
        (("Leer", "Tee"), ("Leer", "Kaffee")),
    ]:
        model = estimator.fit({"a": np.array(first)[T[:, 0]], "b": np.array(second)[T[:, 1]]}).model_
        assert_models_close(model, expected, 0)
        assert model.levels == [first, second]


def test_missing_code_is_not_a_level(estimator):
    table = pd.DataFrame(T, columns=["a", "b"]).assign(c=-9 * T[::-1, 0])
    for cells in (table, table.astype(str)):
        with pytest.raises(ValueError, match=r"'c'.*-9 mean missing"):
            estimator.fit(cells)


def test_skip_pattern_gives_no_edge(estimator):
    rng = np.random.default_rng(0)
    filter_variable = rng.random(5000) < 0.3
    a = filter_variable ^ (rng.random(5000) < 0.15)
    b = np.where(filter_variable, a ^ (rng.random(5000) < 0.2), np.nan)
    with pytest.warns(DataWarning, match="no edge: 'filter', 'b'"):
        couplings = estimator.fit({"filter": filter_variable, "a": a, "b": b}).model_.couplings
    assert couplings[0, 2] == 0 and couplings[0, 1] > 0 and couplings[1, 2] > 0


def test_an_edge_with_an_empty_cell_is_marked(estimator):
    rng = np.random.default_rng(0)
    mild = rng.random(1000) < 0.5
    table = {
        "other": mild ^ (rng.random(1000) < 0.2),
        "mild": mild,
        "severe": mild & (rng.random(1000) < 0.6),
    }
    bounded_mask = estimator.fit(table).model_.edges().set_index(["source", "target"]).bounded
    assert (
        bounded_mask[bounded_mask].index.tolist() == [("mild", "severe")]
        and not bounded_mask["other", "mild"]
    )


def test_a_rare_pair_is_found(estimator):
    if estimator.get_params().get("loss") == "gaussian":
        pytest.skip("A published baseline, which adds 1/3 to every variance and so cannot see rare columns.")
    X = np.random.default_rng(0).integers(0, 2, (20_000, 12))
    X[:, :2] = 0
    X[:20_000:1000, 0] = X[2000:20_000:1000, 1] = X[[500, 1500], 1] = 1
    model = estimator.fit(X).model_
    assert model.couplings[0, 1] > 0.5 and model.n_edges <= 2


def test_thousand_duplicates_raise(estimator):
    with pytest.raises(ValueError, match="identical or opposite: the largest set has 1,000"):
        estimator.fit(T.repeat(1000, axis=1))


def test_one_hot_group_warns(estimator):
    indicators = pd.get_dummies(
        np.random.default_rng(0).choice(["bus", "car", "bike"], 300, p=[0.2, 0.7, 0.1])
    )
    with pytest.warns(DataWarning, match=r"one-hot groups.*'bike', 'bus', 'car'"):
        couplings = estimator.fit(indicators.assign(bus=~indicators.bus, other=Y[:300, 0])).model_.couplings
    assert couplings[1, 2] > 0 and couplings[0, 2] < 0


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_other_frames_are_read_as_pandas_is(library):
    module = pytest.importorskip(library)
    columns = {"a": [None, *np.array(["n", "y"])[T[1:, 0]].tolist()], "b": [*T[:-1, 1].tolist(), None]}
    people = {"age": np.arange(100) % 7 * 10.0, "site": ["x", "y"] * 50}
    make = module.table if library == "pyarrow" else module.DataFrame
    expected = IsingSubset().fit(pd.DataFrame(columns), covariates=pd.DataFrame(people))
    fitted = IsingSubset().fit(make(columns), covariates=make(people))
    assert fitted.model_ == expected.model_ and fitted.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"no column 'b'"):
        fitted.score(make({"a": ["y"]}))


def test_long_names_stay_distinct_in_messages():
    first, second = "q" * 99 + "1", "q" * 99 + "2"
    with warnings.catch_warnings(record=True, action="always") as caught:
        IsingSubset().fit({first: T[:, 0], second: T[:, 0]})
    assert "q1', 'q" in str(caught[0].message) and "q2'" in str(caught[0].message)


def test_coin_flips_give_an_empty_usable_model(estimator, tmp_path):
    model = estimator.fit(np.random.default_rng(5).integers(0, 2, (200, 50))).model_
    model.save(tmp_path / "model.json")
    assert model.n_edges <= 1 + 3 * isinstance(estimator, NodewiseLasso)
    assert IsingModel.load(tmp_path / "model.json").sample(5, random_state=0).shape == (5, 50)


@pytest.mark.parametrize("cls", [IsingSubset, NodewiseLasso, IsingLasso])
def test_threads_do_not_change_the_result(cls):
    X = graphs.random_regular(120, 3, 0.3, signed=True, random_state=0).sample(3000, random_state=1)
    options = {"alpha": 0.1, "threshold": 0, "n_draws": 32768} if cls is IsingLasso else {}
    one, two = (cls(n_jobs=n_jobs, **options).fit(X).model_ for n_jobs in (1, 2))
    assert one == two and one.n_edges > 150


def test_too_many_columns_raise():
    with pytest.raises(ValueError, match="IsingSubset"):
        IsingLasso().fit(np.eye(4, 2001))
    with pytest.raises(ValueError, match="at most 20,000"):
        NodewiseLasso().fit(np.eye(4, 20_001))
    with pytest.raises(ValueError, match=r"at most \d00,000"):
        IsingSubset().fit(np.eye(4, 1_000_001, dtype=np.int8))


def test_pickling_keeps_the_fit(estimator):
    copy = pickle.loads(pickle.dumps(estimator.fit(Y[:200])))
    assert copy.model_ == estimator.model_ and copy.score(Y) == estimator.score(Y)


def test_grid_search_selects_small_penalty():
    search = GridSearchCV(IsingLasso("pseudo", threshold=0), {"alpha": [0.9, 0.3, 0.01]}, cv=3).fit(Y)
    assert search.best_params_ == {"alpha": 0.01}


def dichotomize(X):
    "Dichotomise the continuous tables of scikit-learn's checks. Return invalid input unchanged."
    if sparse.issparse(X):
        return X.tocsr() > 0.7
    values = np.asarray(X)
    if values.dtype.kind == "c":  # that check's table has one column, which would be refused first
        return np.tile(values, 2)
    if values.dtype.kind not in "fiuO" or np.isinf(values.astype(float)).any():
        return X
    cut = np.where(pd.isna(values), np.nan, values.astype(float) * 7.3 % 1 > 0.5)
    return pd.DataFrame(cut, columns=X.columns) if isinstance(X, pd.DataFrame) else cut


class DichotomizingMixin:
    def fit(self, X, y=None, sample_weight=None):
        return super().fit(dichotomize(X), y, sample_weight, weight_type="frequency")

    def score(self, X, y=None, sample_weight=None):
        return super().score(dichotomize(X), y, sample_weight)


class DichotomizingSubset(DichotomizingMixin, IsingSubset):
    pass


class DichotomizingNodewise(DichotomizingMixin, NodewiseLasso):
    pass


class DichotomizingLasso(DichotomizingMixin, IsingLasso):
    pass


class DichotomizingBayes(DichotomizingMixin, IsingBayes):
    pass


CHECKS = [
    check
    for cls in (DichotomizingSubset, DichotomizingNodewise, DichotomizingLasso, DichotomizingBayes)
    for check in estimator_checks_generator(cls())
]


@pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")
@pytest.mark.parametrize(
    ("subject", "check"), CHECKS, ids=lambda item: getattr(item, "func", type(item)).__name__
)
def test_scikit_learn_checks(subject, check):
    check(subject)
