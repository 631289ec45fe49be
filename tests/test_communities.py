"""Communities, bridge measures, the intervals of covariate effects, and entropy."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.text import Text
from scipy.linalg import block_diag
from scipy.special import comb, entr, softmax

from penising_nb import (
    IsingLagged,
    IsingModel,
    IsingSubset,
    LaggedModel,
    OrdinalModel,
    bootstrap,
    compare,
    graphs,
    plot_network,
    stability,
)

NODE_GROUPS = ["first"] * 5 + ["second"] * 5
BRIDGE_MEASURES = ["bridge_strength", "bridge_expected_influence"]


def make_bridged_model(bridge=0.3):
    "Return two cliques of five, joined by one edge between x4 and x5."
    clique = 0.25 * (1 - np.eye(5))
    couplings = block_diag(clique, clique)
    couplings[4, 5] = couplings[5, 4] = bridge
    return IsingModel(couplings)


def test_planted_communities_are_recovered_under_any_coding():
    X = make_bridged_model().sample(2000, 0)
    for signs in (1, np.resize([1, -1, -1], 10)):
        communities = IsingSubset().fit(X * signs).model_.detect_communities()
        assert communities.tolist() == [1] * 5 + [2] * 5


def test_item_stability_identifies_the_ambiguous_variable():
    couplings = block_diag(make_bridged_model(0).couplings, 0)
    couplings[10, [0, 9]] = couplings[[0, 9], 10] = 0.4
    frequencies = bootstrap(
        IsingModel(couplings).sample(3000, 1), n_resamples=60, n_jobs=1
    ).communities.frequency
    assert frequencies.iloc[:10].min() > 0.9 > frequencies.iloc[10]


def test_bridge_intervals_cover_the_true_values():
    truth = make_bridged_model(-0.3)
    X = truth.sample(2000, 0)
    result = bootstrap(X, n_resamples=60, level=0.99, n_jobs=1, node_groups=truth.detect_communities())
    table = result.centrality.set_index(["variable", "measure"])
    expected = truth.centrality(NODE_GROUPS)[BRIDGE_MEASURES].stack()
    assert expected.between(table.lower[expected.index], table.upper[expected.index]).all()
    assert table.lower["x4", "bridge_strength"] > 0 > table.upper["x4", "bridge_expected_influence"]
    assert result.differences("bridge_strength", "x4", "x0").p_value.item() < 0.05
    plain = bootstrap(X, n_resamples=60, level=0.99, n_jobs=1)
    pd.testing.assert_frame_equal(result.centrality.head(40), plain.centrality)
    with pytest.raises(ValueError, match="node_groups has no group for 'x1'"):
        bootstrap(X, node_groups={"x0": "first"})


def test_bridge_stability_requires_a_true_bridge():
    coefficients = [
        stability(
            make_bridged_model(bridge).sample(2000, 0), n_resamples=200, n_jobs=1, node_groups=NODE_GROUPS
        ).cs
        for bridge in (0.4, 0)
    ]
    assert coefficients[0][BRIDGE_MEASURES].min() >= 0.5 and coefficients[1][BRIDGE_MEASURES].max() == 0


@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_group_tests_find_the_changed_bridge(method):
    X_a, X_b = make_bridged_model(0.6).sample(1500, 0), make_bridged_model(0.1).sample(1500, 1)
    result = compare(X_a, X_b, n_permutations=59, method=method, n_jobs=1, node_groups=NODE_GROUPS)
    significant = result.bridges.query("p_adjusted <= 0.05")
    assert sorted(significant.variable) == ["x4", "x4", "x5", "x5"] and (significant.difference > 0.3).all()
    plain = compare(X_a, X_b, n_permutations=59, method=method, n_jobs=1)
    assert plain.bridges is None
    pd.testing.assert_series_equal(result.tests.p_value, plain.tests.p_value)


def test_effect_intervals_cover_in_the_units_of_the_covariates():
    effects = pd.DataFrame({"age": [0.03, 0, -0.02, 0], "dose": [0, 0.4, 0, 0.1]})
    truth = IsingModel(graphs.chain(4, 0.4).couplings, effects=effects)
    rng, errors = np.random.default_rng(0), []
    for _ in range(30):
        dose = rng.normal(size=500)
        covariates = pd.DataFrame({"age": 8 * dose + rng.normal(0, 10, 500), "dose": dose})
        X = truth.sample(500, rng, covariates=covariates)
        table = bootstrap(X, IsingSubset("pseudo"), 2, n_jobs=1, covariates=covariates).effects
        errors.append((table.estimate - effects.to_numpy().ravel()) / table.standard_error)
    assert table.term.tolist() == ["age", "dose"] * 4
    assert abs(np.mean(errors)) < 0.2 and 0.85 < np.std(errors) < 1.15


def test_energy_and_entropy_match_enumeration():
    couplings, effects = make_bridged_model().couplings[3:7, 3:7], pd.DataFrame({"dose": [0.5, 0, 0, -0.2]})
    cases = [
        (IsingModel(couplings, [0.1, 0, -0.3, 0], effects=effects), [-1, 1]),
        (OrdinalModel(couplings, [[0, 0.5, -0.3]] * 4, effects=effects), [0, 1, 2]),
    ]
    for model, levels in cases:
        states, options = np.array(list(product(levels, repeat=4))), {"covariates": {"dose": 2}}
        probabilities = softmax(-model.compute_energy(states, **options))
        np.testing.assert_allclose(np.log(probabilities), model.log_prob(states, **options))
        np.testing.assert_allclose(model.compute_entropy(**options), entr(probabilities).sum(), atol=1e-8)


def test_sampled_entropy_matches_the_curie_weiss_model():
    d, coupling, totals = 30, 0.03, np.arange(31)
    log_weights = coupling * (2 * totals - d) ** 2 / 2 + np.log(comb(d, totals))
    probabilities = softmax(log_weights)
    expected = entr(probabilities).sum() + probabilities @ np.log(comb(d, totals))
    entropy = IsingModel(coupling * (1 - np.eye(d))).compute_entropy()
    assert abs(entropy - expected) < 4 * entropy.standard_error < 0.1


def test_lagged_communities_use_directed_edges():
    lag_couplings = 0.5 * np.eye(6)
    lag_couplings[[0, 1, 3, 4], [1, 2, 4, 5]] = 0.5, -0.5, 0.5, 0.5
    series = LaggedModel(IsingModel(np.zeros((6, 6))), lag_couplings).simulate(2000, random_state=0)
    model = IsingLagged().fit(series).model_
    assert model.detect_communities().tolist() == [1, 1, 1, 2, 2, 2]
    assert model.detect_communities(lag=0).is_unique


@pytest.mark.parametrize(
    "same_time",
    [graphs.chain(2, 0.4), OrdinalModel([[0, 0.4], [0.4, 0]], [[0, 0.3, 0]] * 2)],
    ids=["binary", "ordinal"],
)
def test_conditional_entropy_matches_a_simulated_series(same_time):
    model = LaggedModel(same_time, [[[0, 0.9], [0, 0]], [[0, 0], [0.3, 0]]])
    series = model.simulate(30_000, random_state=0).to_numpy(int)
    past = np.array([series.max(axis=0), series.min(axis=0)])
    follows_past = (series[:-2] == past[0]).all(axis=1) & (series[1:-1] == past[1]).all(axis=1)
    rows, conditional = series[2:][follows_past], model.condition_on_past(past)
    surprisals = conditional.compute_energy(rows) + conditional.log_partition()
    assert abs(surprisals.mean() - conditional.compute_entropy()) < 3 * surprisals.std() / np.sqrt(len(rows))
    with pytest.raises(ValueError, match="one row for each of the 2 lags"):
        model.condition_on_past(past[:1])


@pytest.mark.parametrize("subject_count", [1, 40])
def test_lagged_effect_intervals_have_the_stated_error(subject_count):
    effects = pd.DataFrame({"dose": [0.03, 0, -0.02]})
    truth = LaggedModel(IsingModel(graphs.chain(3, 0.3).couplings, effects=effects), 0.3 * np.eye(3, k=1))
    rng, errors = np.random.default_rng(0), []
    for _ in range(30):
        covariates = {"dose": rng.normal(0, 10, 1200)}
        series = truth.simulate(1200 // subject_count, subject_count, rng, covariates=covariates)
        subjects = series.index.get_level_values("subject").to_numpy()
        table = (
            IsingLagged(n_jobs=1)
            .fit(series.to_numpy(), subjects=subjects, covariates=covariates)
            .effect_intervals_
        )
        errors.append((table.estimate - effects.dose) / table.standard_error)
    assert abs(np.mean(errors)) < 0.3 and 0.75 < np.std(errors) < 1.2


def test_communities_color_a_network_with_many_isolated_variables():
    model = IsingModel(block_diag(make_bridged_model().couplings, np.zeros((30, 30))))
    figure = plot_network(model, groups=model.detect_communities()).figure
    assert {"community 1", "community 2", "groups of one"} <= {
        text.get_text() for text in figure.findobj(Text)
    }
    plt.close(figure)
