"""`read_table` reads each supported file layout, or raises an error that gives the remedy."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import zipfile

import file_forms
import numpy as np
import openpyxl
import pandas as pd
import pytest
from file_forms import CHECKLIST, CLEAN, FORMS, NAMES, SCALES
from hypothesis import given, settings
from hypothesis import strategies as st

from penising_nb._data.coding import encode_table
from penising_nb._io import grid, sources
from penising_nb._io.objects import OBJECT_READERS
from penising_nb.tables import read_table

SMALL = "a,b,c\ny,n,y\nn,n,\ny,y,n\nn,y,y\ny,n,n\n"


def assert_table_equal(table, expected):
    assert list(table) == list(expected)
    np.testing.assert_array_equal(table.isna(), expected.isna())
    np.testing.assert_array_equal(encode_table(table).spins, (2 * expected - 1).fillna(0))


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return read_table(tmp_path / "table.csv", *arguments, **options)

    return read


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_file_form_gives_expected_table(form, tmp_path):
    form.write(tmp_path / form.file)
    assert_table_equal(read_table(tmp_path / form.file, binary=True, **form.arguments or {}), form.expected)
    if form.suggested_option:
        (parameter,) = form.arguments
        with pytest.raises(ValueError, match=f"`{parameter}[=`]"):
            read_table(tmp_path / form.file, binary=True)


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(
    seed=st.integers(0, 1000),
    levels=st.sampled_from([(0.0, 1.0), (-1, 1), ("n", " Y "), (False, True)]),
    title=st.sampled_from(["", "Wave 1\n", "# made by a script\n"]),
    options=st.fixed_dictionaries(
        {
            "sep": st.sampled_from(",;\t|"),
            "decimal": st.sampled_from(".,"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
            "na_rep": st.sampled_from(["", "NA", "?"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            "index": st.booleans(),
        }
    ),
)
def test_csv_dialects_round_trip(tmp_path_factory, seed, levels, title, options):
    cells = np.random.default_rng(seed).choice([0, 1, np.nan], (12, 3))
    cells[-2:] = [[0], [1]]
    expected = pd.DataFrame(cells, columns=["plain", "with, comma; and |", 'a "quote"']).dropna(how="all")
    written = expected.map(lambda cell: levels[int(cell)], na_action="ignore").to_csv(**options)
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes((title + written).encode("utf-8-sig"))
    assert_table_equal(read_table(path), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL + "3,2,2\n", "Line 7 .*totals"),
        (SMALL + SMALL, "Line 7 .*second header"),
        (SMALL + "\nSource: us\n", "Line 8 .*footer"),
        ("a,b\ny,n\ny,y\nn,n\ny,n\nSource: us,\n", "Line 6 .*footer"),
        (SMALL.replace("y,y,n", "y,n"), "Line 4 .*has 2 cell"),
        (SMALL.replace("y,y,n", "y,y,n,n"), "Line 4 .*has 4 cell"),
        (SMALL.replace("y,y,n", 'y,y,"n'), "Line 4 .*never closed"),
        ('a,b\ny,"n\n' + "y,n\n" * 50_000, "Line 2 .*never closed"),
        (SMALL.replace("a,b,c", "a,b,a"), "duplicate column names: 'a'"),
        (SMALL.replace("a,b,c", "a,,c"), "column 2 has no name"),
        (SMALL.replace("a,b,c", "a,b"), "a name for each column"),
        (SMALL.replace("a,b,c", "a,b,"), "a name for each column"),
        (SMALL.replace("a,b,c", "a,b,c,d"), "a name for each column"),
        (SMALL.replace(",", ":"), "only one column"),
        ("a,b\n", "rows of data"),
        ("", "rows of data"),
    ],
    ids=range(16),
)
def test_malformed_file_raises(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_unusual_valid_rows_and_names_are_read(read):
    assert read(SMALL + "NA,-,?\n").shape == (5, 3)
    assert read("id,a,b\n1,y,n\n2,,\n3,n,y\n", ["id"]).shape == (3, 2)
    assert read("id,a,b\np1,y,n\np2,n,y\np3,,\n", ["id"]).shape == (3, 2)
    assert list(read("Drinks\nTea,Milk\nTea,\n,Milk\nTea,Milk\n", blank="no")) == ["Tea", "Milk"]
    assert read("a,b\nno,no\nyes,yes\n").shape == (2, 2)
    assert list(read("0,1\n0,1\n1,0\n", header=True)) == ["0", "1"]
    assert list(read("#,a,b\n1,y,n\n2,n,y\n3,y,y\n")) == ["#", "a", "b"]
    assert list(read('"a, b","c\nd",note\n0,1,"x\n\ny"\n1,0,\n', "note")) == ["a, b", "c d"]
    assert list(read('"a, b",c,d\n0,1,1\n1,0,1\n', "a, b")) == ["c", "d"]


def test_kept_columns_are_not_cut_filled_or_removed(read):
    kept_columns = pd.DataFrame({"home": np.arange(120) // 2, "age": np.r_[np.nan, 20 + np.arange(119.0)]})
    text = file_forms.csv(pd.concat([kept_columns, SCALES], axis=1))
    table = read(text, columns="phq*", keep=["home", "age"], cut=4, blank="no", missing=9, binary=True)
    pd.testing.assert_frame_equal(table[["home", "age"]], kept_columns)
    assert_table_equal(table[NAMES], CLEAN)


def test_empty_checklist_row_is_kept_unless_rows_have_identifiers(read):
    assert len(read(file_forms.csv(CHECKLIST) + ",,,\n", blank="no")) == 121
    assert len(read(file_forms.csv(CHECKLIST, index=True) + ",,,,\n", blank="no")) == 120
    assert read(file_forms.csv(CHECKLIST), blank="missing").isna().any(axis=None)


def test_cut_rejects_missing_codes_and_total_rows(read):
    with pytest.raises(ValueError, match=r"`missing=\[99\]`"):
        read(file_forms.csv(SCALES) + "1,99,2,3\n", cut=4)
    with pytest.raises(ValueError, match=r"Line 122 .*totals"):
        read(file_forms.csv(SCALES) + "401,380,377,392\n", cut=4)
    with pytest.raises(ValueError, match="reaches the cut"):
        read(file_forms.csv(SCALES), cut=40)


def test_counts_can_be_cut(read):
    counts = "oak,elm\n" + "0,1\n1,0\n" * 5 + "2,9\n"
    with pytest.raises(ValueError, match="`missing='NA'`"):
        read(counts, cut=1)
    assert encode_table(read(counts, cut=1, missing="NA")).spins[-2:].tolist() == [[1, -1], [1, 1]]


COUNTS = "oak,elm,yew\n" + "1,,\n2,3,\n,4,2\n5,,200\n3,1,\n,2,2\n"


def test_sparse_count_column_is_cut(read):
    assert encode_table(read(COUNTS, cut=1, blank="no", missing="NA")).spins[:, 2].tolist() == [
        -1,
        -1,
        1,
        1,
        -1,
        1,
    ]
    with pytest.raises(ValueError, match=r"`missing=\[99\]`"):
        read("a,b\n1,1\n3,99\n5,1\n4,1\n", cut=4)


def test_counts_with_blanks_for_zero_are_a_checklist(read):
    with pytest.raises(ValueError, match="`blank='no'`"):
        read(COUNTS, cut=1)


@pytest.mark.parametrize(("blank", "blank_spin"), [(None, 0), ("no", -1)])
def test_yes_code_can_be_the_smaller_value(read, blank, blank_spin):
    table = read("a,b,c,d\n1,6,6,1\n6,,6,0\n1,1,6,0\n", yes=1, blank=blank)
    assert encode_table(table).spins.tolist() == [[1, -1, -1, 1], [-1, blank_spin, -1, -1], [1, 1, -1, -1]]
    with pytest.raises(ValueError, match="Check `yes`"):
        read(SMALL, yes=1)


@pytest.mark.parametrize("yes", [1, "coffee"])
def test_the_code_for_yes_can_be_a_number_or_its_label(tmp_path, yes):
    drinks = pd.DataFrame({"a": [1, 2, 2], "b": [2, 1, 2]})
    labels = {name: {1: "Coffee", 2: "Tea"} for name in drinks}
    drinks.to_stata(tmp_path / "drinks.dta", write_index=False, value_labels=labels)
    np.testing.assert_array_equal(
        encode_table(read_table(tmp_path / "drinks.dta", yes=yes)).spins, 3 - 2 * drinks
    )


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("a,b\ny,y\nn,n\ny,n\nn,y\nDon't know,y\n", '1 has more(.|\n)*`missing=."Don\'t know"'),
        ("a,b\n5,0\n1,1\n3,0\n1,1\n", r"\(1, 3, 5\)"),
        ("species,s1,s2,s3,s4\noak,1,0,1,0\nelm,0,0,1,1\nyew,1,1,0,0\n", "`transpose=True`"),
    ],
)
def test_nonbinary_error_suggests_remedy(read, text, advice):
    with pytest.raises(ValueError, match=advice):
        read(text, binary=True)


def test_covariate_accepts_unicode_minus(read):
    table = read("a,b,frost\ny,n,−3.5\nn,y,2\ny,y,−1\n", keep="frost")
    assert table["frost"].tolist() == [-3.5, 2, -1]


def test_twelve_columns_are_listed_in_one_error(read):
    with pytest.raises(ValueError, match="`cut`") as error_info:
        read(file_forms.csv(file_forms.WIDE.iloc[:, -16:]), binary=True)
    assert all(f"'q{j}'" in str(error_info.value) for j in range(284, 296))


def test_formulas_need_a_stored_value(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b"], [0, 1], [1, "=1-A3"], [1, "#DIV/0!"], [0, 0]]:
        book.active.append(row)
    book.save(tmp_path / "script.xlsx")
    with pytest.raises(ValueError, match=r"B3 holds a formula.*save it"):
        read_table(tmp_path / "script.xlsx")

    with (
        zipfile.ZipFile(tmp_path / "script.xlsx") as old,
        zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new,
    ):
        for name in old.namelist():  # as a spreadsheet stores a formula whose result is empty text
            new.writestr(name, old.read(name).replace(b'<c r="B3"', b'<c r="B3" t="str"'))
    assert encode_table(read_table(tmp_path / "saved.xlsx")).spins[:, 1].tolist() == [1, 0, 0, -1]


def test_decompression_stops_at_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_DECOMPRESSED_BYTES", 1000)
    truncated = gzip.compress(b"0,1\n" * 100_000)[:-8]  # reading to the end would raise a different error
    (tmp_path / "table.csv.gz").write_bytes(truncated)
    CLEAN.to_excel(tmp_path / "table.xlsx")
    for name in ("table.csv.gz", "table.xlsx"):
        with pytest.raises(ValueError, match="limit of 1,000 bytes"):
            read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xlsx", "not a readable workbook"),
        ("t.xls", "not a readable workbook"),
        ("t.ods", "not a readable workbook"),
        *((f"t{suffix}", f"not a readable {suffix}") for suffix in OBJECT_READERS),
        ("t.sav", "not a readable SPSS"),
        ("t.gz", "Not a gzipped file"),
    ],
)
def test_content_that_mismatches_suffix_raises(tmp_path, name, message):
    with pytest.raises(ValueError, match=r"No such file|not exist"):
        read_table(tmp_path / name)
    (tmp_path / name).write_text(SMALL)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [
        ("openpyxl", "t.xlsx", "xlsx"),
        ("pyreadstat", "t.dta", "spss"),
        ("rdata", "t.rda", "r"),
        ("python_calamine", "t.ods", "xls"),
        ("pyarrow", "t.parquet", "arrow"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, name, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"penising_nb\[{extra}\]"):
        read_table(name)


def test_workbook_keeps_trailing_empty_checklist_rows(tmp_path):
    checklist = CHECKLIST.copy()
    checklist.iloc[-8:] = ""
    checklist.to_excel(tmp_path / "table.xlsx", index=False)
    assert_table_equal(read_table(tmp_path / "table.xlsx", blank="no"), (checklist != "").astype(float))


def test_row_names_may_repeat(read):
    assert_table_equal(read(file_forms.csv(CLEAN.set_axis(np.arange(120) % 60), index=True)), CLEAN)


@pytest.mark.parametrize("compression", [gzip, bz2, lzma])
def test_compressed_standard_input_raises(monkeypatch, compression):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(compression.compress(SMALL.encode()))))
    with pytest.raises(ValueError, match="is compressed"):
        read_table("-")


@pytest.mark.parametrize("pair", [("1.1", "1.10"), ("true", "TRUE"), ("007", "7")])
def test_cells_keep_their_spelling_across_blocks(monkeypatch, pair):
    monkeypatch.setattr(grid, "_BLOCK_CELLS", 50)
    expected = [[*pair, pair[0]]] * 40 + [[str(i), "", *pair[1:]] for i in range(300)]
    cells = grid.split_cells("\n".join(map(",".join, expected)))
    assert cells.texts[cells.codes].tolist() == expected
