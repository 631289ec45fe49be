"""Required and forbidden edges hold in every estimator, and the full model matches enumeration."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from penising_nb import (
    IsingBayes,
    IsingLagged,
    IsingLasso,
    IsingSubset,
    NodewiseLasso,
    bootstrap,
    compare,
    graphs,
    lasso_path,
)

pytestmark = pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")

ESTIMATORS = {
    "subset": IsingSubset(),
    "nodewise": NodewiseLasso(),
    "bayes": IsingBayes(sweeps=200),
    "lasso": IsingLasso(),
    "sampled": IsingLasso(exact=False),
    "pseudo": IsingLasso(loss="pseudo"),
    "gaussian": IsingLasso(loss="gaussian"),
    "scad": IsingLasso(penalty="scad"),
    "published": IsingLasso(selection="published"),
    "fixed": IsingLasso(alpha=0.05, threshold=0.1),
}
REQUIRED, FORBIDDEN = [("x0", "x5"), ("x7", "x1")], [("x3", "x2"), ("x5", "x6")]
CONSTRAINTS = {"required_edges": REQUIRED, "forbidden_edges": FORBIDDEN}


@pytest.fixture(params=ESTIMATORS.values(), ids=ESTIMATORS)
def estimator(request):
    return clone(request.param)


def sample_chain(row_count=800, seed=0):
    spins = graphs.chain(8, 0.5, field=0.2, random_state=0).sample(row_count, seed)
    return pd.DataFrame(np.asarray(spins, float)).add_prefix("x")


def get_couplings(model, pairs):
    return np.array([model.couplings[model.names.index(a), model.names.index(b)] for a, b in pairs])


@pytest.mark.parametrize("variant", ["complete", "missing", "clusters", "duplicates", "covariates"])
def test_constraints_hold(estimator, variant):
    X, options, rng = sample_chain(), {}, np.random.default_rng(0)
    if variant == "missing":
        X = X.mask(rng.random(X.shape) < 0.2)
    elif variant == "clusters":
        X, options = X.loc[X.index.repeat(2)].reset_index(drop=True), {"clusters": np.arange(1600) // 2}
    elif variant == "duplicates":
        X = X.assign(copy=X.x2, opposite=-X.x0)
    elif variant == "covariates":
        options = {"covariates": rng.normal(size=(len(X), 1))}
    model = estimator.set_params(**CONSTRAINTS).fit(X, **options).model_
    assert not get_couplings(model, FORBIDDEN).any()
    assert get_couplings(model, REQUIRED).all() and np.abs(get_couplings(model, REQUIRED)).max() < 0.35
    assert get_couplings(model, [("x3", "x4"), ("x4", "x5"), ("x6", "x7")]).all()


def test_constraints_hold_within_a_one_hot_group(estimator):
    levels = pd.get_dummies(np.random.default_rng(0).choice(list("abc"), 300))
    model = estimator.set_params(forbidden_edges=[("a", "b")]).fit(levels).model_
    assert (get_couplings(model, [("a", "b"), ("a", "c")]) != 0).tolist() == [False, True]


def test_constant_column_keeps_no_required_edge(estimator):
    X = sample_chain(200).iloc[:, :3].assign(constant=1)
    assert estimator.set_params(required_edges="all").fit(X).model_.n_edges == 3


def compute_statistics(spins):
    return np.column_stack(
        [spins, *(spins[:, r] * spins[:, s] for r, s in combinations(range(spins.shape[1]), 2))]
    )


def fit_by_enumeration(spins):
    "Return the full model's fields and couplings, with a normal prior of variance 4 on each coupling."
    n, d = spins.shape
    statistics = compute_statistics(np.array(list(product([-1.0, 1.0], repeat=d))))
    means, ridge = compute_statistics(spins).mean(axis=0), (np.arange(statistics.shape[1]) >= d) / (4 * n)

    def compute_objective(theta):
        value = special.logsumexp(statistics @ theta) - means @ theta + ridge @ theta**2 / 2
        return value, special.softmax(statistics @ theta) @ statistics - means + ridge * theta

    return optimize.minimize(compute_objective, np.zeros(len(means)), jac=True, tol=1e-10).x


def sample_spikes():
    "Return sparse rows in which the first two units are never active together."
    rng = np.random.default_rng(0)
    is_active = rng.random((3000, 7)) < rng.choice([0.04, 0.2], (3000, 1), p=[0.7, 0.3])
    is_active[:, 1] &= ~is_active[:, 0]
    return 2.0 * is_active - 1


@pytest.mark.parametrize("name", ["subset", "lasso"])
@pytest.mark.parametrize("spins", [sample_chain().to_numpy(), sample_spikes()], ids=["chain", "empty_cell"])
def test_full_model_matches_enumeration(name, spins):
    fitted, d = clone(ESTIMATORS[name]).set_params(required_edges="all").fit(spins), spins.shape[1]
    theta = np.append(fitted.model_.fields, fitted.model_.couplings[np.triu_indices(d, 1)])
    assert fitted.converged_
    np.testing.assert_allclose(theta, fit_by_enumeration(spins), atol=2e-3)


def test_full_model_is_finite_with_an_empty_cell(estimator):
    model = estimator.set_params(required_edges="all").fit(sample_spikes()).model_
    assert model.n_edges == 21 and -3 < model.couplings[0, 1] < 0 and model.bounded == [("x0", "x1")]


def test_full_nodewise_model_matches_logistic_regression():
    spins = sample_chain().to_numpy()
    expected = np.zeros((8, 8))
    for r in range(8):  # a coefficient is twice a coupling, so its prior variance is 16
        fit = LogisticRegression(alpha=1 / 16, tol=1e-8).fit(np.delete(spins, r, axis=1), spins[:, r])
        expected[r, np.arange(8) != r] = fit.coef_[0] / 2
    couplings = NodewiseLasso(required_edges="all").fit(spins).model_.couplings
    np.testing.assert_allclose(couplings, (expected + expected.T) / 2, atol=1e-3)


def test_constrained_lasso_meets_its_optimality_conditions():
    spins, alpha = sample_chain().to_numpy(), 0.05
    model = lasso_path(spins, alphas=[alpha], **CONSTRAINTS)[0]
    states = np.array(list(product([-1.0, 1.0], repeat=8)))
    probabilities = special.softmax(states @ model.fields + ((states @ model.couplings) * states).sum(1) / 2)
    gradient = (states.T * probabilities) @ states - spins.T @ spins / len(spins)
    gradient += model.couplings / (4 * len(spins))
    limits = np.full((8, 8), alpha)
    limits[[0, 1], [5, 7]], limits[[2, 5], [3, 6]] = 0, np.inf
    assert (np.triu(np.abs(gradient) - limits, 1) < 1e-4).all()


def test_posterior_probabilities_of_constrained_pairs():
    fitted = IsingBayes(required_edges=REQUIRED, forbidden_edges=FORBIDDEN).fit(sample_chain())
    assert [fitted.probabilities_.loc[pair] for pair in REQUIRED + FORBIDDEN] == [1, 1, 0, 0]


def test_constraints_hold_in_resampling():
    X, estimator = sample_chain(), IsingSubset(**CONSTRAINTS)
    edges = bootstrap(X, estimator, n_resamples=20, n_jobs=1).edges.set_index(["source", "target"])
    assert edges.frequency[[("x0", "x5"), ("x1", "x7")]].tolist() == [1, 1]
    assert not edges.index.isin([("x2", "x3"), ("x5", "x6")]).any()
    for method in ("auto", "permutation"):
        result = compare(X[:400], X[400:], estimator, n_permutations=9, method=method, n_jobs=1)
        assert not result.edges.set_index(["source", "target"]).index.isin([("x2", "x3"), ("x5", "x6")]).any()
        assert all(get_couplings(model, REQUIRED).all() for model in result.models.values())


def test_constraints_hold_within_subjects():
    model = IsingSubset(**CONSTRAINTS).fit(sample_chain(), subjects=np.arange(800) // 20).model_
    assert get_couplings(model, REQUIRED).all() and not get_couplings(model, FORBIDDEN).any()


def test_constraints_hold_at_every_lag():
    estimator = IsingLagged(required_edges=[*REQUIRED, ("x2", "x0", 1)], forbidden_edges=FORBIDDEN)
    model = estimator.fit(sample_chain()).model_
    assert get_couplings(model, REQUIRED).all() and not get_couplings(model, FORBIDDEN).any()
    assert (model.lag_couplings[0][[0, 5, 2, 0], [5, 0, 0, 2]] != 0).tolist() == [True, True, True, False]
