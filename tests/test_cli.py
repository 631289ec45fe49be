"""The commands give the library's results, on every form of file, and preserve existing files on failure."""

import gzip
import os
import shlex
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from file_forms import CLEAN, FORMS, NAMES, ONES, SCALES, csv
from joblib import effective_n_jobs

import penising_nb
from penising_nb import IsingBayes, IsingLasso, IsingModel, IsingSubset, NodewiseLasso
from penising_nb._cli.commands import make_estimator
from penising_nb._cli.options import Options
from penising_nb._data.coding import encode_table
from penising_nb.cli import main

AGREE = ["y,y"] * 40 + ["y,n", "n,y"] * 10 + ["n,n"] * 40
DIFFER = ["y,n"] * 40 + ["y,y", "n,n"] * 10 + ["n,y"] * 40
TRIAL = [
    "arm,=1+1,größe",
    *(f"treated,{row}" for row in DIFFER),
    *(f"control,{row}" for row in AGREE),
    ",y,y",
]
DEFAULT_FIT_FILES = [
    "edges.csv",
    "model.json",
    "network.png",
    "nodes.csv",
    "probabilities.csv",
    "probabilities.png",
    "strength_intervals.csv",
    "weights.csv",
]


def run_cli(line, status=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), prog_name="penising", **options)
    assert result.exit_code == status and not isinstance(result.exception, Exception), result.output
    return result


def read_files(directory):
    return {file.name: file.read_bytes() for file in sorted(directory.iterdir())}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.csv").write_text(csv(), encoding="utf-8")
    (tmp_path / "trial.csv").write_text("\n".join(TRIAL), encoding="utf-8")
    return tmp_path


class AnalysisReached(Exception):
    "A command has read its file."


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("command", ["fit", "compare", "report"])
def test_every_command_reads_every_form(command, form, working_directory):
    "Each command is stopped where its analysis would start. The first column gives the groups."
    form.write(working_directory / form.file)
    line, truth = f"{command} {form.file} --out out", form.expected
    if command == "compare":
        line, truth = f"{line} --by {truth.columns[0]}", truth.iloc[:, 1:]
    with patch("penising_nb._cli.commands._CommandInput", side_effect=AnalysisReached) as inputs:
        assert "Reached" in run_cli(f"{line} {form.options}", 1).stderr
    np.testing.assert_array_equal(encode_table(inputs.call_args.args[0]).spins, (2 * truth - 1).fillna(0))
    if form.suggested_option:
        assert form.suggested_option in run_cli(line, 1).stderr


@pytest.mark.parametrize("source", ["clean.csv", "-", "clean.csv.gz"])
def test_fit_writes_the_tables_of_the_library_fit(source, working_directory):
    (working_directory / "clean.csv.gz").write_bytes(gzip.compress(csv().encode()))
    stdout = run_cli(f"fit {source} --out out", input=csv().encode()).stdout
    model = IsingBayes(random_state=0).fit(CLEAN).model_
    assert (
        list(read_files(working_directory / "out")) == DEFAULT_FIT_FILES
        and IsingModel.load("out/model.json") == model
    )
    edges, nodes = pd.read_csv("out/edges.csv"), pd.read_csv("out/nodes.csv", index_col="variable")
    pd.testing.assert_frame_equal(
        edges.drop(columns=["lower", "upper", "probability", "odds_ratio"]), model.edges()
    )
    np.testing.assert_allclose(edges["odds_ratio"], np.exp(4 * edges["coupling"]))
    np.testing.assert_allclose(
        pd.read_csv("out/weights.csv", index_col=0).loc[NAMES, NAMES], 4 * model.couplings
    )
    np.testing.assert_allclose(nodes["prevalence"], ONES.mean(axis=0))
    np.testing.assert_allclose(nodes["strength"], abs(model.couplings).sum(axis=0))
    assert "effective n is 120" in stdout and "+1 means 1" in stdout and "Estimator: IsingBayes" in stdout


def test_counts_are_weights(working_directory):
    (working_directory / "counts.csv").write_text("n,a,b\n41,0,0\n10,0,1\n9,1,0\n40,1,1\n")
    assert "--weights" in run_cli("fit counts.csv --out out", 1).stderr
    assert "effective n of 100" in run_cli("fit counts.csv --method subset --weights n --out out").stdout
    expanded = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [41, 10, 9, 40], axis=0)
    coupling = pd.read_csv("out/edges.csv")["coupling"].item()
    assert coupling == pytest.approx(IsingSubset().fit(expanded).model_.couplings[0, 1], abs=1e-6)
    assert coupling == pytest.approx(0.7257, abs=0.03)


