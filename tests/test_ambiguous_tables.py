"""Tables whose meaning is ambiguous are refused, and fitted correctly once it is declared."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from penising_nb import (
    IsingBayes,
    IsingLasso,
    IsingModel,
    IsingSubset,
    NodewiseLasso,
    bootstrap,
    check_fit,
    compare,
    graphs,
    lasso_path,
    read_table,
    stability,
)
from penising_nb._data.coding import encode_table
from penising_nb._data.design import SamplingDesign
from penising_nb._data.truncation import validate_not_truncated

ESTIMATORS = [IsingSubset, IsingLasso, NodewiseLasso, IsingBayes]
for_each_estimator = pytest.mark.parametrize("estimator_class", ESTIMATORS)
ENTRY_POINTS = {cls.__name__: cls().fit for cls in ESTIMATORS} | {
    "lasso_path": lasso_path,
    "bootstrap": bootstrap,
    "stability": stability,
    "compare": lambda X, **keywords: compare(X, groups=np.arange(len(X)) % 2, **keywords),
}
for_each_entry_point = pytest.mark.parametrize("analyze", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def flip_coins(n, d, seed=0):
    return np.random.default_rng(seed).choice([-1, 1], (n, d))


def select_rows(X, min_total):
    return X[(X > 0).sum(axis=1) >= min_total]


def list_patterns(d):
    return np.array(list(itertools.product([-1, 1], repeat=d)))


def get_edge_mask(model):
    return np.asarray(model.couplings) != 0


def validate_table(X, **keywords):
    "Run the detectors, and return the encoded table."
    return encode_table(X, SamplingDesign(**keywords))


CHAIN = graphs.chain(9, 0.3)
ROUNDED_WEIGHTS = np.random.default_rng(1).integers(1, 16, 2000)


@for_each_entry_point
def test_integer_weights_are_refused(analyze):
    with pytest.raises(ValueError, match="`weight_type` is ambiguous"):
        analyze(flip_coins(2000, 30), sample_weight=ROUNDED_WEIGHTS)


def test_declared_sampling_weights_give_no_edge():
    fitted = IsingSubset().fit(flip_coins(2000, 30), sample_weight=ROUNDED_WEIGHTS, weight_type="sampling")
    assert fitted.model_.n_edges == 0


@pytest.mark.parametrize("n", [200, 700, 1024, 2000])
def test_individual_rows_are_not_a_contingency_table(n):
    with pytest.raises(ValueError, match="`weight_type` is ambiguous"):
        validate_table(flip_coins(n, 10), sample_weight=ROUNDED_WEIGHTS[:n])


def test_contingency_tables_hold_frequencies():
    patterns, counts = list_patterns(4)[3:], ROUNDED_WEIGHTS[:13] * 10
    assert validate_table(patterns, sample_weight=counts).n_effective == counts.sum()
    comparison = compare(patterns, patterns, sample_weight=(counts, 2 * counts), n_permutations=9)
    assert list(comparison.n_effective.values()) == [counts.sum(), 2 * counts.sum()]


@for_each_entry_point
def test_selected_rows_are_refused(analyze):
    with pytest.raises(ValueError, match="`min_total=5`"):
        analyze(select_rows(flip_coins(6000, 9), 5))


def test_selected_contingency_table_is_refused():
    patterns = select_rows(list_patterns(4), 2)
    with pytest.raises(ValueError, match="`min_total=2`"):
        validate_table(patterns, sample_weight=np.full(len(patterns), 50))


@pytest.mark.parametrize("low_row_count", [1, 3])
def test_selected_rows_with_exceptions_are_refused(low_row_count):
    X = select_rows(flip_coins(3000, 9), 5)
    X[7 : 7 + low_row_count] = np.repeat([1, -1], [4, 5])
    with pytest.raises(
        ValueError, match=r"first at index 7.*drop the rows with fewer and pass `min_total=5`"
    ):
        validate_table(X)
    with pytest.raises(ValueError, match="Drop those rows"):
        validate_table(X, min_total=5)


@pytest.mark.parametrize(("coin_count", "indices"), [(1, "9"), (2, "9.*10")])
def test_uncounted_columns_are_refused(coin_count, indices):
    symptoms = select_rows(flip_coins(3000, 9), 5)
    coins = flip_coins(len(symptoms), coin_count, seed=1)
    with pytest.raises(ValueError, match=r"Every column must count.*`covariates`"):
        validate_table(np.c_[symptoms, coins])
    with pytest.raises(ValueError, match=f"{indices}'? did not"):
        validate_table(np.c_[symptoms, coins], min_total=5)
    assert IsingSubset().fit(symptoms, covariates=coins, min_total=5).model_.n_edges == 0


@pytest.mark.parametrize("min_total", [1, 2, 3])
def test_rare_and_nested_columns_count_towards_the_total(min_total):
    coins = flip_coins(4000, 9)
    nested = coins[:, : min_total + 1].min(axis=1)
    rare = np.where(np.random.default_rng(2).random(4000) < 0.005, 1, -1)
    X = select_rows(np.c_[coins[:, :min_total], coins[:, -4:], nested, rare], min_total)
    assert validate_table(X, min_total=min_total).min_total == min_total


def test_large_frequency_weights_do_not_imply_selection():
    weights = np.round(5000 * np.random.default_rng(0).lognormal(size=2000))
    for seed in range(300):
        validate_not_truncated(flip_coins(2000, 30, seed), weights)
    with pytest.raises(ValueError, match="`min_total=15`"):
        validate_not_truncated(select_rows(flip_coins(5000, 30), 15)[:2000], weights)


def test_min_total_zero_declares_no_selection():
    assert (
        IsingSubset(refit="pseudo").fit(select_rows(flip_coins(6000, 9), 5), min_total=0).model_.n_edges > 30
    )


@for_each_estimator
def test_min_total_removes_false_edges(estimator_class):
    assert estimator_class().fit(select_rows(flip_coins(6000, 9), 5), min_total=5).model_.n_edges == 0


@for_each_estimator
@pytest.mark.parametrize("missing_fraction", [0, 0.03])
def test_min_total_recovers_the_population(estimator_class, missing_fraction):
    X = select_rows(CHAIN.sample(6000, random_state=1), 5).astype(float)
    X[np.random.default_rng(0).random(X.shape) < missing_fraction] = np.nan
    model = estimator_class().fit(X, min_total=5).model_
    assert np.array_equal(get_edge_mask(model), get_edge_mask(CHAIN))
    np.testing.assert_allclose(model.couplings, CHAIN.couplings, atol=0.12)


def test_min_total_agrees_with_the_enumerated_truncated_likelihood():
    X, states = select_rows(CHAIN.sample(20_000, random_state=2), 5), select_rows(list_patterns(9), 5)
    observed, statistics = (np.c_[Y, Y[:, :-1] * Y[:, 1:]] for Y in (X, states))
    moments = observed.mean(axis=0)
    expected = minimize(lambda theta: logsumexp(statistics @ theta) - moments @ theta, np.zeros(17)).x
    model = IsingSubset().fit(X, min_total=5).model_
    np.testing.assert_allclose(np.append(model.fields, np.diag(model.couplings, 1)), expected, atol=0.02)


def test_exact_truncated_distribution_gives_the_true_parameters():
    truth = IsingModel(graphs.chain(6, 0.4).couplings, np.linspace(-0.5, 0.3, 6))
    states = select_rows(list_patterns(6), 3)
    weights = np.exp(states @ truth.fields + np.einsum("ir,rs,is->i", states, truth.couplings, states) / 2)
    fitted = IsingSubset().fit(states, sample_weight=1e4 * weights, weight_type="frequency", min_total=3)
    np.testing.assert_allclose(fitted.model_.couplings, truth.couplings, atol=1e-3)
    np.testing.assert_allclose(fitted.model_.fields, truth.fields, atol=1e-3)


def test_lasso_path_starts_at_the_first_edge():
    path = lasso_path(select_rows(CHAIN.sample(3000, random_state=3), 5), min_total=5)
    assert path[0].n_edges == 0 < path[1].n_edges


def test_bootstrap_uses_min_total():
    edges = bootstrap(select_rows(flip_coins(6000, 9), 5), n_resamples=10, n_jobs=1, min_total=5).edges
    assert np.mean((edges.lower < 0) & (edges.upper > 0)) > 0.85
    assert edges.frequency.mean() < 0.02


def test_stability_uses_min_total():
    X = select_rows(flip_coins(2000, 5), 3)
    assert stability(X, n_resamples=1, n_jobs=1, min_total=3).model.n_edges == 0


@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_compare_uses_min_total(method):
    # Selection biases the two groups differently, since their fields differ.
    first, second = (
        select_rows(np.where(np.random.default_rng(seed).random((6000, 6)) < probability, 1, -1), 3)
        for seed, probability in enumerate([0.4, 0.8])
    )
    comparison = compare(first, second, n_permutations=39, n_jobs=1, method=method, min_total=3)
    assert comparison.tests.p_value.min() > 0.05
    assert [model.n_edges for model in comparison.models.values()] == [0, 0]


def test_check_fit_selects_the_simulated_rows():
    X = select_rows(CHAIN.sample(4000, random_state=4), 5)
    with pytest.raises(ValueError, match="`min_total=5`"):
        check_fit(CHAIN, X)
    check = check_fit(CHAIN, X, min_total=5)
    assert not check.row_sums.model[:5].any()
    assert (check.summary()["typical gap"] < 2 * check.summary()["by chance"]).all()
    with pytest.raises(ValueError, match="cannot simulate `min_total=5`"):
        check_fit(IsingModel(np.zeros((9, 9)), np.full(9, -2.0)), X, min_total=5)


def test_gaussian_loss_refuses_min_total():
    with pytest.raises(ValueError, match="does not support `min_total`"):
        IsingLasso("gaussian").fit(select_rows(flip_coins(200, 9), 5), min_total=5)


@pytest.mark.parametrize("min_total", [-1, 2.5, True, "5", 9, 6])
def test_invalid_min_total_is_refused(min_total):
    with pytest.raises(ValueError, match="`min_total"):
        validate_table(select_rows(flip_coins(200, 9), 5), min_total=min_total)


def make_ordinary_tables(seed):
    rng, n = np.random.default_rng(seed), 1000
    coins = flip_coins(n, 6, seed)
    one_hot = np.hstack(
        [2 * np.eye(levels, dtype=int)[rng.integers(levels, size=n)] - 1 for levels in (3, 4, 5)]
    )
    party_line = rng.choice([-1, 1], (n, 1)) * np.resize([-1, 1], 20)
    yield from (one_hot, np.c_[one_hot, coins], np.c_[coins, coins[:, :3], -coins[:, :3]])
    yield select_rows(np.where(rng.random((n, 30)) < 0.03, 1, -1), 1)
    for error_rate in (0.002, 0.02, 0.1):
        yield np.where(rng.random(party_line.shape) < error_rate, -party_line, party_line)
    for leaf_count, coupling in itertools.product((2, 3, 5, 100), (1, 1.5, 2.5)):
        hub, flip_probability = party_line[:, :1], 1 / (1 + np.exp(2 * coupling))
        yield np.c_[hub, np.where(rng.random((n, leaf_count)) < flip_probability, -hub, hub)]
    for coupling, field in itertools.product((-1.5, 0.5), (-1.5, 0, 1.5)):
        model = IsingModel(graphs.chain(8, coupling).couplings, np.full(8, field))
        yield from (model.sample(row_count, random_state=seed) for row_count in (30, n))


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_tables_are_accepted(seed):
    for X in make_ordinary_tables(seed):
        assert validate_table(X).min_total == 0


def test_hub_that_equals_the_majority_of_its_leaves_is_fitted():
    rng = np.random.default_rng(0)
    hub = rng.choice([-1, 1], (2000, 1))
    leaves = np.where(rng.random((2000, 100)) < 1 / (1 + np.exp(2)), -hub, hub)  # a coupling of 1
    assert np.array_equal(np.sign(leaves.sum(axis=1)), hub.ravel())
    assert IsingSubset(refit="pseudo").fit(np.c_[hub, leaves]).converged_


def make_items(n=800):
    "Return 16 correlated items, scored from 0 to 3."
    rng = np.random.default_rng(5)
    latent = rng.normal(size=(n, 1)) + rng.normal(size=(n, 16))
    return pd.DataFrame(np.digitize(latent, [0.5, 1.5, 2.5])).add_prefix("item")


DERIVED_COLUMNS = {
    "any": lambda items: items.sum(axis=1) >= 1,
    "threshold": lambda items: (items >= 1).sum(axis=1) >= 6,
    "subscale": lambda items: (items.iloc[:, :9] >= 1).sum(axis=1) >= 5,
    "reversed": lambda items: (items.iloc[:, :9] >= 1).sum(axis=1) < 5,
    "all": lambda items: (items.iloc[:, :3] >= 1).all(axis=1),
}


@pytest.mark.parametrize("derive", DERIVED_COLUMNS.values(), ids=DERIVED_COLUMNS)
def test_diagnosis_is_refused(derive):
    items = make_items()
    with pytest.raises(ValueError, match="column 'diagnosis' is determined"):
        validate_table((items >= 1).assign(diagnosis=derive(items)))
    with pytest.raises(ValueError, match="covariate 'diagnosis' is determined"):
        validate_table(items >= 1, covariates=derive(items).rename("diagnosis"))


@for_each_entry_point
def test_total_is_refused(analyze):
    items = make_items(1600)
    with pytest.raises(ValueError, match="column 'total' is determined"):
        analyze(items.assign(total=items.sum(axis=1)) >= 1)
    for total in (items.sum(axis=1), (items >= 1).mean(axis=1)):
        with pytest.raises(ValueError, match="covariate 'total' is determined"):
            analyze(items >= 1, covariates=total.rename("total"))


@pytest.mark.parametrize("error_count", [1, 10])
def test_diagnosis_with_exceptions_is_refused(error_count):
    symptoms = pd.DataFrame(flip_coins(3000, 9) > 0).add_prefix("symptom")
    diagnosis = (symptoms.sum(axis=1) >= 5).rename("diagnosis")
    diagnosis ^= np.random.default_rng(1).permutation(3000) < error_count
    with pytest.raises(ValueError, match="column 'diagnosis' is determined by the total of 9"):
        validate_table(symptoms.assign(diagnosis=diagnosis))
    with pytest.raises(ValueError, match="covariate 'diagnosis' is determined by the total of 9"):
        validate_table(symptoms, covariates=diagnosis)


@pytest.mark.parametrize("keep", [(), "total"])
@pytest.mark.parametrize("cut", [2, 3])
def test_sum_score_is_refused_under_cut(tmp_path, cut, keep):
    items, rng, path = make_items(), np.random.default_rng(7), tmp_path / "items.csv"
    total = items.iloc[:, :12].sum(axis=1)
    total[[3, 50, 400]] += [1, 10, 20]  # typing errors
    items = items.mask(rng.random(items.shape) < 0.01)
    items.assign(total=total).to_csv(path, index=False)
    with pytest.raises(ValueError, match="'total' is determined by the total of 12"):
        read_table(path, cut=cut, keep=keep)
    assert read_table(path, columns="item12,item13,item14", cut=cut, keep="total").shape == (800, 4)

    items.assign(total=total + rng.integers(2, size=800)).to_csv(path, index=False)
    assert read_table(path, cut=cut, keep=keep).shape == (800, 17)


def test_correlated_covariate_is_accepted():
    items = make_items() >= 1
    noisy_total = items.sum(axis=1) + np.random.default_rng(6).normal(size=len(items))
    assert validate_table(items, covariates=np.c_[noisy_total, noisy_total > 6]).covariates.shape == (800, 2)


@for_each_entry_point
def test_label_with_two_rows_per_value_is_refused(analyze):
    households = pd.Series(np.arange(90).repeat(2), dtype="category", name="household")
    with pytest.raises(ValueError, match=r"from 'household', for 180 rows.*`clusters`"):
        analyze(graphs.chain(6, 0.4).sample(180, random_state=0), covariates=households)
