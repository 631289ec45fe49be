"""Runs the speed benchmarks, writes results/speed_*.csv and reruns nbs/benchmarks.ipynb. Needs Linux."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click
import dense
import numpy as np
import pandas as pd
import reading
import rivals
import scaling
from timing import BENCHMARK_DIRECTORY

from penising_nb import read_table
from penising_nb._data.coding import encode_table
from penising_nb.datasets import HOUSE_VOTES


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    row = {"processor": processor and processor[1], "cores": os.cpu_count()}
    yield row | {"avx512": "avx512f" in Path("/proc/cpuinfo").read_text(), "numba": version("numba")}


def load_real_table(path, drop):
    "A file's columns as 0/1, with NaN for a missing value."
    table = read_table(path)
    spins = encode_table(table.drop(columns=list(drop), errors="ignore")).spins
    return np.where(spins == 0, np.nan, spins > 0)


@click.command(help=__doc__)
@click.argument("sections", nargs=-1)
@click.option("--data", multiple=True, type=Path, help="A real table to time, beside the House votes.")
@click.option("--drop", multiple=True, help="A column of those files to leave out.")
@click.option(
    "--split", multiple=True, type=(Path, Path), help="Training and test rows of 0/1, with no header."
)
@click.option("--report", multiple=True, type=Path, help="A table on which to time the report.")
def main(sections, data, drop, split, report):
    def load_tables(paths):
        return {path.name.split(".")[0]: load_real_table(path, ["party", *drop]) for path in paths}

    splits = {
        pair[0].name.split(".")[0]: [np.loadtxt(path, delimiter=",") for path in pair] for pair in split
    }
    real_paths = [HOUSE_VOTES, *data]
    named = {
        "machine": describe_machine,
        "adelie": lambda: dense.time_adelie(load_tables(real_paths)),
        "marginals": lambda: dense.measure_marginals(load_tables(real_paths)),
        "density": lambda: dense.measure_log_likelihood(splits),
        "optimality": lambda: dense.measure_optimality(load_tables(real_paths)),
        "lasso": lambda: dense.time_lasso(load_tables(real_paths)),
        "release": dense.time_release,
        "published": rivals.time_published,
        "samplers": rivals.time_samplers,
        "resampling": rivals.time_resampling,
        "reading": reading.time_reading,
        "threads": scaling.time_threads,
        "size": scaling.time_size,
        "interrupt": scaling.time_interrupt,
        "startup": scaling.time_startup,
        "report": lambda: scaling.time_report(load_tables(report)),
        "features": scaling.time_features,
    }
    if unknown := set(sections) - set(named):
        raise click.UsageError(f"No section {unknown.pop()!r}; there are {', '.join(named)}.")
    for name in sections or named:
        table = pd.DataFrame(named[name]())
        table.to_csv(BENCHMARK_DIRECTORY / f"results/speed_{name}.csv", index=False, float_format="%.5g")
        print(table.to_string(index=False), end="\n\n", flush=True)
    if not sections:
        page = BENCHMARK_DIRECTORY.parent / "nbs/benchmarks.ipynb"
        subprocess.run([Path(sys.executable).with_name("nbdev-test"), page, "--save"], check=True)
        subprocess.run([Path(sys.executable).with_name("nbdev-clean"), "--fname", page], check=True)


if __name__ == "__main__":
    main()
