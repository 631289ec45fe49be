"""`read_table` reads stored objects, long tables, baskets, transposed tables and mixed scales."""

import pickle
import sqlite3
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from click.testing import CliRunner
from file_forms import CLEAN, IDS, NAMES, ONES, UNNAMED, csv
from scipy.io import savemat
from test_tables import assert_table_equal

from penising_nb._io import store
from penising_nb.cli import main
from penising_nb.tables import read_table

NONEMPTY = CLEAN[CLEAN.any(axis=1)].reset_index(drop=True)
BASKETS = [[name for name in NAMES if row[name]] for _, row in NONEMPTY.iterrows()]
LONG = CLEAN.assign(id=IDS).melt("id", var_name="item")
FREQUENCIES = ["Never", "Rarely", "Sometimes", "Often", "Always"]


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "table.csv", **{"binary": True} | options)

    return read_text


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", ONES.astype(object), allow_pickle=True)
    for name in "table.npy", "table.pkl":
        (tmp_path / name).write_bytes(pickle.dumps(ONES))
    for name, message in [
        ("objects.npy", "Object arrays"),
        ("table.npy", "not a readable"),
        ("table.pkl", "unsupported"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [(".h5", b"\x89HDF\r\n\x1a\n\0"), (".npz", b"PK\x03\x04"), (".json", b"[[0,1],\n[1,0]]")],
)
def test_other_format_is_named_as_unsupported(tmp_path, suffix, content):
    (tmp_path / f"table{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match=f"format {suffix} is unsupported"):
        read_table(tmp_path / f"table{suffix}")


def test_sheet_selects_one_of_several_objects(tmp_path):
    savemat(tmp_path / "table.mat", {"before": 1 - ONES, "after": ONES.T})
    with pytest.raises(ValueError, match=r"'before', 'after'.*`sheet`"):
        read_table(tmp_path / "table.mat")
    assert_table_equal(read_table(tmp_path / "table.mat", sheet="after", transpose=True), UNNAMED)


def test_stored_frame_can_be_transposed_with_or_without_row_names(tmp_path):
    species = CLEAN.set_axis(IDS).T.set_axis(pd.Index(NAMES, object))
    rdata.write_rds(tmp_path / "named.rds", species)
    assert_table_equal(read_table(tmp_path / "named.rds", transpose=True), CLEAN)
    species.to_parquet(tmp_path / "unnamed.parquet", index=False)
    assert_table_equal(read_table(tmp_path / "unnamed.parquet", transpose=True), UNNAMED)


def test_ordered_categorical_keeps_its_order(tmp_path):
    ages = pd.Categorical.from_codes(ONES[:, 0], ["young", "old"], ordered=True)
    CLEAN.assign(phq1=ages).to_parquet(tmp_path / "table.parquet")
    assert_table_equal(read_table(tmp_path / "table.parquet"), CLEAN)


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", " "])
def test_baskets_are_offered_and_read(read, separator):
    text = "\n".join(separator.join(basket) for basket in BASKETS)
    with pytest.raises(ValueError, match="`table_format='baskets'`"):
        read(text)
    assert_table_equal(read(text, table_format="baskets")[NAMES], NONEMPTY)
    assert set(read(text, table_format="baskets", drop="phq1")) == set(NAMES[1:])


def test_padded_baskets_with_header_and_identifiers(read):
    text = csv(
        pd.DataFrame([dict(enumerate(basket)) for basket in BASKETS]).add_prefix("item"),
        index=True,
        index_label="id",
    )
    with pytest.raises(ValueError, match="`table_format='baskets'`"):
        read(text, drop="id")
    with pytest.raises(ValueError, match="`header=True`"):
        read(text, table_format="baskets")
    assert_table_equal(read(text, table_format="baskets", header=True).sort_index(axis=1), NONEMPTY)


@pytest.mark.parametrize("header", [True, False])
def test_long_table_is_offered_and_read(read, header):
    pairs = [(f"b{i}", item) for i, basket in enumerate(BASKETS) for item in basket]
    text = csv(pd.DataFrame([*pairs, pairs[0]], columns=["basket", "item"]), header=header)
    if header:
        with pytest.raises(ValueError, match="`table_format='long'`"):
            read(text)
    assert_table_equal(read(text, table_format="long").sort_index(axis=1), NONEMPTY)


def test_long_table_with_values_and_other_columns(read):
    text = csv(LONG.assign(date="May", age=np.tile(np.arange(120), 4)).iloc[:-1])
    with pytest.raises(ValueError, match="`drop` or `keep`"):
        read(text, table_format="long")
    table = read(text, table_format="long", drop="date,phq2", keep="id,age")
    expected = CLEAN.drop(columns="phq2").astype(float)
    expected.iloc[-1, -1] = np.nan
    assert_table_equal(table.drop(columns=["id", "age"]), expected)
    assert table["id"].tolist() == IDS and table["age"].tolist() == list(range(120))


@pytest.mark.parametrize(
    ("line", "message"), [("p0,phq1,7", "second value of 'value'"), (",phq1,1", "has no 'id'")]
)
def test_invalid_long_line_raises(read, line, message):
    with pytest.raises(ValueError, match=f"Line 482 .*{message}"):
        read(csv(LONG) + line, table_format="long")


def test_long_table_uses_value_labels(tmp_path):
    coded = LONG.assign(item=LONG["item"].map(NAMES.index), value=2 - LONG["value"])
    labels = {"item": dict(enumerate(NAMES)), "value": {1: "Yes", 2: "No"}}
    pyreadstat.write_sav(coded, str(tmp_path / "table.sav"), variable_value_labels=labels)
    assert_table_equal(read_table(tmp_path / "table.sav", table_format="long"), CLEAN)


@pytest.mark.parametrize("unit", [1, 0.5])
@pytest.mark.parametrize("density", [0.05, 0.8])
def test_counts_and_cover_error_offers_cut(read, unit, density):
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.integers(1, 30, (70, 20)) * (rng.random((70, 20)) < density) * unit).add_prefix(
        "sp"
    )
    with pytest.raises(ValueError, match="`cut") as error_info:
        read(csv(counts))
    assert "second header" not in str(error_info.value)
    assert_table_equal(read(csv(counts), cut=unit), (counts > 0).astype(int))


def test_each_pattern_has_its_own_cut(read):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(
        rng.integers([0, 0, 1, 1, 0], [4, 2, 8, 8, 2], (90, 5)),
        columns=["phq1", "phq2", "swl1", "swl2", "sex"],
    )
    assert_table_equal(read(csv(items), cut={"phq*": 2, "swl*": 5}), (items >= [2, 2, 5, 5, 1]).astype(int))
    for cut, message in [
        ({"phq*": 2}, "'swl1' has 7"),
        ({"*": 2, "swl1": 5}, "two values"),
        ({"gad*": 2}, "no column"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(csv(items), cut=cut)


def test_descriptive_columns_are_dropped_before_transposing(read):
    species = CLEAN.set_axis(IDS).T.reset_index(names="species").assign(height=[30, 12, 1, 0])
    species.insert(0, "number", [1, 2, 3, 4])
    species.insert(2, "family", ["Fagaceae", "Fagaceae", "Poaceae", ""])
    table = read(csv(species), transpose=True, drop="number,family,height,phq2")
    assert_table_equal(table, CLEAN.drop(columns="phq2"))
    with pytest.raises(ValueError, match="no column 'genus'"):
        read(csv(species), transpose=True, drop="number,family,height,genus")


def test_scale_of_words_is_cut_at_a_level(read):
    ranks = pd.DataFrame(np.random.default_rng(0).integers([5, 5, 3, 2, 2], size=(60, 5))).add_prefix("q")
    ranks.iloc[7, 3:] = 4
    text = csv(ranks.map(FREQUENCIES.__getitem__))
    with pytest.raises(ValueError, match=r"`levels`.*`cut`") as error_info:
        read(text)
    assert "missing" not in str(error_info.value)
    assert_table_equal(read(text, levels=", ".join(FREQUENCIES), cut="often"), (ranks >= 3).astype(int))
    assert read(text, levels=FREQUENCIES, binary=False)["q2"].cat.codes.tolist() == ranks["q2"].tolist()
    for options, message in [
        ({"levels": FREQUENCIES[:-1], "cut": "Often"}, "'Always', which `levels` lacks"),
        ({"levels": FREQUENCIES, "cut": "Never"}, "other than the first"),
        ({"levels": FREQUENCIES * 2}, "distinct"),
        ({"cut": "Often"}, "one of `levels`"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text, **options)


def test_store_on_network_share_is_opened_by_its_path():
    "A double slash starts a UNC path on Windows. The connection is a mock, so no share is contacted."
    path = "//server/share/study #1.sqlite"
    with patch.object(sqlite3, "connect") as connect, store.open_store(path, write=True):
        assert connect.call_args.args[0].replace("\\", "/") == path
        assert not connect.call_args.kwargs.get("uri")


def test_store_opened_for_reading_is_not_created_or_written(tmp_path):
    path = tmp_path / "study.sqlite"
    with pytest.raises(ValueError, match="no such file"), store.open_store(path, write=False):
        pass
    assert not path.exists()
    with store.open_store(path, write=True):
        pass
    with pytest.raises(ValueError, match="readonly"), store.open_store(path, write=False) as database:
        store.add_fits(database, [store.StoredFit("9f2c", {})])


def test_scale_of_words_error_offers_ordinal_and_levels(tmp_path):
    path = tmp_path / "scale.csv"
    pd.DataFrame(np.random.default_rng(0).choice(FREQUENCIES, (50, 2)), columns=["a", "b"]).to_csv(
        path, index=False
    )
    result = CliRunner().invoke(main, ["fit", str(path), "--out", str(tmp_path / "results")])
    assert result.exit_code and "--ordinal" in result.output and "--levels" in result.output
