"""Networks within subjects and with lags, against planted models and an enumerated likelihood."""

import json
import pickle
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from penising_nb import (
    IsingBayes,
    IsingLagged,
    IsingLasso,
    IsingModel,
    IsingSubset,
    LaggedModel,
    NodewiseLasso,
    OrdinalModel,
    bin_events,
    bootstrap,
    compare,
    graphs,
    lasso_path,
    report,
    stability,
)
from penising_nb.cli import main
from penising_nb.estimator import DataWarning

LAG_COUPLINGS = np.array([[0.25, 0, 0, 0.3], [0, 0, 0, 0], [0, -0.35, 0.25, 0], [0, 0, 0, 0]])
BINARY = LaggedModel(graphs.chain(4, 0.3), LAG_COUPLINGS)
THRESHOLDS = [[0, 0.5, 0.6, 0], [0, 0.2], [0, 0.5, -0.2], [0, 0.6, 0.8, 0.6, 0]]
ORDINAL = LaggedModel(OrdinalModel(1.5 * BINARY.couplings, THRESHOLDS), 1.5 * LAG_COUPLINGS)
ESTIMATORS = [IsingSubset, NodewiseLasso, IsingLasso, IsingBayes]


def simulate_diary(truth, subject_count, step_count, seed=0):
    "Return the variables and the keywords of `fit`, with a fifth of the rows absent and the others shuffled."
    rng = np.random.default_rng(seed)
    fields = rng.normal(0, 0.4, (subject_count, 1)) + rng.normal(0, 0.2, (subject_count, 4))
    table = truth.simulate(step_count, subject_count, rng, subject_fields=fields, burn_in=20, sweeps=10)
    table = table.sample(frac=0.8, random_state=seed).reset_index()
    return table[truth.names], {"subjects": table["subject"], "time": table["time"]}


def remove_lags(truth):
    return LaggedModel(truth.same_time, np.zeros((4, 4)))


def assert_recovered(estimated, true, tolerance):
    np.testing.assert_array_equal(estimated != 0, true != 0)
    np.testing.assert_allclose(estimated, true, atol=tolerance)


@pytest.mark.parametrize("shape", [(1200, 12), (4, 3000), (1, 12_000)])
@pytest.mark.parametrize("truth", [BINARY, ORDINAL], ids=["binary", "ordinal"])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_lagged_fit_recovers_the_planted_model(truth, shape, missing_fraction):
    X, keywords = simulate_diary(truth, *shape)
    X = X.mask(np.random.default_rng(1).random(X.shape) < missing_fraction)
    model = IsingLagged().fit(X, **keywords).model_
    assert_recovered(model.couplings, truth.couplings, 0.1)
    assert_recovered(model.lag_couplings, truth.lag_couplings, 0.1)


@pytest.mark.parametrize("truth", [BINARY, ORDINAL], ids=["binary", "ordinal"])
def test_subjects_remove_the_edges_that_clusters_leave(truth):
    X, keywords = simulate_diary(remove_lags(truth), 3000, 3)
    assert_recovered(
        IsingSubset().fit(X, subjects=keywords["subjects"]).model_.couplings, truth.couplings, 0.1
    )
    assert IsingSubset().fit(X, clusters=keywords["subjects"]).model_.n_edges == 6


@pytest.mark.parametrize("has_same_time_edges, tolerance", [(False, 1e-3), (True, 0.01)])
def test_fit_without_selection_agrees_with_the_enumerated_likelihood(has_same_time_edges, tolerance):
    spins = BINARY.simulate(5000, random_state=0).to_numpy()
    states, upper = np.array(list(product([-1, 1], repeat=4))), np.triu_indices(4, 1)
    products, indices = states[:, upper[0]] * states[:, upper[1]], (spins > 0) @ [8, 4, 2, 1]

    def compute_log_likelihood(theta):
        fields = theta[6:10] + states @ theta[10:].reshape(4, 4)
        energies = has_same_time_edges * products @ theta[:6] + fields @ states.T
        return special.log_softmax(energies, axis=1)[indices[:-1], indices[1:]].mean()

    expected = optimize.minimize(lambda theta: -compute_log_likelihood(theta), np.zeros(26)).x
    forbidden = None if has_same_time_edges else [(r, s, 0) for r, s in zip(*upper)]
    model = IsingLagged(required_edges="all", forbidden_edges=forbidden).fit(spins).model_
    theta = np.concatenate([model.couplings[upper], model.same_time.fields, model.lag_couplings.ravel()])
    np.testing.assert_allclose(theta, expected, atol=tolerance)
    if not has_same_time_edges:
        assert model.score(spins) == pytest.approx(compute_log_likelihood(theta))


