"""The options, result store and summary tables of `paper.py`, `recovery.py` and `bayes.py`."""

import argparse
import hashlib
import re
import warnings
from pathlib import Path

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

import penising_nb
from penising_nb import IsingLasso, IsingSubset, NodewiseLasso
from penising_nb.study import run_study

BENCHMARK_DIRECTORY = Path(__file__).parent
SEED = 2018  # no default of the package was chosen on the data that this seed gives
ESTIMATORS = {
    "IsingSubset": IsingSubset(),
    "NodewiseLasso": NodewiseLasso(),
    "IsingLasso": IsingLasso(),
    "IsingLasso, pseudo": IsingLasso("pseudo"),
    "IsingLasso, pseudo, SCAD": IsingLasso("pseudo", penalty="scad"),
}


def get_default_store():
    "Return a path named by the hash of the package's source, so that a code change invalidates the store."
    source = b"".join(path.read_bytes() for path in sorted(Path(penising_nb.__file__).parent.rglob("*.py")))
    return BENCHMARK_DIRECTORY / ".store" / f"{hashlib.sha256(source).hexdigest()[:12]}.sqlite"


def build_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="run this fraction of the data sets")
    parser.add_argument("--slow", type=float, default=1, help="and this fraction of that for the slow fits")
    parser.add_argument("--estimators", metavar="REGEX", help="rerun only these, and keep the other rows")
    parser.add_argument("--jobs", type=int, help="workers; all cores by default")
    parser.add_argument(
        "--store", type=Path, default=get_default_store(), help="a stopped run resumes from here"
    )
    parser.add_argument(
        "--out", type=Path, default=BENCHMARK_DIRECTORY / "results", help="the directory for the tables"
    )
    return parser


def run_parts(description, prefix, parts):
    "Run those of `parts`, functions by name, that the command line selects, and save the table of each."
    parts_by_name = parts if isinstance(parts, dict) else {part.__name__: part for part in parts}
    parser = build_parser(description)
    parser.add_argument("parts", nargs="+", choices=parts_by_name)
    parser.add_argument("--data", nargs="+", type=Path, default=[], metavar="FILE", help="binary data files")
    parser.add_argument("--drop", nargs="+", default=[], metavar="COLUMN", help="labels in those files")
    args = parser.parse_args()
    for name in args.parts:
        save_table(args, f"{prefix}_{name}", parts_by_name[name](args))


def select_requested(args, estimators):
    "Return those of `estimators` whose names the option --estimators matches."
    return {name: each for name, each in estimators.items() if re.search(args.estimators or "", name)}


def simulate(args, graphs, d, n, estimators, datasets, slow=False):
    "Return a row for each fit. Non-convergence is recorded in the rows, and its warning is suppressed."
    estimators = select_requested(args, estimators)
    if not estimators:
        return pd.DataFrame()
    args.store.parent.mkdir(parents=True, exist_ok=True)
    datasets = max(round(datasets * args.scale * (args.slow if slow else 1)), 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return run_study(graphs, d, n, estimators, datasets, args.store, SEED, args.jobs)


def summarize_fits(fits, by, means, medians=()):
    "Group `fits` by the columns `by`, and aggregate the columns `means` and `medians`."
    return fits.groupby(by, sort=False, as_index=False).agg(
        datasets=("replicate", "size"),
        **{name: (name, "mean") for name in means},
        **{f"median_{name}": (name, "median") for name in medians},
        unconverged=("converged", lambda converged: (~converged).sum()),
    )


def save_table(args, name, table):
    args.out.mkdir(parents=True, exist_ok=True)
    if args.estimators:
        previous = pd.read_csv(args.out / f"{name}.csv")
        table = pd.concat([previous[~previous.estimator.str.contains(args.estimators)], table])
    table.round(4).to_csv(args.out / f"{name}.csv", index=False)
    print(f"Wrote {len(table)} rows to {args.out / name}.csv")
