"""`bootstrap`, `stability` and `compare` on realistic tables and sampling designs."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from penising_nb import IsingLasso, IsingModel, IsingSubset, NodewiseLasso, graphs
from penising_nb.bayes import IsingBayes
from penising_nb.estimator import DataWarning
from penising_nb.resampling import bootstrap, compare, stability

pytestmark = pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")

FAST_ESTIMATOR = IsingSubset(refit="pseudo")
CHAIN = graphs.chain(5, 0.5)
ESTIMATORS = [IsingSubset(), NodewiseLasso(), IsingLasso("pseudo", alpha=0.1), IsingBayes()]


def simulate_table(n, seed=0, couplings=CHAIN.couplings, field=0.0):
    model = IsingModel(couplings, np.full(len(couplings), field))
    return pd.DataFrame(model.sample(n, random_state=seed), columns=model.names).astype(float)


def index_by_pair(edges):
    return edges.set_index(["source", "target"]).sort_index()


def compute_standard_errors(table, **options):
    return index_by_pair(bootstrap(table, FAST_ESTIMATOR, 2, **options).edges).standard_error


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_degenerate_columns_give_equal_results_for_any_n_jobs(estimator):
    table = simulate_table(30).assign(
        rare=np.isin(range(30), [0, 29]), always=1, mostly_missing=[1] + [None] * 28 + [0]
    )
    table = table.astype(float).drop(index=3).reindex(range(30))
    first_result, second_result = (
        bootstrap(table, estimator, 6, random_state=1, n_jobs=n_jobs) for n_jobs in (1, 2)
    )
    assert first_result.edges.equals(second_result.edges) and first_result.replicates.equals(
        second_result.replicates
    )
    assert np.isfinite(first_result.edges[["lower", "upper"]]).all(axis=None)
    assert "always" not in {*first_result.edges.source, *first_result.edges.target} and not hasattr(
        estimator, "model_"
    )
    for method in ("auto", "permutation"):
        first_result, second_result = (
            compare(table[:15], table[15:], estimator, 5, n_jobs=k, method=method) for k in (1, 2)
        )
        assert (
            first_result.edges.equals(second_result.edges)
            and first_result.tests.p_value.between(1 / 6, 1).all()
        )


def test_frequencies_depend_on_random_state():
    first_result, second_result = (
        bootstrap(simulate_table(100), FAST_ESTIMATOR, 20, random_state=seed) for seed in (1, 2)
    )
    assert not first_result.edges.frequency.equals(second_result.edges.frequency)


@pytest.mark.parametrize(
    "table", [[[0, 1], [1, 0]], [[1, 1], [1, 1], [1, 1]], [[0, 0], [1, None], [None, 1]]]
)
def test_tiny_tables_give_no_significant_result(table):
    result = bootstrap(table, n_resamples=5)
    assert (result.edges.lower < 0).all() and not result.centrality.upper.any()
    assert not stability(table, n_resamples=10).cs.any()
    assert (compare(table, table).tests.statistic < 0.5).all()  # not 0: each table is imputed separately


def test_intervals_do_not_depend_on_shrinkage():
    table = simulate_table(500)
    plain, shrunken = (
        index_by_pair(bootstrap(table, estimator, 2).edges)
        for estimator in (FAST_ESTIMATOR, IsingLasso("pseudo", alpha=0.3, threshold=0, selection="published"))
    )
    assert shrunken.coupling.max() < 0.3 < plain.coupling.max()
    np.testing.assert_allclose(shrunken[["lower", "upper"]], plain[["lower", "upper"]], atol=0.01)


def test_duplicated_rows_do_not_reduce_standard_errors():
    table = simulate_table(400)
    duplicated = table.loc[table.index.repeat(5)].reset_index(drop=True)
    np.testing.assert_allclose(
        compute_standard_errors(duplicated, clusters=duplicated.index // 5),
        compute_standard_errors(table),
        rtol=0.1,
    )
    np.testing.assert_allclose(compute_standard_errors(duplicated), compute_standard_errors(table), rtol=0.35)
    np.testing.assert_allclose(
        compute_standard_errors(table, sample_weight=[5] * 400, weight_type="frequency") * 5**0.5,
        compute_standard_errors(table),
        rtol=0.3,
    )


def test_clusters_are_resampled_whole():
    noise = simulate_table(150, couplings=np.zeros((10, 10)))
    duplicated = noise.loc[noise.index.repeat(6)].reset_index(drop=True)
    assert (
        bootstrap(duplicated, FAST_ESTIMATOR, 100, clusters=duplicated.index // 6).edges.frequency.mean()
        < 0.01
    )


def test_results_are_invariant_to_sampling_weight_scale():
    a, b, weights = simulate_table(300), simulate_table(300, 1), np.random.default_rng(0).lognormal(size=300)
    np.testing.assert_allclose(
        compute_standard_errors(a, sample_weight=weights),
        compute_standard_errors(a, sample_weight=77.7 * weights),
        rtol=1e-4,
    )
    small, large = (
        compare(a, b, FAST_ESTIMATOR, sample_weight=(weights, scale * weights)) for scale in (1, 5000.5)
    )
    np.testing.assert_allclose(small.tests, large.tests, atol=2e-3)
    assert small.n_effective["a"] == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=1e-5)


def test_imputed_cells_do_not_reduce_standard_errors():
    table = simulate_table(2000)
    incomplete = table.assign(x0=table.x0.where(np.random.default_rng(1).random(2000) < 1 / 9))
    ratio = compute_standard_errors(incomplete) / compute_standard_errors(table)
    assert ratio["x0", "x1"] == pytest.approx(3, rel=0.25) and ratio["x3", "x4"] == pytest.approx(1, rel=0.05)


def test_covariate_removes_confounding():
    zero_couplings = np.zeros((4, 4))
    mixed = pd.concat(
        [simulate_table(500, 0, zero_couplings, 0.7), simulate_table(500, 1, zero_couplings, -0.7)],
        ignore_index=True,
    )
    site, plain, singleton_clusters = (
        np.repeat(["north", "south"], 500),
        simulate_table(1000, 2, zero_couplings, 0.7),
        range(1000),
    )
    assert (bootstrap(mixed, FAST_ESTIMATOR, 2, clusters=singleton_clusters).edges.lower > 0).all()
    assert bootstrap(mixed, FAST_ESTIMATOR, 2, covariates=site).edges.estimate.abs().max() < 0.12
    assert compare(mixed, plain, FAST_ESTIMATOR).tests.p_value["structure"] < 0.01
    assert (
        compare(mixed, plain, FAST_ESTIMATOR, covariates=(site, ["north"] * 1000)).tests.p_value["structure"]
        > 0.05
    )


def test_groups_of_ten_rows_hold_the_significance_level():
    "The limits are the 99% quantiles of the binomial counts."
    tables = graphs.chain(8, 0.5).sample(4000, random_state=10).reshape(200, 2, 10, 8)
    results = [compare(a, b, FAST_ESTIMATOR, 99, random_state=seed) for seed, (a, b) in enumerate(tables)]
    p_values = np.array([result.tests.p_value for result in results])
    assert results[0].method == "auto"
    for level in (0.05, 0.01):
        assert (p_values <= level).sum(axis=0).max() <= binom.ppf(0.99, len(tables), level)


def test_groups_of_ten_rows_detect_a_reversed_edge():
    agreeing = np.tile([[1, 1], [-1, -1]], (5, 1))
    agreeing[0, 0] = -1
    assert compare(agreeing, agreeing * [1, -1], FAST_ESTIMATOR).tests.p_value["structure"] < 0.01


def test_stability_uses_at_least_twenty_subsamples_per_fraction():
    result = stability(simulate_table(100), FAST_ESTIMATOR, 10, n_jobs=1)
    assert result.n_resamples == 200 and result.curves.passing.between(0, 1, inclusive="neither").any()


def test_a_wide_table_lists_the_pairs_ever_selected():
    truth = graphs.chain(250, 0.5)
    edges = bootstrap(truth.sample(600, random_state=0), FAST_ESTIMATOR, 3).edges
    result = edges.merge(truth.edges()[["source", "target"]])
    assert (
        len(result) == 249
        and len(edges) < 300
        and np.mean((result.lower < 0.5) & (result.upper > 0.5)) > 0.92
    )


def test_edge_with_empty_cell_is_bounded_and_significant():
    (edge,) = bootstrap(
        [[0, 0], [0, 1], [1, 0]], FAST_ESTIMATOR, 5, sample_weight=[40, 30, 30]
    ).edges.itertuples()
    assert edge.bounded and edge.upper < 0


@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_pairing_increases_power(method):
    before = simulate_table(600)
    after = before.copy()
    after.loc[before.index[before.x0 == before.x1][:25], "x0"] *= -1
    options = {"estimator": FAST_ESTIMATOR, "n_permutations": 99, "method": method}
    assert compare(before, after, **options).tests.p_value["structure"] > 0.05
    paired = compare(before, after, paired=True, **options)
    assert tuple(paired.edges.iloc[0, :2]) == ("x0", "x1") and paired.edges.p_adjusted[0] <= 0.02

    long = pd.concat([before.assign(time=1), after.assign(time=2)]).sample(frac=1, random_state=0)
    by_label = compare(long.drop(columns="time"), groups=long.time, clusters=long.index, **options)
    assert by_label.edges.p_adjusted[0] <= 0.02


def test_groups_argument_matches_two_tables():
    a, b = simulate_table(300), simulate_table(200, 1, field=0.3)
    second_result, first_result = (
        compare(a, b, FAST_ESTIMATOR),
        compare(pd.concat([a, b]), None, FAST_ESTIMATOR, groups=[7] * 300 + [8] * 200),
    )
    assert (
        list(first_result.models) == [7, 8]
        and first_result.model_b == second_result.model_b
        and first_result.edges.equals(second_result.edges)
    )


@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_difference_in_third_group_is_detected(method):
    reduced_chain = CHAIN.couplings.copy()
    reduced_chain[1, 2] = reduced_chain[2, 1] = 0
    table = pd.concat([simulate_table(1000), simulate_table(500, 1, reduced_chain)], ignore_index=True)
    result = compare(table, None, FAST_ESTIMATOR, 99, groups=np.repeat(list("uvw"), 500), method=method)
    assert result.edges.query("p_adjusted < 0.05")[["source", "target", "coupling_w"]].values.tolist() == [
        ["x1", "x2", 0]
    ]
    assert set(result.nodes.query("p_adjusted < 0.05").variable) == {"x1", "x2"}


def test_batched_frequencies_match_log_odds_ratio_test():
    cells = [[0, 0], [0, 1], [1, 0], [1, 1]]
    first, second = np.array([[400_000, 100_000, 100_000, 400_000], [401_500, 98_500, 98_500, 401_500]])
    log_odds = np.log([first, second]) @ [1, -1, -1, 1]
    z = abs(np.diff(log_odds)[0]) / np.sqrt(np.sum(1 / first + 1 / second))
    assert compare(cells, cells, FAST_ESTIMATOR, 999, first, second).tests.statistic[
        "structure"
    ] == pytest.approx(z, rel=0.05)


def test_a_warning_names_its_group():
    with pytest.warns(DataWarning, match="group 'b': Constant.*'x0'"):
        compare(simulate_table(50), simulate_table(50, 1).assign(x0=1), FAST_ESTIMATOR)


def test_permutation_rejects_partly_paired_clusters():
    with pytest.raises(ValueError, match="every cluster"):
        compare(
            simulate_table(50),
            simulate_table(50, 1),
            clusters=(range(50), range(25, 75)),
            method="permutation",
        )


@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_couplings_within_one_hot_group_are_not_tested(method):
    rng = np.random.default_rng(0)
    level_probabilities = [0.25, 0.25, 0.25, 0.25], [0.7, 0.1, 0.1, 0.1]
    a, b = (np.eye(4)[rng.choice(4, n, p=p)] for n, p in zip((200, 2000), level_probabilities))
    result = compare(a, b, FAST_ESTIMATOR, 19, method=method)
    assert (result.tests.p_value == 1).all() and (result.nodes.p_value == 1).all()