def test_design_columns_reach_the_fit_unchanged(working_directory):
    rng = np.random.default_rng(1)
    roles = pd.DataFrame({"wt": rng.uniform(1, 5, 120).round(2), "age": rng.integers(1, 80, 120)})
    roles = roles.assign(site=rng.choice(["north", "south", "west"], 120), home=np.arange(120) // 2)
    (working_directory / "survey.csv").write_text(csv(pd.concat([roles, SCALES], axis=1)), encoding="utf-8")
    line = "--columns phq* --cut 4 --weights wt --weight-type sampling --covariate age,site --cluster home"
    stdout = run_cli(f"fit survey.csv {line} --rings --out out").stdout
    expected = IsingBayes(random_state=0).fit(
        CLEAN, None, roles.wt, weight_type="sampling", covariates=roles[["age", "site"]], clusters=roles.home
    )
    np.testing.assert_allclose(IsingModel.load("out/model.json").couplings, expected.model_.couplings)
    np.testing.assert_allclose(pd.read_csv("out/effects.csv", index_col=0), expected.effects_)
    assert f"effective n of {expected.n_effective_:.0f}" in stdout and "60 clusters" in stdout
    assert "'4 or more'" in stdout


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "nodewise", "gamma": 0, "rule": "or"}, NodewiseLasso(0, "or")),
        ({"method": "monte-carlo", "no_exact": True}, IsingLasso(exact=False)),
        ({"method": "subset"}, IsingSubset()),
        ({"method": "pseudo"}, IsingLasso("pseudo")),
        ({"method": "gaussian"}, IsingLasso("gaussian")),
    ],
)
def test_each_method_is_the_estimator_that_it_names(options, expected, working_directory):
    assert repr(make_estimator(Options(working_directory, working_directory, seed=3, **options))) == repr(
        expected.set_params(random_state=3)
    )


def test_bayes_writes_probabilities():
    run_cli("fit clean.csv --method bayes --out out")
    expected = penising_nb.IsingBayes(random_state=0).fit(CLEAN).edges_
    np.testing.assert_allclose(pd.read_csv("out/probabilities.csv")["probability"], expected["probability"])


@pytest.mark.parametrize(
    "method", ["auto", "bayes", "subset", "nodewise", "monte-carlo", "pseudo", "gaussian"]
)
def test_each_interval_follows_its_own_estimate(method, working_directory):
    with patch("matplotlib.figure.Figure.savefig"):
        stdout = run_cli(f"fit clean.csv --method {method} --bootstrap 10 --out out").stdout
    tables = {path.stem: pd.read_csv(path) for path in working_directory.glob("out/*.csv")}
    estimates = {
        name: table.columns[table.columns.get_loc("lower") - 1]
        for name, table in tables.items()
        if "lower" in table
    }
    expected = {"bootstrap": "estimate", "centrality": "estimate"}
    if method in ("auto", "bayes"):
        expected |= {"edges": "coupling", "probabilities": "coupling", "strength_intervals": "strength"}
        assert (
            len(tables["edges"].merge(tables["probabilities"], on=["source", "target", "lower", "upper"]))
            == len(tables["edges"])
            > 0
        )
    assert estimates == expected and ("refits IsingSubset" in stdout) == (method in ("auto", "subset"))
    for name in estimates.keys() - {"centrality"}:
        assert tables[name].eval(f"lower <= {estimates[name]} <= upper").all()
    np.testing.assert_allclose(
        tables["bootstrap"].eval("(lower + upper) / 2"), tables["bootstrap"]["estimate"]
    )


@pytest.mark.parametrize("line", ["fit clean.csv", "compare trial.csv --by arm", "report clean.csv"])
def test_jobs_limits_the_workers(line):
    def report_workers(*_, **__):
        raise ValueError(f"{effective_n_jobs(None)} workers")

    with patch("penising_nb.estimator.IsingEstimator.fit", report_workers):
        assert "5 workers" in run_cli(f"{line} --jobs 5 --out out", 1).stderr


def read_command_input(line):
    "Return the variables and the design that `line` reads."
    with patch("penising_nb._cli.commands._CommandInput", side_effect=AnalysisReached) as inputs:
        assert "Reached" in run_cli(f"{line} --out out", 1).stderr
    return inputs.call_args.args[:2]


def test_each_pattern_has_its_own_cut():
    scales = pd.DataFrame(np.random.default_rng(0).integers(1, 8, (60, 3)), columns=["phq1", "phq2", "swl1"])
    scales.to_csv("scales.csv", index=False)
    X, _ = read_command_input("fit scales.csv --cut phq*=2 --cut swl*=5")
    np.testing.assert_array_equal(encode_table(X).spins > 0, scales >= [2, 2, 5])


