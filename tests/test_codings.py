"""Weights, text levels and missing-value codes follow convention; ambiguous input raises an error."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from penising_nb._data.coding import encode_table
from penising_nb._data.design import SamplingDesign
from penising_nb.tables import read_table

ONES = np.random.default_rng(1).integers(2, size=(200, 4))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("d", [2, 6, 9, 10, 11, 20])
def test_integer_sampling_weights_require_weight_type(rng, d):
    X = rng.random((2000, d)) < 0.4
    for weights in (
        np.round(5000 * rng.lognormal(size=2000)),
        np.ceil(10 * rng.lognormal(size=2000)),
        rng.integers(1, 11, 2000),
        rng.poisson(1, 2000),
        np.where(rng.random(2000) < 0.15, 1, 200),
        np.where(rng.random(2000) < 0.95, 1, 200),
    ):
        with pytest.raises(ValueError, match="weight_type"):
            encode_table(X, SamplingDesign(weights))


@pytest.mark.parametrize("d", [2, 6])
def test_full_frequency_table_is_detected(rng, d):
    table = pd.DataFrame(rng.random((20_000, d)) < 0.3).value_counts().reset_index()
    assert encode_table(table.iloc[:, :d], SamplingDesign(table["count"])).n_effective == 20_000


@pytest.mark.parametrize(("d", "groups"), [(2, 2), (6, 7), (14, 1)])
def test_stratified_or_sparse_frequency_table_requires_weight_type(rng, d, groups):
    people = pd.DataFrame(rng.random((20_000, d)) < 0.3).assign(site=rng.integers(groups, size=20_000))
    table = people.value_counts().reset_index()
    with pytest.raises(ValueError, match="weight_type"):
        encode_table(table.iloc[:, :d], SamplingDesign(table["count"]))
    assert encode_table(table.iloc[:, :d], SamplingDesign(table["count"], "frequency")).n_effective == 20_000


def make_text_table(*pairs):
    return pd.DataFrame({f"c{j}": np.array(pair, object)[ONES[:, j]] for j, pair in enumerate(pairs)})


def assert_expected_spins(table):
    np.testing.assert_array_equal(encode_table(table).spins, 2 * ONES[:, : table.shape[1]] - 1)


@pytest.mark.parametrize(
    "pairs",
    [
        [("No", "Yes"), ("None", "Present"), ("None", "Yes"), ("normal", "abnormal")],
        [("Sometimes", "Often"), ("Sometimes", "Always"), ("Never", "Sometimes")],
        [("Rarely", "Sometimes"), ("Sometimes", "Often"), ("Sometimes", "Always")],
        [("Mild", "Moderate"), ("Mild", "Severe"), ("None", "Mild")],
        [("Mild", "Marked"), ("Mild", "Bothersome"), ("No pain", "Mild")],
        [("Manchmal", "Oft"), ("Manchmal", "Immer"), ("Nie", "Manchmal")],
        [("Leer", "Tee"), ("Leer", "Kaffee"), ("Leer", "Kein Zucker")],
        [("Not selected", "Tea"), ("Not selected", "Coffee"), ("Not selected", "None")],
        [(0, 1), (0, 1), (-1, 1), ("Unknown", "Known")],
    ],
    ids=str,
)
def test_negative_level_is_minus_one(pairs, tmp_path):
    table = make_text_table(*pairs)
    assert_expected_spins(table)
    assert_expected_spins(
        table.astype({c: pd.CategoricalDtype(pair, ordered=True) for c, pair in zip(table, pairs)})
    )
    table.to_csv(tmp_path / "table.csv", index=False)
    assert_expected_spins(read_table(tmp_path / "table.csv"))


def test_dash_or_none_is_negative_in_checklist(tmp_path):
    make_text_table(("-", 1), ("None", 1), ("None", "Present"), ("", "x")).to_csv(
        tmp_path / "table.csv", index=False
    )
    assert_expected_spins(read_table(tmp_path / "table.csv", blank="no"))


@pytest.mark.parametrize("blank", [None, "no"])
@pytest.mark.parametrize(
    "labels",
    [
        {0: "Healthy", 1: "Depressed"},
        {0: "None", 1: "Present"},
        {0: "Sleeps well", 1: "Can't sleep"},
        {1: "Healthy", 2: "Depressed"},
        {2: "Disagree", 1: "Agree"},
        {1: "No", 0: "Yes"},
    ],
    ids=str,
)
def test_labels_follow_code_order_unless_polarity_is_evident(labels, blank, tmp_path):
    no, yes = labels
    codes = pd.DataFrame({"a": [no, yes, np.nan, 9, yes], "b": [0, 1, 1, 0, 0]})
    path = str(tmp_path / "table.sav")
    pyreadstat.write_sav(codes, path, variable_value_labels={"a": labels}, missing_ranges={"a": [9]})
    data = encode_table(read_table(path, blank=blank))
    assert data.spins[:, 0].tolist() == [-1, 1, -1 if blank else 0, 0, 1]
    assert data.coding.levels[0] == tuple(labels.values())


def test_labeled_constant_zero_is_minus_one(tmp_path):
    path, labels = str(tmp_path / "table.sav"), {"a": {0: "Healthy", 1: "Depressed"}}
    pyreadstat.write_sav(pd.DataFrame({"a": [0, 0], "b": [0, 1]}), path, variable_value_labels=labels)
    assert encode_table(read_table(path)).spins[:, 0].tolist() == [-1, -1]


@pytest.mark.parametrize(("start", "cut"), [(0, 2), (1, 3)])
def test_cut_skips_binary_column_unless_labeled_as_scale(rng, start, cut, tmp_path):
    table = pd.DataFrame(start + 2 * ONES + rng.integers(2, size=ONES.shape), columns=list("abcd"))
    table["d"] = start + ONES[:, 3]
    table.to_csv(tmp_path / "table.csv", index=False)
    read = read_table(tmp_path / "table.csv", cut=cut)
    assert_expected_spins(read)
    assert "scale: 'd'" in read.attrs["notes"][-1]

    points = dict(enumerate(["never", "rarely", "often", "always"], start))
    pyreadstat.write_sav(table, str(tmp_path / "table.sav"), variable_value_labels={"d": points})
    assert set(read_table(tmp_path / "table.sav", cut=cut)["d"]) == {f"below {cut}"}


@pytest.mark.parametrize(
    ("common_levels", "suspect_levels"),
    [
        (("No", "Yes"), ("no", "Don't know")),
        (("n", "y"), ("y", "Refused")),
        ((0, 1), (0, -2)),
        ((1, 2), (2, -1)),
    ],
)
def test_missing_code_as_second_level_raises(common_levels, suspect_levels):
    with pytest.raises(ValueError, match=f"'c2' hold .*{suspect_levels[1]}.* mean missing"):
        encode_table(make_text_table(common_levels, common_levels, suspect_levels))


@pytest.mark.parametrize("code", [-999, -9, -1, 999])
def test_missing_code_in_covariate_raises(rng, code):
    age = np.where(rng.random(200) < 0.05, code, rng.integers(18, 80, 200))
    with pytest.raises(ValueError, match=f"'age' holds {code}, .* mean missing"):
        encode_table(ONES, SamplingDesign(covariates={"age": age}))
    assert encode_table(ONES, SamplingDesign(covariates={"age": age + 0.5})).covariates.shape == (200, 1)


@pytest.mark.parametrize(
    "values",
    [range(18, 100), range(-12, 30), range(-3, 4), range(5, 10), [0, 1, 7], [0, 9], [94, 95, 97, 99]],
    ids=str,
)
def test_covariate_accepts_codes_within_its_range(values):
    z = np.resize(values, 200)
    np.testing.assert_array_equal(encode_table(ONES, SamplingDesign(covariates=z)).covariates[:, 0], z)


def test_missing_covariate_can_be_recoded_as_unknown():
    with pytest.raises(ValueError, match="such as 'unknown'"):
        encode_table(ONES, SamplingDesign(covariates=["east", "west", "Missing", "east"] * 50))
    assert encode_table(
        ONES, SamplingDesign(covariates=["east", "west", "unknown", "east"] * 50)
    ).covariates.shape == (200, 2)


def test_many_dates_are_not_categories():
    days = pd.Series(pd.date_range("2020-01-01", periods=50).repeat(4), name="day")
    for dates in (days, days.dt.date, days - days[0], days.dt.strftime("%d/%m/%Y").astype("category")):
        with pytest.raises(ValueError, match="'day' holds 50 dates"):
            encode_table(ONES, SamplingDesign(covariates=dates))


def test_numerically_equal_identifiers_stay_distinct(tmp_path):
    visits = [f"{i // 40}.{i // 2 % 20 + 1}" for i in range(200)]
    pd.DataFrame(ONES).add_prefix("q").assign(visit=visits).to_csv(tmp_path / "table.csv", index=False)
    visit = read_table(tmp_path / "table.csv", keep="visit")["visit"]
    assert len(set(encode_table(ONES, SamplingDesign(clusters=visit)).units)) == 100
    data = encode_table(ONES, SamplingDesign(visit, covariates=visit))
    np.testing.assert_array_equal(data.covariates[:, 0], np.array(visits, float))
