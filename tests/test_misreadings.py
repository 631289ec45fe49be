"""Inputs that a reader could misread without an error give their intended values, or raise."""

from unittest.mock import Mock

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

from penising_nb._core.errors import InputError
from penising_nb._data.coding import encode_table
from penising_nb._data.design import SamplingDesign
from penising_nb.tables import read_table

ONES = np.random.default_rng(0).integers(2, size=(120, 3))


@pytest.mark.parametrize(("low", "code"), [(0, 9999), (0, 999), (0, -99), (0, -9), (-50, -99)])
def test_missing_code_on_slider_raises(tmp_path, low, code):
    sliders = np.random.default_rng(0).integers(low, low + 101, (300, 3))
    path, cut = tmp_path / "table.csv", low + 50
    pd.DataFrame(sliders).add_prefix("q").to_csv(path, index=False)
    expected = np.where(sliders >= cut, 1, -1)
    np.testing.assert_array_equal(encode_table(read_table(path, cut=cut)).spins, expected)

    sliders[::10, :2], expected[::10, :2] = code, 0
    pd.DataFrame(sliders).add_prefix("q").to_csv(path, index=False)
    with pytest.raises(InputError, match=rf"`missing=\[{code}\]`") as error_info:
        read_table(path, cut=cut)
    assert error_info.value.parameter == "missing"
    np.testing.assert_array_equal(encode_table(read_table(path, cut=cut, missing=code)).spins, expected)


def test_wide_column_does_not_hide_missing_code(tmp_path):
    table = pd.DataFrame({"slider": [*range(101), 999], "steps": np.arange(102) * 50})
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match="999"):
        read_table(tmp_path / "table.csv", cut=50)


def convert_to_polars(frame):
    def convert_column(column):
        dtype = pl.Enum(list(column.cat.categories)) if column.cat.ordered else pl.Categorical
        return pl.Series([None if pd.isna(value) else value for value in column], dtype=dtype)

    return pl.DataFrame({name: convert_column(column) for name, column in frame.items()})


CONVERTERS = {
    "arrow table": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "arrow columns": lambda frame: {name: pa.array(column) for name, column in frame.items()},
    "arrow-backed pandas": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": convert_to_polars,
    "polars without pyarrow": convert_to_polars,
}


@pytest.mark.parametrize("kind", CONVERTERS)
def test_foreign_categoricals_match_pandas(kind, monkeypatch):
    codes = np.where(np.eye(120, 3) == 1, -1, ONES)
    table = pd.DataFrame(
        {
            "age": pd.Categorical.from_codes(codes[:, 0], ["young", "old"], ordered=True),
            "smokes": pd.Categorical.from_codes(codes[:, 1], ["no", "yes"]),
        }
    )
    covariates = pd.DataFrame({"site": pd.Categorical(["3", "1", "2"] * 40)})
    foreign_table, foreign_covariates = CONVERTERS[kind](table), CONVERTERS[kind](covariates)
    if kind == "polars without pyarrow":
        monkeypatch.setattr(pl.Series, "to_pandas", Mock(side_effect=ModuleNotFoundError("pyarrow")))
    data = encode_table(foreign_table, SamplingDesign(covariates=foreign_covariates))
    np.testing.assert_array_equal(data.spins, np.array([-1, 1, 0])[codes[:, :2]])
    assert data.coding.levels == (("young", "old"), ("no", "yes"))
    assert data.covariate_coding.terms == ["site=2", "site=3"]
    single_column = encode_table(ONES, SamplingDesign(covariates=foreign_covariates["site"]))
    np.testing.assert_array_equal(single_column.covariates, data.covariates)


def test_null_in_arrow_clusters_raises():
    clusters = pa.chunked_array([pa.array([None, *"ab" * 59, "a"]).dictionary_encode()])
    with pytest.raises(InputError, match="no label for 1 row"):
        encode_table(ONES, SamplingDesign(clusters=clusters))


@pytest.mark.parametrize("parameter", ["sample_weight", "covariates", "clusters"])
def test_masked_design_value_is_missing(parameter):
    values = np.ma.masked_array(np.arange(120) % 5 + 0.5, np.arange(120) == 7)
    with pytest.raises(InputError, match=r"\b7\b") as error_info:
        encode_table(ONES, SamplingDesign(**{parameter: values}))
    assert error_info.value.parameter == parameter


def test_text_that_float_accepts_stays_text(tmp_path):
    table = pd.DataFrame(
        {
            "branch": np.array(["ART", "INF"])[ONES[:, 0]],
            "b": ONES[:, 1],
            "age": ["18_24", "25_34", "35_44"] * 40,
            "id": ["0_0", "1_11", "11_1", "0_00"] * 30,
        }
    )
    table.to_csv(tmp_path / "table.csv", index=False)
    for frame in table, read_table(tmp_path / "table.csv", keep="age,id"):
        data = encode_table(frame[["branch", "b"]], SamplingDesign(covariates=frame["age"]))
        assert data.coding.levels[0] == ("ART", "INF")
        assert data.covariate_coding.terms == ["age=25_34", "age=35_44"]
        assert frame["id"].tolist() == table["id"].tolist()