def test_table_format_reads_baskets(working_directory):
    (working_directory / "baskets.txt").write_text("tea,cake\ncake\nmilk,tea,cake\nmilk\n")
    X, design = read_command_input("fit baskets.txt --table-format baskets --min-total 1")
    counts = dict(zip(X, (encode_table(X, design).spins > 0).sum(axis=0)))
    assert counts == {"tea": 2, "cake": 3, "milk": 2} and design.min_total == 1


def test_rows_with_a_missing_covariate_are_dropped_on_request():
    ages = pd.Series(np.random.default_rng(0).integers(18, 80, 120)).mask(np.arange(120) % 40 == 5)
    CLEAN.assign(age=ages).to_csv("ages.csv", index=False)
    line = "fit ages.csv --covariate age --method subset --out out"
    assert "--drop-missing-covariates" in run_cli(line, 1).stderr
    assert "covariate is missing: 3 of 120" in run_cli(f"{line} --drop-missing-covariates").stdout
    expected = IsingSubset().fit(CLEAN[ages.notna()], covariates=ages.dropna().to_frame("age"))
    np.testing.assert_allclose(IsingModel.load("out/model.json").couplings, expected.model_.couplings)


def test_patterns_are_not_expanded_on_windows(working_directory, monkeypatch):
    (working_directory / "phq_notes.txt").touch()
    monkeypatch.setattr("click.core.os", SimpleNamespace(name="nt", environ=os.environ))
    monkeypatch.setattr(sys, "argv", ["penising", "fit", "clean.csv", "--columns", "phq*", "--out", "out"])
    with patch("penising_nb.cli.run_fit_command", return_value=[]) as command:
        main(standalone_mode=False)
    assert command.call_args.args[0].columns == ("phq*",)


def test_figures_are_written_in_each_format_with_node_groups(working_directory):
    run_cli(
        "fit clean.csv --node-group mood=phq1,phq2 --layout groups --format svg --format PDF --width 3 --out out"
    )
    written = read_files(working_directory / "out")
    assert b"<!-- mood -->" in written["network.svg"] and b"/MediaBox [ 0 0 216 " in written["network.pdf"]
    assert b"/Type3" not in written["network.pdf"] + written["probabilities.pdf"]
    nodes = pd.read_csv("out/nodes.csv")
    assert nodes["group"].tolist() == ["mood", "mood", "other", "other"]
    between_groups = abs(IsingModel.load("out/model.json").couplings[:2, 2:]).sum(axis=1)
    np.testing.assert_allclose(nodes["bridge_strength"][:2], between_groups)


def test_stale_outputs_are_removed_and_other_files_preserved(working_directory):
    (working_directory / "out").mkdir()
    (working_directory / "out" / "bootstrap.png").write_text("mine")
    run_cli("fit clean.csv --out out")
    assert read_files(working_directory / "out")["bootstrap.png"] == b"mine"
    run_cli("fit clean.csv --out out --bootstrap 10 --format svg")
    assert b"estimate,lower,upper" in read_files(working_directory / "out")["bootstrap.csv"]
    assert "Removed" in run_cli("fit clean.csv --out out").stderr
    assert list(read_files(working_directory / "out")) == DEFAULT_FIT_FILES


@pytest.mark.parametrize("test", ["auto", "permutation"])
def test_compare_finds_a_flipped_edge(test):
    result = run_cli(f"compare trial.csv --by arm --permutations 99 --test {test} --out out")
    (edge,) = pd.read_csv("out/differences.csv").itertuples()
    assert (
        edge.coupling_a > 0.6 > -0.6 > edge.coupling_b and edge.p_adjusted == 0.01 and edge.source == "'=1+1"
    )
    assert "'arm' is missing: 1" in result.stderr and "Group a: arm = control" in result.stdout
    assert pd.read_csv("out/tests.csv")["test"].tolist() == ["structure", "strength"]


def test_compare_takes_three_groups_and_pairs(working_directory):
    waves = pd.concat([CLEAN.assign(wave=wave, id=range(120)) for wave in (10, 2, 1)])
    (working_directory / "waves.csv").write_text(csv(waves), encoding="utf-8")
    stdout = run_cli("compare waves.csv --by wave --paired --cluster id --permutations 19 --out out").stdout
    assert "Group c: wave = 10" in stdout and IsingModel.load("out/model_c.json").n_edges == 3
    assert pd.read_csv("out/tests.csv")["p_value"].min() == 1  # the waves are copies
    run_cli("compare trial.csv --by arm --permutations 19 --out out")
    assert "model_c.json" not in read_files(working_directory / "out")


def test_report_lists_the_reader_notes(working_directory):
    (working_directory / "titled.csv").write_text("\n".join(["Wave 1", *TRIAL]), encoding="utf-8")
    run_cli("report titled.csv --by arm --method nodewise --gamma 0.5 --resamples 10 --seed 7 --out out")
    page = read_files(working_directory / "out")["report.html"].decode()
    for words in ("left out as titles", "γ = 0.5", "the seed 7", "arm = treated", "is missing: 1"):
        assert words in page


