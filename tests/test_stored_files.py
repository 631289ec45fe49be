"""Files stored by releases 0.1.0 and 0.2.0 still load. fixtures/make_stored_files.py wrote most of them."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from penising_nb import IsingModel
from penising_nb._data.covariates import CovariateCoding
from penising_nb.study import read_design, read_store, run_study

FIXTURES = Path(__file__).parent / "fixtures"
PARAMETERS = [[0, 0.4, 0], [0.4, 0, -2.1], [0, -2.1, 0]], [0.1, -0.2, 0.3]
LABELS = {"names": ["drink", "smokes", "coughs"], "levels": [("coffee", "tea"), ("no", "yes"), (0, 1)]}
EXPECTED_MODELS = {
    "plain": IsingModel(*PARAMETERS),
    "levels": IsingModel(*PARAMETERS, **LABELS),
    "bounded": IsingModel(*PARAMETERS, **LABELS, bounded=[(1, 2)]),
    "covariates": IsingModel(
        *PARAMETERS,
        **LABELS,
        bounded=[(1, 2)],
        effects=[[0.01, 0.5], [0, -0.25], [-0.02, 0]],
        covariate_coding=CovariateCoding(("age", "site"), (None, ("east", "west"))),
    ),
}
EXPECTED_FITS = json.loads((FIXTURES / "estimators-0.2.0.json").read_text())
LASSO_NAMES = ["lasso", "lasso_covariates"]


def load_pickle(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def test_model_file_version_1_loads():
    model = IsingModel.load(FIXTURES / "model_version_1.json")
    assert model.names == ["worry", "$x_1$", "żółć", "=1+1"]
    assert model.levels == [("n", "y"), (0, 1), ("coffee", "tea"), (None, True)]
    assert model.fields.tolist() == [0.1, 0, -2, 1e-17] and model.edges().coupling.tolist() == [0.5, -1 / 3]


def test_model_file_version_2_loads():
    assert IsingModel.load(FIXTURES / "model_version_2.json") == EXPECTED_MODELS["covariates"]


@pytest.mark.parametrize("version", [1, 2])
def test_model_file_round_trips_unchanged(version, tmp_path):
    path = FIXTURES / f"model_version_{version}.json"
    IsingModel.load(path).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == path.read_text()


@pytest.mark.parametrize(("release", "model_count"), [("0.1.0", 2), ("0.2.0", 4)])
def test_pickled_models_load(release, model_count):
    stored = load_pickle(f"models-{release}")
    assert len(stored["models"]) == model_count
    for name, model in stored["models"].items():
        expected = EXPECTED_MODELS[name]
        covariates = {"age": 40, "site": "west"} if name == "covariates" else None
        assert model == expected and model.edges().equals(expected.edges())
        np.testing.assert_array_equal(*(m.sample(9, 0, covariates=covariates) for m in (model, expected)))
    assert stored["log_partition"] == pytest.approx(EXPECTED_MODELS["plain"].log_partition())
    assert stored["log_partition"].standard_error == 0


def test_pickled_models_load_without_prior_import():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['models']['covariates'])"
    stored = (FIXTURES / "models-0.2.0.pickle").read_bytes()
    output = subprocess.check_output([sys.executable, "-c", script], input=stored)
    assert output.decode().strip() == repr(EXPECTED_MODELS["covariates"])


def test_new_pickle_references_only_the_public_class():
    class_paths = []

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            class_paths.append(f"{module}.{name}")
            return super().find_class(module, name)

    model = EXPECTED_MODELS["covariates"]
    assert RecordingUnpickler(io.BytesIO(pickle.dumps(model))).load() == model
    assert class_paths == ["penising_nb.model.IsingModel"] and model.__getstate__()["version"] == 2


@pytest.mark.parametrize(
    "name",
    EXPECTED_FITS,
)
def test_pickled_estimator_predicts_and_scores(name):
    estimator, expected = load_pickle(f"{name}-0.2.0"), EXPECTED_FITS[name]
    X = pd.read_csv(FIXTURES / "estimators-0.2.0.csv")
    ages = X.pop("age").to_frame()
    model = estimator.model_
    covariates = None if model.effects is None else ages
    assert all(hasattr(estimator, attribute) for attribute in expected["attributes"])
    assert expected["parameters"].items() <= estimator.get_params().items()
    assert model.couplings.tolist() == expected["couplings"]
    assert estimator.score(X, covariates=covariates) == pytest.approx(expected["score"], rel=1e-6)

    local_fields = model.fields[0] + np.where(X == "yes", 1, -1) @ model.couplings[0]
    if covariates is not None:
        local_fields += ages["age"].to_numpy() * model.effects.loc["a", "age"]
    predictions = model.conditional(X.assign(a=None), 0, covariates=covariates)[:, 0]
    np.testing.assert_allclose(predictions, (1 + np.tanh(local_fields)) / 2, atol=1e-3)


@pytest.mark.parametrize("name", LASSO_NAMES)
def test_pickled_lasso_path_builds_its_models(name):
    path, expected = load_pickle(f"{name}-0.2.0").path_, EXPECTED_FITS[name]
    assert [model.n_edges for model in path] == path.diagnostics["edges"].tolist()
    np.testing.assert_allclose(path[-1].couplings, expected["last_path_couplings"])
    np.testing.assert_allclose(path[-1].fields, expected["last_path_fields"])
    assert pickle.loads(pickle.dumps(path))[-1] == path[-1]


@pytest.mark.parametrize(("release", "stored_release"), [("0.1.0", ""), ("0.2.0", "0.2.0")])
def test_resumed_store_retains_its_rows(release, stored_release, tmp_path, monkeypatch):
    "Each store and its CSV are the output of that release for the design study-0.1.0.toml."
    store = shutil.copy(FIXTURES / f"study-{release}.sqlite", tmp_path)
    expected = pd.read_csv(FIXTURES / f"study-{release}.csv")
    if not stored_release:  # 0.1.0 stored only the measures
        expected = expected.loc[:, "exact":]
    before = read_store(store)
    pd.testing.assert_frame_equal(before[expected.columns].reset_index(drop=True), expected)

    monkeypatch.setattr("penising_nb.study.version", lambda package: "99.0")
    results = run_study(**read_design(FIXTURES / "study-0.1.0.toml"), store=store, n_jobs=1)
    assert set(results["seconds"]).isdisjoint(before["seconds"])
    after = read_store(store)
    pd.testing.assert_frame_equal(after.loc[before.index, expected.columns], before[expected.columns])
    assert after["release"].fillna("").tolist() == [stored_release] * 4 + ["99.0"] * 4
