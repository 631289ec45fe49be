"""A model preserves its labels, bounded edges and covariates in every representation."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import log_softmax, logsumexp

from penising_nb import IsingModel, IsingSubset, graphs
from penising_nb.checks import check_fit
from penising_nb.exact import all_states


def compute_exponents(couplings, fields, states):
    return (states @ couplings * states).sum(axis=1) / 2 + states @ fields


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.text(), min_size=1, max_size=7, unique=True), st.integers(0, 999))
def test_all_representations_agree(tmp_path_factory, names, seed):
    rng, d = np.random.default_rng(seed), len(names)
    upper = np.triu(rng.normal(size=(d, d)) * (rng.random((d, d)) < 0.5), 1)
    couplings, fields, states = upper + upper.T, rng.normal(size=d), all_states(d)
    model = IsingModel(couplings, fields, names, levels=[(np.int64(0), name) for name in names])
    expected = log_softmax(compute_exponents(couplings, fields, states))
    np.testing.assert_allclose(model.log_prob(states), expected, atol=1e-10)
    np.testing.assert_allclose(
        log_softmax(compute_exponents(*model.to_binary(), (states + 1) / 2)), expected, atol=1e-10
    )
    np.testing.assert_allclose(IsingModel.from_binary(*model.to_binary()).fields, fields, atol=1e-12)
    path = tmp_path_factory.mktemp("forms") / "model.json"
    model.save(path)
    assert {IsingModel.load(path), pickle.loads(pickle.dumps(model))} == {model}
    assert model != IsingModel(couplings, fields, names)
    assert model != IsingModel(couplings, fields + 1, names, levels=model.levels)
    assert (model == IsingModel(-couplings, fields, names, levels=model.levels)) == (not upper.any())


@pytest.mark.parametrize("build_model", [IsingModel, IsingModel.from_binary])
def test_labeled_parameters_are_aligned_by_label(build_model):
    names, matrix = list("abc"), np.array([[0, 0.5, 0], [0.5, 0, -1], [0, -1, 0]])
    table, fields = pd.DataFrame(matrix, names, names), {"c": 3.0, "a": 1.0, "b": 2.0}
    expected = build_model(matrix, [1, 2, 3], names)
    assert build_model(table, pd.Series(fields)) == build_model(table.iloc[::-1], fields) == expected
    assert (
        build_model(matrix, pd.Series(fields), names)
        == build_model(matrix, pd.Series([1, 2, 3], names))
        == expected
    )
    assert build_model(pd.DataFrame(matrix), pd.Series([1, 2, 3])) == build_model(matrix, [1, 2, 3])
    with pytest.raises(ValueError, match="fields lack 'c'"):
        build_model(table, pd.Series({"a": 1, "b": 2, "z": 3}))


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_any_library_are_scored_by_name(make_table):
    model = IsingModel([[0, 0.5], [0.5, 0]], [0.3, -1], ["a", "b"], levels=[("n", "y"), (0, 1)])
    expected = model.log_prob([[1, -1], [-1, -1]])
    for columns in {"b": [0, 0], "a": ["y", "n"]}, {"b": [-1, -1], "a": [1, -1]}:
        np.testing.assert_array_equal(model.log_prob(make_table(columns)), expected)
    with pytest.raises(ValueError, match="no column 'b'"):
        model.log_prob(make_table({"a": [1], "B": [1]}))


def test_truncated_file_error_names_the_path(tmp_path):
    (tmp_path / "model.json").write_text("{")
    with pytest.raises(ValueError, match=r"Cannot load a model from .*model\.json.*truncated"):
        IsingModel.load(tmp_path / "model.json")


def test_outputs_mark_bounded_edges_and_ambiguous_levels(tmp_path):
    levels = [("coffee", "<b>tea"), ("no", "yes"), (0, 1)]
    model = IsingModel(graphs.chain(3, 0.5).couplings, names=list("abc"), levels=levels, bounded=[(2, 1)])
    edges = model.edges()
    assert edges.bounded.tolist() == [False, True] and edges.source_plus.tolist() == ["<b>tea", "yes"]
    assert repr(model) == "IsingModel(variables=3, edges=2, bounded=1, plus=['a=<b>tea'])"
    assert "a = &lt;b&gt;tea" in model._repr_html_() and model._repr_html_().count("0.500 *") == 1
    nx.write_graphml(model.to_networkx(), tmp_path / "model.graphml")
    graph = nx.read_graphml(tmp_path / "model.graphml")
    assert dict(graph.nodes(data="plus")) == {"a": "<b>tea", "b": None, "c": None}
    assert list(graph.edges(data="bounded")) == [("a", "b", False), ("b", "c", True)]
    model.save(tmp_path / "model.json")
    assert IsingModel.load(tmp_path / "model.json").bounded == [("b", "c")]
    assert list(graphs.chain(3, 0.5).edges()) == ["source", "target", "coupling"]


@pytest.fixture(scope="module")
def covariate_fit():
    "Return a model fitted with a numeric and a categorical covariate, its rows, and their covariates."
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"age": rng.uniform(20, 80, 1500), "site": rng.choice(["a", "b", "c"], 1500)})
    truth = IsingModel(graphs.chain(5, 0.5).couplings, np.full(5, -1), effects=np.tile([0.02, 0.4], (5, 1)))
    Y = truth.sample(1500, rng, covariates=np.column_stack([people.age, people.site == "b"]))
    X = pd.DataFrame(Y, columns=list("vwxyz"))
    return IsingSubset().fit(X, covariates=people).model_, X, people


def test_each_row_is_scored_at_its_covariates(covariate_fit):
    model, X, people = covariate_fit
    X, people = X[:20], people[:20]
    terms = np.column_stack([people.age, people.site == "b", people.site == "c"])
    fields, states = model.fields + terms @ model.effects.T.to_numpy(), all_states(5)
    log_c = np.array([logsumexp(compute_exponents(model.couplings, h, states)) for h in fields])
    exponents = [compute_exponents(model.couplings, h, y[None])[0] for h, y in zip(fields, X.to_numpy())]
    np.testing.assert_allclose(model.log_prob(X, covariates=people[::-1]), exponents - log_c)

    first_covariates = people.iloc[0].to_dict()
    np.testing.assert_allclose(model.at(first_covariates).fields, fields[0])
    np.testing.assert_allclose(model.log_partition(covariates=first_covariates), log_c[0])
    np.testing.assert_allclose(
        model.log_prob(X, covariates=people[:1]), model.at(first_covariates).log_prob(X)
    )

    local_fields = fields[:, 0] + X.to_numpy() @ model.couplings[0]
    predictions = model.conditional(X.assign(v=np.nan), 0, covariates=people)[:, 0]
    np.testing.assert_allclose(predictions, (1 + np.tanh(local_fields)) / 2, atol=1e-3)
    is_correct = (fields + X.to_numpy() @ model.couplings) * X > 0
    np.testing.assert_allclose(model.predictability(X, covariates=people).accuracy, is_correct.mean())


def test_covariate_model_passes_the_fit_check(covariate_fit):
    model, X, people = covariate_fit
    summary = check_fit(model, X, covariates=people).summary()
    assert (summary["typical gap"] < 1.5 * summary["by chance"]).all()


def test_covariate_model_round_trips(covariate_fit, tmp_path):
    model = covariate_fit[0]
    model.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 2
    assert IsingModel.load(tmp_path / "model.json") == pickle.loads(pickle.dumps(model)) == model
    assert model != IsingModel(model.couplings, model.fields, model.names, levels=model.levels)


def test_missing_or_unexpected_covariates_raise(covariate_fit):
    model, X, people = covariate_fit
    for call, message in [
        (lambda: model.sample(5), "depends on the covariates 'age', 'site'"),
        (lambda: model.log_prob(X), "depends on the covariates"),
        (lambda: model.log_partition(), "depends on the covariates"),
        (lambda: model.sample(5, covariates=people), "one row or 5, not 1,500"),
        (lambda: model.at(people), "one row, not"),
        (lambda: model.at({"age": 30, "site": "d"}), "'site' holds 'd'"),
        (lambda: graphs.chain(2, 1).sample(5, covariates={"age": 30}), "has no covariates"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_chain_of_100_000_is_sampled_and_summed():
    d = 100_000
    chain = IsingModel(sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(d, d)))
    Y = chain.sample(20, 0)
    products = Y[:, 1:] * Y[:, :-1]
    assert abs(products.mean() - np.tanh(0.5)) < 0.003
    log_c = np.log(2) + (d - 1) * np.log(2 * np.cosh(0.5))
    np.testing.assert_allclose(chain.log_prob(Y), 0.5 * products.sum(axis=1) - log_c)


def test_a_long_chain_never_becomes_a_dense_array(tmp_path):
    graphs.chain(3, 0.5).sample(3, 0)  # compiles
    tracemalloc.start()
    chain = IsingModel(sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(5000, 5000)))
    chain.save(tmp_path / "model.json")
    assert IsingModel.load(tmp_path / "model.json") == chain and "4,999 positive" in chain._repr_html_()
    chain.log_prob(chain.sample(3, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # a dense array takes 200 MB


def test_model_import_defers_pandas():
    script = "import sys, penising_nb.model; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
