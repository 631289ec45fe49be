"""One binary table, written in each supported file layout."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import rdata
from scipy import io, sparse

rng = np.random.default_rng(0)
ONES = np.cumsum(rng.random((120, 4)) < [0.5, 0.15, 0.2, 0.15], axis=1) % 2
NAMES = ["phq1", "phq2", "phq3", "phq4é"]
CLEAN = pd.DataFrame(ONES, columns=NAMES)
INCOMPLETE = CLEAN.mask(rng.random(ONES.shape) < 0.05)
WORDS = CLEAN.map({0: "no", 1: "yes"}.get)
SCALES = CLEAN.map(lambda one: rng.integers(4, 6) if one else rng.integers(1, 4))
IDS = [f"p{i}" for i in range(len(CLEAN))]
UNNAMED = CLEAN.set_axis(["x0", "x1", "x2", "x3"], axis=1)


class FileForm(NamedTuple):
    write: Callable  # given the path
    arguments: dict | None = None  # for read_table
    options: str = ""  # the same on the command line
    file: str = "table.csv"
    expected: pd.DataFrame = CLEAN
    suggested_option: str | None = None  # what the command line's error suggests if `options` are omitted


def csv(table=CLEAN, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def make_text_writer(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


def to_qualtrics_csv(table):
    table = table.assign(ResponseId=IDS, Finished="True")
    wording = [f"Over two weeks,\nhow often: {name}?" if "phq" in name else name for name in table]
    ids = [json.dumps({"ImportId": name}) for name in table]
    return csv(pd.concat([pd.DataFrame([wording, ids], columns=table.columns), table]))


def make_labeled_writer(write, table, labels, **declared):
    return lambda path: write(
        table, str(path), variable_value_labels=dict.fromkeys(table, labels), **declared
    )


def make_workbook_writer(first_state):
    def write(path):
        book = openpyxl.Workbook()
        book.active.append(["Notes on the study"])
        sheet = book.create_sheet("data")
        for row in [["Wave 1"], [], NAMES, *ONES.tolist()]:
            sheet.append([None, *row])
        book.active = 1
        book.worksheets[0].sheet_state = first_state
        book.save(path)

    return write


def make_fixture_writer(name):
    "The fixtures hold `CLEAN` under a title, on the second of two sheets. The first sheet is hidden."
    return lambda path: shutil.copy(Path(__file__).parent / "fixtures" / name, path)


YES_NO = {1: "Yes", 2: "No", 9: "Refused"}
AGREEMENT = {1: "never", 2: "rarely", 3: "sometimes", 4: "often", 5: "always"}
CHECKLIST = pd.DataFrame(np.where(ONES, NAMES, ""), columns=NAMES)
STATA = INCOMPLETE.rename(columns={"phq4é": "phq4"})
WIDE = pd.concat([pd.DataFrame(rng.integers(9, size=(120, 296))).add_prefix("q"), CLEAN], axis=1)
BLANK_IS_NO, HEADERLESS = ({"blank": "no"}, "--blank no"), ({"header": False}, "--no-header")

FORMS = {
    "clean": FileForm(make_text_writer(csv())),
    "title": FileForm(make_text_writer("Wave 1, March\n\n" + csv())),
    "padded title": FileForm(make_text_writer("Wave 1,,,\nExported:,4 March,,\n,,,\n" + csv())),
    "comments": FileForm(make_text_writer('# a "study\n' * 300 + "# one, two, three, four\n" + csv())),
    "group names": FileForm(make_text_writer("mood,mood,sleep,sleep\n" + csv())),
    "empty column": FileForm(make_text_writer(csv(CLEAN.assign(notes="")))),
    "trailing separators": FileForm(make_text_writer(csv().replace("\n", ",\n").replace(",\n", "\n", 1))),
    "qualtrics": FileForm(
        make_text_writer(to_qualtrics_csv(WORDS)),
        {"columns": "phq*"},
        "--columns phq*",
        suggested_option="--columns",
    ),
    "spaces": FileForm(make_text_writer(csv(sep=" ").replace(" ", "   "))),
    "numpy": FileForm(lambda path: np.savetxt(path, ONES, header=" ".join(NAMES), encoding="utf-8")),
    "write.table": FileForm(make_text_writer(csv(WORDS, sep=" ", index=True, index_label=False, quoting=2))),
    "gzip": FileForm(lambda path: CLEAN.to_csv(path, index=False), file="table.csv.gz"),
    "xz": FileForm(lambda path: CLEAN.to_csv(path, index=False), file="table.csv.xz"),
    "no header": FileForm(make_text_writer(csv(header=False)), expected=UNNAMED),
    "no header, ambiguous": FileForm(
        make_text_writer("0,1,\n" + csv(CLEAN.iloc[:, :3], header=False)),
        *HEADERLESS,
        expected=pd.DataFrame([[0, 1, np.nan], *ONES[:, :3]], columns=["x0", "x1", "x2"]),
        suggested_option="--no-header",
    ),
    "spss": FileForm(
        make_labeled_writer(
            pyreadstat.write_sav, (2 - INCOMPLETE).fillna(9), YES_NO, missing_ranges={n: [9] for n in NAMES}
        ),
        file="table.sav",
        expected=INCOMPLETE,
    ),
    "spss, a label for missing": FileForm(
        make_labeled_writer(pyreadstat.write_sav, (2 - INCOMPLETE).fillna(9), YES_NO),
        {"missing": "refused"},
        "--missing refused",
        "table.sav",
        INCOMPLETE,
        "--missing Refused",
    ),
    "spss scales": FileForm(
        make_labeled_writer(pyreadstat.write_sav, SCALES, AGREEMENT), {"cut": 4}, "--cut 4", "table.sav"
    ),
    "stata": FileForm(
        make_labeled_writer(
            pyreadstat.write_dta,
            (2 - STATA).astype(object).where(STATA.notna(), "a"),
            {1: "Yes", 2: "No"},
            missing_user_values={name: ["a"] for name in STATA},
        ),
        file="table.dta",
        expected=STATA,
    ),
    "checklist of texts": FileForm(
        make_text_writer(csv(CHECKLIST)), *BLANK_IS_NO, suggested_option="--blank no"
    ),
    "checklist of crosses": FileForm(
        make_text_writer(csv(CLEAN.map({0: "", 1: "x"}.get), sep="\t")),
        *BLANK_IS_NO,
        suggested_option="--blank no",
    ),
    "checklist from R": FileForm(
        make_text_writer(csv(CLEAN.map({0: "NA", 1: "1"}.get), index=True)),
        *BLANK_IS_NO,
        suggested_option="--blank no",
    ),
    "missing-value codes": FileForm(
        make_text_writer(csv(INCOMPLETE.astype(object).fillna({"phq1": "Don't know"}).fillna(-99))),
        {"missing": [-99, "don't know"]},
        '--missing -99 --missing "Don\'t know"',
        expected=INCOMPLETE,
        suggested_option="--missing -99",
    ),
    "scales": FileForm(
        make_text_writer(csv(SCALES.assign(phq2=CLEAN.phq2))), {"cut": 4}, "--cut 4", suggested_option="--cut"
    ),
    "species in rows": FileForm(
        make_text_writer(csv(CLEAN.set_axis(IDS).T, index=True, index_label="species")),
        {"transpose": True},
        "--transpose",
    ),
    "300 columns": FileForm(
        make_text_writer(csv(WIDE)), {"columns": "phq1,phq[2-4]*"}, "--columns phq1,phq[2-4]*"
    ),
    "a list to drop": FileForm(
        make_text_writer(csv(WIDE.assign(id=IDS))),
        {"drop": "id, q*"},
        "--drop id,q*",
        suggested_option="--drop",
    ),
    "utf-16": FileForm(
        make_text_writer(csv(sep="\t"), "utf-16"),
        {"encoding": "utf-16"},
        "--encoding utf-16",
        suggested_option="--encoding",
    ),
    "windows-1252": FileForm(
        make_text_writer(csv(), "cp1252"),
        {"encoding": "cp1252"},
        "--encoding cp1252",
        suggested_option="--encoding",
    ),
    "second sheet": FileForm(
        make_workbook_writer("visible"), {"sheet": 2}, "--sheet 2", "table.xlsx", suggested_option="--sheet"
    ),
    "sheet by name": FileForm(
        make_workbook_writer("visible"), {"sheet": "data"}, "--sheet data", "table.xlsx"
    ),
    "hidden first sheet": FileForm(make_workbook_writer("hidden"), file="table.xlsx"),
    "xls": FileForm(make_fixture_writer("table.xls"), file="table.xls"),
    "ods": FileForm(make_fixture_writer("table.ods"), file="table.ods"),
    "rds": FileForm(
        lambda path: rdata.write_rds(path, INCOMPLETE.set_axis(pd.Index(IDS, object))),
        file="table.rds",
        expected=INCOMPLETE,
    ),
    "rda": FileForm(
        lambda path: rdata.write_rda(path, {"wave": 1, "survey": WORDS.astype(object).astype("category")}),
        file="table.rda",
    ),
    "parquet": FileForm(INCOMPLETE.astype("boolean").to_parquet, file="table.parquet", expected=INCOMPLETE),
    "feather": FileForm(WORDS.to_feather, file="table.feather"),
    "npy": FileForm(lambda path: np.save(path, ONES.astype(bool)), file="table.npy", expected=UNNAMED),
    "mat": FileForm(
        lambda path: io.savemat(path, {"rate": 50, "spikes": sparse.csc_array(ONES)}),
        file="table.mat",
        expected=UNNAMED,
    ),
    "xpt": FileForm(lambda path: pyreadstat.write_xport(STATA, str(path)), file="table.xpt", expected=STATA),
}