def test_a_study_resumes(working_directory):
    lines = ["d = 5", "n = 400", "replicates = 2", "graphs.chain = {kind = 'chain', coupling = 0.6}"]
    lines += [f"estimators.{kind} = {{kind = '{kind}'}}" for kind in ("IsingSubset", "IsingBayes")]
    (working_directory / "design.toml").write_text("\n".join(lines))
    run_cli("study design.toml --jobs 1 --out out")
    first = read_files(working_directory / "out")["results.csv"]
    run_cli("study design.toml --out out")
    assert (
        read_files(working_directory / "out")["results.csv"] == first
    )  # even the times, so nothing was fitted again
    assert pd.read_csv("out/results.csv")["power"].tolist() == [1] * 4


@pytest.mark.parametrize(
    ("exception", "message"), [(KeyboardInterrupt, "Aborted"), (MemoryError, "MemoryError")]
)
def test_late_failure_preserves_existing_results(exception, message, working_directory):
    run_cli("fit clean.csv --out out")
    before = read_files(working_directory / "out")
    with patch("penising_nb._cli.commands.plot_network", side_effect=exception):
        result = run_cli("fit trial.csv --out out", 1)
    assert message in result.stderr and not result.stdout and read_files(working_directory / "out") == before


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit trial.csv --out trial.csv", 2, "is a file"),
        ("fit trial.csv --out trial.csv/under", 1, "Cannot write"),
        ("fit trial.csv --out taken", 1, "it is a directory"),
        ("fit edges.csv --out .", 1, "would replace the input"),
        ("fit nowhere.csv --out new", 2, "does not exist"),
        ("fit trial.csv --no-exact --out new", 2, "only to --method monte-carlo"),
        ("fit trial.csv --weights arm --out new", 1, "--weights"),
        ("fit trial.csv --columns arm --out new", 1, "two columns"),
        ("fit clean.csv --weights phq* --out new", 1, "--weights takes one column"),
        ("fit clean.csv --node-group phq1 --out new", 1, "NAME=COLUMNS"),
        ("fit clean.csv --node-group a=phq* --node-group b=phq1 --out new", 1, "'phq1' is in two"),
        ("fit people.csv --weights people --out new", 1, "--weight-type"),
        ("fit clean.csv --cut 1 --cut phq1=2 --out new", 1, "one COLUMNS=X for each pattern"),
        ("fit clean.csv --drop-missing-covariates --out new", 2, "only to --covariate"),
        ("fit clean.csv --min-total 3 --out new", 1, "--min-total 3 declares"),
        ("fit clean.csv --jobs 0 --out new", 2, "--jobs"),
        ("compare trial.csv --by leg --out new", 1, "The columns are 'arm'"),
        ("compare people.csv --by people --out new", 1, "from 2 to 26 groups"),
        ("report trial.csv --paired --out new", 2, "only to --by"),
        ("study trial.csv --out new", 1, "not a TOML file"),
    ],
)
def test_invalid_input_fails_before_any_fit(line, status, message, working_directory):
    (working_directory / "taken" / "network.png").mkdir(parents=True)
    (working_directory / "edges.csv").write_text(csv(), encoding="utf-8")
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.integers(2, size=(200, 30))).add_prefix("q")
    people.assign(people=rng.integers(1000, 9000, 200)).to_csv("people.csv", index=False)
    with patch("penising_nb.estimator.IsingEstimator.fit", side_effect=AssertionError):
        assert message in run_cli(line, status).stderr
    assert not (working_directory / "new").exists()


def run_in_subprocess(*arguments):
    "Return the words of standard output with the names of the loaded modules, and standard error."
    code = "import sys, penising_nb.cli as c; c.main(standalone_mode=False); print(*sys.modules)"
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "latin-1"}
    command = [sys.executable, "-c", code, *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, check=True, encoding="latin-1")
    return set(process.stdout.split()), process.stderr


def test_help_loads_no_numerical_library():
    assert not run_in_subprocess("report", "--help")[0] & {
        "numpy",
        "scipy",
        "numba",
        "pandas",
        "sklearn",
        "matplotlib",
    }
    assert run_cli("--version").stdout.startswith("penising, version ")


def test_unencodable_name_is_escaped(working_directory):
    (working_directory / "names.csv").write_text(
        "a,b,睡眠\n" + "".join(f"{row},はい\n" for row in AGREE), encoding="utf-8"
    )
    words, stderr = run_in_subprocess("fit", "names.csv", "--out", "out")
    assert "numba" in words and not words & {"jinja2", "dask"}
    assert r"'\u7761\u7720'" in stderr and ".py" not in stderr