@pytest.fixture(params=["sav", "dta"])
def write_labeled(request, tmp_path):
    def write(columns, labels):
        path = tmp_path / f"table.{request.param}"
        writer = getattr(pyreadstat, f"write_{request.param}")
        writer(pd.DataFrame(columns), str(path), variable_value_labels=labels)
        return path

    return write


@pytest.mark.parametrize(
    ("labels", "codes", "expected"),
    [
        ({1: "Yes"}, [1, 2, 2], [1, -1, -1]),
        ({1: "Yes"}, [1, 0, 0], [1, -1, -1]),
        ({1: "Yes"}, [2, 2, 2], [-1, -1, -1]),
        ({2: "No"}, [1, 2, 2], [1, -1, -1]),
        ({1: "No"}, [1, 2, 2], [-1, 1, 1]),
        ({1: "No"}, [1, 0, 0], [-1, 1, 1]),
        ({1: "Urban"}, [1, 2, 2], [-1, 1, 1]),
        ({0: "Sound", 1: "Missing"}, [1, 0, 0], [1, -1, -1]),
        ({0: "No", 1: "Yes", 9: "Missing"}, [1, 0, 9], [1, -1, 0]),
    ],
    ids=str,
)
def test_value_labels_determine_spins(write_labeled, labels, codes, expected):
    path = write_labeled({"a": codes, "b": [0, 1, 1]}, {"a": labels})
    assert encode_table(read_table(path)).spins[:, 0].tolist() == expected


@pytest.mark.parametrize("missing", [(), "refused", 99])
def test_nonresponse_label_in_numeric_column_is_missing(write_labeled, missing):
    columns = {"a": [0, 1, 1, 0], "b": [1, 1, 0, 0], "age": [31, 99, 101, 58]}
    table = read_table(write_labeled(columns, {"age": {99: "refused"}}), keep="age", missing=missing)
    np.testing.assert_array_equal(table["age"], [31, np.nan, 101, 58])


def test_nonresponse_label_on_cut_scale_raises(write_labeled):
    path = write_labeled({"a": [1, 3, 5, 6], "b": [1, 2, 4, 5]}, {"a": {1: "Never", 6: "Don't know"}})
    with pytest.raises(InputError, match=r"`missing=\[6\]`"):
        read_table(path, cut=4)
    assert encode_table(read_table(path, cut=4, missing=6)).spins[:, 0].tolist() == [-1, -1, 1, 0]


def test_encoding_applies_to_labeled_file(write_labeled):
    path = write_labeled({"a": [0, 1], "b": [1, 0]}, {"a": {0: "wach", 1: "mXde"}})
    path.write_bytes(path.read_bytes().replace(b"mXde", "mьde".encode("cp1251")))
    assert read_table(path, encoding="windows-1251")["a"].tolist() == ["wach", "mьde"]


def test_user_missing_date_is_read(tmp_path):
    path, code = str(tmp_path / "table.sav"), 999_999_999_999.0
    table = pd.DataFrame({"a": [0, 1], "b": [1, 0], "day": [1.38e10, code]})
    pyreadstat.write_sav(table, path, variable_format={"day": "DATE11"}, missing_ranges={"day": [code]})
    assert read_table(path, drop="day").shape == (2, 2)
    assert read_table(path, keep="day")["day"].isna().tolist() == [False, True]


def test_merged_cells_repeat_their_value(tmp_path):
    book = openpyxl.Workbook()
    rows = [["east", 1, None], [None, 0, 1], [None, 1, 0], ["west", 0, 0], [None, 1, 1]]
    for row in [["Wave 1"], [], ["site", "a", "b"], *rows]:
        book.active.append(row)
    for merged_range in "A1:C1", "B4:C4", "A4:A6", "A7:A8":
        book.active.merge_cells(merged_range)
    book.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx", keep="site")
    assert table["site"].tolist() == ["east"] * 3 + ["west"] * 2
    assert encode_table(table[["a", "b"]]).spins[:, 1].tolist() == [1, 1, -1, -1, 1]


@pytest.mark.parametrize("text", ["#DIV/0!", "1,200.5", "about 30"])
def test_text_among_numbers_does_not_make_covariate_categorical(tmp_path, text):
    incomes = [text, *np.arange(119) % 15 + 20]
    pd.DataFrame(ONES).add_prefix("q").assign(income=incomes).to_csv(tmp_path / "table.csv", index=False)
    table = read_table(tmp_path / "table.csv", keep="income")
    with pytest.raises(InputError, match=f"holds numbers, and also '{text}'"):
        encode_table(ONES, SamplingDesign(covariates=table["income"]))
