"""Times `read_table` against `pandas.read_csv` on tall and wide files. Run it to print the table."""

import itertools
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from penising_nb import read_table


def measure_cpu_seconds(function, repeats):
    "Return the minimum process CPU time of `repeats` calls of `function`, with garbage collection enabled."
    return min(timeit.repeat(function, "import gc; gc.enable()", time.process_time, repeats, number=1))


FORMS = {  # the texts of no, yes and a missing cell; and the format of a row's identifier
    "0/1": (["0", "1"], None),
    "0/1, missing cells": (["0", "1", ""], None),
    "no/yes, identifiers": (["no", "yes", "NA"], "P{:08}"),
    "quoted no/yes, identifiers": (['"no"', '"yes"', "NA"], '"{}"'),
}


def write_binary_csv(path, n, d, texts=("0", "1"), identifier_format=None):
    probabilities = np.array([0.475, 0.475, 0.05][: len(texts)])
    codes = np.random.default_rng(2027).choice(len(texts), (n, d), p=probabilities / probabilities.sum())
    lines = [",".join(f"v{j}" for j in range(d)), *map(",".join, np.array(texts, object)[codes].tolist())]
    if identifier_format:
        lines = [f"{identifier_format.format(i) if i else 'id'},{line}" for i, line in enumerate(lines)]
    path.write_text("\n".join(lines) + "\n")


def time_reading(repeats=3):
    "Measure the CPU time of `read_table`, as the commands call it, and of `pandas.read_csv`."
    for (n, d), form in itertools.product([(300_000, 80), (400, 15_000)], FORMS):
        texts, identifier_format = FORMS[form]
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_binary_csv(path := Path(temporary_directory, "table.csv"), n, d, texts, identifier_format)
            read = partial(read_table, path, drop="id" if identifier_format else (), binary=True)
            seconds = measure_cpu_seconds(read, repeats)
            pandas_seconds = measure_cpu_seconds(partial(pd.read_csv, path), repeats)
        yield {
            "n": n,
            "d": d,
            "form": form,
            "read_table": seconds,
            "read_csv": pandas_seconds,
            "ratio": seconds / pandas_seconds,
        }


if __name__ == "__main__":
    print(pd.DataFrame(time_reading()).to_string(index=False, float_format="%.2f"))