def test_row_order_empty_rows_and_threads_change_nothing():
    X, keywords = simulate_diary(BINARY, 60, 40)
    expected = IsingLagged(n_jobs=1).fit(X, **keywords)
    padded = X.set_axis(pd.MultiIndex.from_arrays(list(keywords.values()))).reindex(
        pd.MultiIndex.from_product([range(60), range(40)])
    )
    fitted = IsingLagged(n_jobs=2).fit(padded.to_numpy(), subjects=np.arange(60).repeat(40))
    assert fitted.model_ == expected.model_ and fitted.n_transitions_ == expected.n_transitions_
    is_observed = padded.notna().all(axis=1).to_numpy().reshape(60, 40)
    assert fitted.n_transitions_ == (is_observed[:, 1:] & is_observed[:, :-1]).sum()


def test_second_lag_does_not_cross_a_night():
    truth = LaggedModel(graphs.chain(4, 0), [np.zeros((4, 4)), LAG_COUPLINGS])
    X = truth.simulate(6000, random_state=0)
    fitted = IsingLagged(lags=2).fit(X, time=(np.arange(6000) // 10, np.arange(6000)))
    assert fitted.n_transitions_ == 600 * 8
    assert_recovered(fitted.model_.lag_couplings, truth.lag_couplings, 0.06)


@pytest.mark.parametrize("subject_count", [1, 100])
@pytest.mark.parametrize("is_ordinal", [False, True])
def test_covariates_and_thresholds_are_recovered(subject_count, is_ordinal):
    effects = pd.DataFrame({"dose": [0.1, 0, 0, -0.1]})
    same_time = IsingModel(BINARY.couplings, [-0.5, 0.2, 0, 0.5], effects=effects)
    if is_ordinal:
        same_time = OrdinalModel(BINARY.couplings, THRESHOLDS, effects=effects)
    truth = LaggedModel(same_time, LAG_COUPLINGS)
    dose = pd.DataFrame({"dose": np.random.default_rng(0).normal(3, 3, 20_000)})
    X = truth.simulate(20_000 // subject_count, subject_count, 0, covariates=dose, sweeps=10).reset_index(
        drop=True
    )
    X.loc[7], dose.loc[7] = np.nan, np.nan  # a missed prompt has no covariate
    keywords = {"subjects": np.arange(20_000) * subject_count // 20_000, "covariates": dose}
    model = IsingLagged().fit(X, **keywords).model_
    np.testing.assert_allclose(model.effects, truth.effects, atol=0.015)
    if is_ordinal:
        np.testing.assert_allclose(
            *(np.concatenate(each.same_time.thresholds) for each in (model, truth)), atol=0.15
        )
    else:
        np.testing.assert_allclose(model.same_time.fields, same_time.fields, atol=0.05)
    assert 0 < model.score(X, **keywords) - truth.score(X, **keywords) < 0.005


def test_refractory_period_is_found_with_and_without_subjects():
    table = (np.random.default_rng(0).random((30_000, 3)) < 0.05).astype(int)
    table[1:, 0] &= 1 - table[:-1, 0]
    for subjects in (None, np.arange(30_000) // 500):
        edges = IsingLagged().fit(table, subjects=subjects).edges_
        assert (
            edges[["source", "target", "lag"]].to_numpy().tolist() == [["x0", "x0", 1]]
            and edges.coupling[0] < -0.5
        )


def test_short_series_missing_times_and_constant_columns_warn():
    X, keywords = simulate_diary(LaggedModel(graphs.chain(4, 0), 0.8 * np.eye(4)), 1000, 10)
    with pytest.warns(DataWarning, match="short for how slowly"):
        IsingLagged().fit(X, **keywords)
    X, keywords = simulate_diary(BINARY, 50, 50)
    with pytest.warns(DataWarning, match="`time` is missing: 3"):
        IsingLagged().fit(X, subjects=keywords["subjects"], time=keywords["time"].mask(X.index < 3))
    with pytest.raises(ValueError, match="fewer than 2 of the 0 rows"):
        IsingLagged().fit(X, time=np.full(len(X), np.nan))
    with pytest.warns(DataWarning, match="'trait' do not vary within any subject"):
        edges = IsingLagged().fit(X.assign(trait=2 * (keywords["subjects"] % 2) - 1), **keywords).edges_
    with pytest.warns(DataWarning, match="'trait' do not vary within any subject"):
        IsingSubset().fit(X.assign(trait=2 * (keywords["subjects"] % 2) - 1), subjects=keywords["subjects"])
    assert "trait" not in {*edges.source, *edges.target}


@pytest.mark.parametrize("truth", [BINARY, ORDINAL], ids=["binary", "ordinal"])
def test_model_survives_a_file_and_a_pickle(truth, tmp_path):
    X, keywords = simulate_diary(truth, 40, 40)
    model, path = IsingLagged().fit(X, **keywords).model_, tmp_path / "model.json"
    model.save(path)
    assert LaggedModel.load(path) == pickle.loads(pickle.dumps(model)) == model != truth
    with pytest.raises(ValueError, match=r"LaggedModel\.load"):
        type(model.same_time).load(path)
    document = json.loads(path.read_text())
    assert document["version"] == 3
    for entries in [{"lags": 10**12}, {"lag_edges": [[2, 0, 0, 1.0]]}, {"lag_edges": [[1, -1, 0, 1.0]]}]:
        path.write_text(json.dumps(document | entries))
        with pytest.raises(ValueError, match="Cannot load"):
            LaggedModel.load(path)


@pytest.mark.parametrize(
    "estimator_class, is_ordinal",
    [(NodewiseLasso, False), *product([IsingLasso, IsingBayes], [False, True])],
)
def test_estimators_recover_couplings_and_effects_within_subjects(estimator_class, is_ordinal):
    rng, subjects = np.random.default_rng(0), np.arange(6000) // 3
    covariates = pd.DataFrame({"trait": rng.normal(size=2000)[subjects], "dose": rng.normal(size=6000)})
    effects = pd.DataFrame({"trait": [0.6] * 4, "dose": [0.4, 0, 0, 0.4]})
    truth = IsingModel(BINARY.couplings, effects=effects)
    if is_ordinal:
        truth = OrdinalModel(ORDINAL.couplings, THRESHOLDS, effects=effects)
    X = pd.DataFrame(truth.sample(6000, rng, covariates=covariates)).mask(rng.random((6000, 4)) < 0.05)
    estimator = estimator_class(variable_type="ordinal") if is_ordinal else estimator_class()
    fitted = pickle.loads(pickle.dumps(estimator.fit(X, subjects=subjects, covariates=covariates.dose)))
    assert_recovered(fitted.model_.couplings, truth.couplings, 0.12)
    np.testing.assert_allclose(fitted.effects_.dose, effects.dose, atol=0.08)
    assert fitted.converged_ and fitted.n_effective_ == pytest.approx(4000, abs=1)


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_constraints_and_constant_columns_within_subjects(estimator_class):
    X, keywords = simulate_diary(remove_lags(BINARY), 200, 8)
    subjects = keywords["subjects"]
    X.insert(0, "trait", subjects % 2)
    estimator = estimator_class(required_edges=[("x0", "x3")], forbidden_edges=[("x0", "x1")])
    with pytest.warns(DataWarning, match="'trait' do not vary within") as caught:
        couplings = estimator.fit(X, subjects=subjects).model_.couplings
    assert caught[0].filename == __file__
    assert couplings[1, 4] and couplings[2, 3] and not couplings[1, 2] and not couplings[0].any()
    if estimator_class is IsingBayes:
        np.testing.assert_array_equal(
            estimator.probabilities_.loc["x0", ["trait", "x1", "x3"]], [np.nan, 0, 1]
        )
        assert estimator.strengths_.strength.isna().tolist() == [True] + [False] * 4
    for table in (X[["trait", "x0"]], X[["trait"]].assign(other=subjects % 3 == 0)):
        with pytest.warns(DataWarning, match="do not vary within"):
            assert estimator_class().fit(table, subjects=subjects).model_.n_edges == 0


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_repeated_rows_add_no_edge_within_subjects(estimator_class):
    X = graphs.chain(8, 0.0).sample(400, 0).repeat(6, axis=0)
    assert estimator_class().fit(X, subjects=np.arange(2400) // 24).model_.n_edges <= 1


def test_lasso_path_within_subjects_agrees_with_stacked_logistic_regression():
    X, alpha = graphs.chain(4, 0.3).sample(1200, 0), 0.05
    path = lasso_path(X, alphas=[alpha], subjects=np.arange(1200) // 2)
    differences, (sources, targets) = (X[::2] - X[1::2]).astype(float), np.triu_indices(4, 1)
    blocks = [
        differences[:, [r]]
        * (differences[:, targets] * (sources == r) + differences[:, sources] * (targets == r))
        for r in range(4)
    ]
    signs = np.resize([1, -1], 2400)  # two classes, from the symmetry of the logistic loss
    reference = LogisticRegression(
        alpha=2 * 600 * alpha, l1_ratio=1, solver="saga", fit_intercept=False, tol=1e-7
    )
    expected = reference.fit(np.vstack(blocks) * signs[:, None], signs).coef_[0]
    assert 0 < np.count_nonzero(expected) < 6
    assert_recovered(path[0].couplings[sources, targets], expected, 2e-3)


def test_credible_interval_within_subjects_agrees_with_the_odds_ratio_of_discordant_pairs():
    X = graphs.chain(2, 0.3).sample(4000, 0)
    edge = IsingBayes(sweeps=2000).fit(X, subjects=np.arange(4000) // 2).edges_.iloc[0]
    products = (X[::2] - X[1::2]).prod(axis=1)
    counts = np.array([(products > 0).sum(), (products < 0).sum()])
    estimate, standard_error = np.log(counts[0] / counts[1]) / 4, np.sqrt((1 / counts).sum()) / 4
    expected = estimate + 1.96 * standard_error * np.array([-1, 1])
    np.testing.assert_allclose([edge.lower, edge.upper], expected, atol=standard_error / 4)


@pytest.mark.parametrize("method", ["nodewise", "monte-carlo", "bayes"])
def test_fit_command_takes_subject_with_each_method(method, tmp_path):
    X, keywords = simulate_diary(remove_lags(BINARY), 200, 8)
    X.assign(id=keywords["subjects"]).to_csv(tmp_path / "diary.csv", index=False)
    arguments = [
        "fit",
        str(tmp_path / "diary.csv"),
        "--out",
        str(tmp_path),
        "--subject",
        "id",
        "--method",
        method,
    ]
    result = CliRunner().invoke(main, [*arguments, "--bootstrap", "2"])
    assert "within 200 subjects" in result.output, result.output
    edges = pd.read_csv(tmp_path / "bootstrap.csv").query("frequency == 1 and coupling > 0.15")
    assert sorted(edges.source + edges.target) == ["x0x1", "x1x2", "x2x3"]


def test_analyses_take_subjects(tmp_path):
    X, keywords = simulate_diary(remove_lags(BINARY), 200, 8)
    subjects = keywords["subjects"]
    edges = bootstrap(X, n_resamples=10, level=0.99, subjects=subjects).edges
    true = BINARY.couplings[edges.source.str[1].astype(int), edges.target.str[1].astype(int)]
    assert len(edges) == 6 and ((edges.lower < true) & (true < edges.upper)).all()
    assert stability(X, n_resamples=200, subjects=subjects).model.n_edges == 3
    for method in ("auto", "permutation"):
        result = compare(X, groups=subjects % 2, subjects=subjects, method=method, n_permutations=39)
        assert (
            result.tests.p_value.min() > 0.05 and max(model.n_edges for model in result.models.values()) <= 3
        )


@pytest.mark.parametrize(
    "fit, message",
    [
        (lambda X, labels: IsingBayes().fit(np.tile(X, 54), subjects=labels), "at most 215.*IsingSubset"),
        (lambda X, labels: IsingLasso("gaussian").fit(X, subjects=labels), 'Use `loss="pseudo"`'),
        (lambda X, labels: IsingLasso(exact=False).fit(X, subjects=labels), "omit `exact`"),
        (lambda X, labels: IsingLasso(n_draws=1000).fit(X, subjects=labels), "omit `n_draws`"),
        (lambda X, labels: IsingLasso(fit_fields=False).fit(X, subjects=labels), "own fields"),
        (
            lambda X, labels: IsingSubset().fit(X, subjects=labels, clusters=labels),
            "combined with `clusters`",
        ),
        (lambda X, labels: IsingSubset().fit(X, subjects=np.arange(300)), "has one row"),
        (lambda X, labels: IsingSubset().fit(X, subjects=labels, covariates=labels), "do not vary within"),
        (lambda X, labels: IsingLagged().fit(X, subjects=labels), "No subject has two usable"),
        (lambda X, labels: IsingLagged().fit(X, time=labels), "0 occurs twice.*pass `subjects`"),
        (lambda X, labels: IsingLagged().fit(X, time=2 * np.arange(300)), "must differ by 1"),
        (lambda X, labels: IsingLagged().fit(X, labels), "by name"),
        (lambda X, labels: IsingLagged(lags=0).fit(X), "at least 1"),
        (lambda X, labels: IsingLagged(lags=10**6).fit(X), "at most 5,000"),
        (lambda X, labels: report(X, "unused.html", lags=1, by=labels % 2), "does not take `by`"),
        (lambda X, labels: bin_events([0, 1e9], ["a", "b"], 1e-3), "2\\*\\*31 cells"),
        (lambda X, labels: bin_events([0, np.nan], ["a", "b"], 1), "finite"),
    ],
)
def test_unsupported_input_is_refused(fit, message):
    with pytest.raises(ValueError, match=message):
        fit(graphs.chain(4, 0.3).sample(300, 0), np.arange(300) // 3)


@pytest.mark.parametrize("command", ["fit", "report"])
@pytest.mark.parametrize("truth", [BINARY, ORDINAL], ids=["binary", "ordinal"])
def test_commands_take_subject_time_and_lags(command, truth, tmp_path):
    X, keywords = simulate_diary(truth, 100, 40)
    day, beep = divmod(keywords["time"], 10)
    X.assign(beep=beep, day=day, id=keywords["subjects"]).to_csv(tmp_path / "diary.csv", index=False)
    arguments = [
        command,
        str(tmp_path / "diary.csv"),
        "--out",
        str(tmp_path),
        "--subject",
        "id",
        "--time",
        "day,beep",
    ]
    with warnings.catch_warnings(action="always"):
        result = CliRunner().invoke(main, arguments + ["--lags", "1"] + ["--ordinal"] * (truth is ORDINAL))
    expected = IsingLagged().fit(X, subjects=keywords["subjects"], time=(day, beep))
    assert f"Usable transitions: {expected.n_transitions_:,}" in result.output, result.output
    edges = pd.read_csv(tmp_path / ("edges.csv" if command == "fit" else "report_edges.csv"))
    pd.testing.assert_frame_equal(edges, expected.edges_)


def test_lagged_estimator_is_not_resampled():
    with pytest.raises(TypeError, match="`edges_` has confidence intervals"):
        bootstrap(graphs.chain(4, 0.3).sample(300, 0), IsingLagged())
