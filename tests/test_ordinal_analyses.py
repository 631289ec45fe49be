"""Ordinal tables in the reader, the commands, the analyses and the study runner."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner

from penising_nb import (
    IsingSubset,
    OrdinalModel,
    bootstrap,
    check_fit,
    compare,
    graphs,
    read_table,
    report,
    stability,
    theory,
)
from penising_nb.cli import main
from penising_nb.study import run_study

LABELS = ["Never", "Rarely", "Sometimes", "Often"]
COUPLINGS = graphs.chain(5, 0.9).couplings
THRESHOLDS = [[0, 0.8, 0.5, -0.4]] * 4 + [[0, -0.5]]
TRUTH = OrdinalModel(COUPLINGS, THRESHOLDS, list("abcde"))
ESTIMATOR = IsingSubset(variable_type="ordinal", refit="pseudo")


def draw_table(n, seed, model=TRUTH):
    return pd.DataFrame(model.sample(n, seed), columns=model.names)


def mask_cells(table, fraction, seed):
    return table.mask(np.random.default_rng([1, seed]).random(table.shape) < fraction)


def run_command(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--jobs", "1"])


def test_intervals_are_centred_on_the_true_couplings():
    table = mask_cells(draw_table(6000, 0), 0.1, 0)
    edges = bootstrap(table, ESTIMATOR, 4, n_jobs=1).edges
    true_couplings = pd.DataFrame(COUPLINGS, TRUTH.names, TRUTH.names).stack()
    errors = edges["estimate"] - true_couplings[zip(edges["source"], edges["target"])].to_numpy()
    assert len(edges) == 10 and (errors.abs() < 3.5 * edges["standard_error"]).all()
    assert edges["standard_error"].max() < 0.07


def test_standard_error_of_one_pair_matches_the_fisher_information():
    pair = OrdinalModel([[0, 0.8], [0.8, 0]], [[0, 1, 0.5], [0, 0, 1, -1]])
    states = np.indices((3, 4)).reshape(2, -1).T
    products = (states[:, 0] - 1) * (states[:, 1] / 1.5 - 1)
    statistics = np.column_stack([products, np.eye(3)[states[:, 0], 1:], np.eye(4)[states[:, 1], 1:]])
    information = np.cov(statistics.T, aweights=np.exp(pair.log_prob(states)), bias=True)
    expected = np.sqrt(np.linalg.inv(information)[0, 0] / 20_000)
    edges = bootstrap(pair.sample(20_000, 0), ESTIMATOR, 2, n_jobs=1).edges
    assert edges["standard_error"].item() == pytest.approx(expected, rel=0.07)


def test_compare_ignores_thresholds_and_detects_a_changed_coupling():
    thresholds = [[0, -0.8, -0.5, 0.6]] * 4 + [[0, 0.8]]
    changed = COUPLINGS.copy()
    changed[1, 2] = changed[2, 1] = 0
    first = draw_table(3000, 0)
    same, different = (
        compare(first, draw_table(3000, 1, OrdinalModel(couplings, thresholds, TRUTH.names)), ESTIMATOR)
        for couplings in (COUPLINGS, changed)
    )
    assert (same.tests["p_value"] > 0.05).all()
    assert different.edges.query("p_adjusted < 0.05")[["source", "target"]].to_numpy().tolist() == [
        ["b", "c"]
    ]


def test_compare_merges_the_levels_and_the_column_orders_of_two_tables():
    first, second = draw_table(300, 0), draw_table(300, 1).clip(upper=2).iloc[:, ::-1]
    result = compare(first, second, ESTIMATOR, 19, method="permutation", n_jobs=1)
    assert result.model_b.levels == [(0, 1, 2, 3)] * 4 + [(0, 1)]
    assert np.isfinite(result.model_b.log_prob(first)).all()
    with pytest.raises(ValueError, match="different ordered categories"):
        compare(first.astype(pd.CategoricalDtype(range(4), ordered=True)), second)


def test_compare_takes_ordered_categoricals_with_a_design():
    table = mask_cells(draw_table(600, 0), 0.05, 0).astype(pd.CategoricalDtype(range(4), ordered=True))
    rng = np.random.default_rng(2)
    design = {"sample_weight": rng.lognormal(0, 0.3, 600), "covariates": rng.normal(size=(600, 1))}
    result = compare(
        table,
        None,
        IsingSubset(refit="pseudo"),
        groups=np.arange(600) % 3,
        clusters=np.arange(600) // 6,
        **design,
    )
    assert all(isinstance(model, OrdinalModel) for model in result.models.values())
    assert (result.tests["p_value"] > 0.01).all()


def test_stability_of_a_strong_chain():
    assert stability(draw_table(3000, 0), ESTIMATOR, 200, n_jobs=1).cs["strength"] >= 0.5


def test_check_fit_errors_are_calibrated_and_reveal_a_wrong_model():
    truth = graphs.random_graph(14, 16, (0.6, 1.2), field=0.5, n_levels=5, random_state=0)
    checks = [
        check_fit(truth, mask_cells(draw_table(500, seed, truth), 0.1, seed), random_state=seed)
        for seed in range(8)
    ]
    for name in ("means", "correlations"):
        table = pd.concat([getattr(check, name) for check in checks])
        assert ((table["data"] - table["model"]) / table["error"]).std() == pytest.approx(1, abs=0.15)

    table = draw_table(2000, 0)
    check = check_fit(OrdinalModel(COUPLINGS / 3, [[0, 0, 0, 0]] * 4 + [[0, 0]], TRUTH.names), table)
    assert (check.summary()["typical gap"] > 3 * check.summary()["by chance"]).all()
    assert np.allclose(check.means.query("variable == 'a'")["data"], np.bincount(table["a"]) / 2000)
    assert np.allclose(check.correlations["data"], table.corr().to_numpy()[np.triu_indices(5, 1)])
    assert np.allclose(check.row_sums["data"], np.bincount(table.sum(axis=1), minlength=14) / 2000)


def test_check_fit_imputes_a_column_whose_missingness_depends_on_another():
    table = draw_table(4000, 0)
    summary = check_fit(TRUTH, table.assign(b=table["b"].where(table["a"] >= 2))).summary()
    assert (summary["typical gap"] < 2 * summary["by chance"]).all()


def test_check_fit_takes_an_ordinal_model_of_two_levels():
    model = OrdinalModel(COUPLINGS, [[0, 0.4]] * 5)
    summary = check_fit(model, model.sample(2000, 0)).summary()
    assert (summary["typical gap"] < 2.5 * summary["by chance"]).all()


def test_value_labels_become_ordered_levels(tmp_path):
    table = draw_table(200, 0).astype(float) + 1
    table.loc[0, "a"] = 9
    labels = dict(enumerate([*LABELS, "Always"], 1)) | {9: "Refused"}
    pyreadstat.write_sav(table, tmp_path / "survey.sav", variable_value_labels=dict.fromkeys("abcd", labels))
    with pytest.raises(ValueError, match=r"'Refused'.*missing=\[9\]"):
        read_table(tmp_path / "survey.sav", ordinal=True)
    result = read_table(tmp_path / "survey.sav", ordinal=True, missing=9)
    assert result["a"].cat.categories.tolist() == [*LABELS, "Always"]
    assert result["a"].cat.codes.tolist() == [-1, *(table["a"][1:] - 1)]
    assert IsingSubset(refit="pseudo").fit(result).model_.level_counts.tolist() == [5, 5, 5, 5, 2]


def test_fit_command_gives_one_network_for_numbers_and_for_words(tmp_path):
    table = draw_table(800, 0)
    table.to_csv(tmp_path / "numbers.csv", index=False)
    table.assign(**{name: np.take(LABELS, table[name]) for name in "abcd"}).to_csv(
        tmp_path / "words.csv", index=False
    )
    for name, options in [("numbers", ["--ordinal"]), ("words", ["--levels", ",".join(LABELS)])]:
        result = run_command("fit", tmp_path / f"{name}.csv", *options, "--rings", "--out", tmp_path / name)
        assert result.exit_code == 0, result.output
    numbers, words = (OrdinalModel.load(tmp_path / name / "model.json") for name in ("numbers", "words"))
    assert np.array_equal(numbers.couplings, words.couplings) and words.levels[0] == tuple(LABELS)
    assert np.array_equal(words.couplings != 0, COUPLINGS != 0)
    assert json.loads((tmp_path / "words/model.json").read_text())["version"] == 3
    assert np.allclose(
        pd.read_csv(tmp_path / "words/thresholds.csv")["threshold"], np.concatenate(words.thresholds)
    )
    log_probabilities = words.log_prob([[0, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [1, 0, 0, 0, 0]])
    assert pd.read_csv(tmp_path / "words/weights.csv").loc[0, "b"] == pytest.approx(
        log_probabilities @ [1, 1, -1, -1]
    )


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ([], 1, "--ordinal"),
        (["--ordinal"], 10, "'a' holds 10, far off the scale"),
        (["--ordinal"], 10, "--missing 10"),
        (["--ordinal", "--min-total", "2"], 1, "requires binary variables"),
        (["--ordinal", "--method", "nodewise"], 1, "takes only two-valued columns"),
    ],
)
def test_fit_command_explains_an_invalid_scale(tmp_path, options, value, message):
    table = draw_table(100, 0)
    table.loc[0, "a"] = value
    table.to_csv(tmp_path / "table.csv", index=False)
    result = run_command("fit", tmp_path / "table.csv", *options, "--out", tmp_path / "results")
    assert result.exit_code == 1 and message in result.output


def test_report_describes_an_ordinal_model(tmp_path):
    table = draw_table(400, 0).assign(site=["north", "south"] * 200)
    result = report(
        table,
        tmp_path / "page.html",
        by="site",
        variable_type="ordinal",
        n_jobs=1,
        n_resamples=10,
        progress=False,
    )
    page = result.path.read_text(encoding="utf-8")
    assert "An ordinal Markov random field" in page and "4 levels from 0 to 3" in page
    assert "+1 means" not in page and "+1 levels" not in page and "omits" not in page
    assert OrdinalModel.load(tmp_path / "page_model.json") == result.model
    assert (
        "r_squared" in pd.read_csv(tmp_path / "page_nodes.csv")
        and (tmp_path / "page_thresholds.csv").exists()
    )


def test_study_recovers_an_ordinal_graph_and_stores_each_level_count_separately(tmp_path):
    estimators = {"subset": IsingSubset(refit="pseudo")}
    errors = []
    for level_count in (5, 3):
        graph = partial(graphs.chain, 6, 1.0, n_levels=level_count)
        results = run_study({"chain": graph}, 6, 3000, estimators, 2, tmp_path / "study.sqlite", n_jobs=1)
        assert (results["power"] == 1).all() and results["max_error"].max() < 0.3
        errors.append(results["max_error"].tolist())
    assert errors[0] != errors[1]


def test_effect_intervals_are_centred_on_the_true_effects():
    effects = np.array([[0.6], [0], [-0.4], [0], [0.3]])
    covariates = np.random.default_rng(1).normal(2, 1.5, (5000, 1))
    rows = OrdinalModel(COUPLINGS, THRESHOLDS, effects=effects).sample(5000, 0, covariates=covariates)
    table = bootstrap(rows, ESTIMATOR, 2, n_jobs=1, covariates=covariates).effects
    assert ((table["estimate"] - effects.ravel()).abs() < 3.5 * table["standard_error"]).all()
    assert table["standard_error"].max() < 0.05


@pytest.mark.parametrize("function", [theory.spectral_gap, theory.cone_factor])
def test_theory_refuses_an_ordinal_model(function):
    with pytest.raises(ValueError, match="only for an IsingModel"):
        function(TRUTH)
