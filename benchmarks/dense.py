"""Whole fits on real and planted tables, beside adelie and the last release. Each function yields one table's rows."""

import warnings
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from timing import limit_to_one_core, make_planted_table, run_peer, time_call

from penising_nb import IsingBayes, IsingLasso, IsingModel, IsingSubset, NodewiseLasso, graphs, lasso_path
from penising_nb.recovery import recovery

ESTIMATORS = {
    "IsingSubset": IsingSubset(),
    "IsingSubset, pseudo": IsingSubset("pseudo"),
    "NodewiseLasso": NodewiseLasso(),
    "IsingLasso": IsingLasso(),
    "IsingBayes": IsingBayes(),
}


def make_factor_table(n, d, factors):
    "0/1 answers that share a few normal causes, so that every pair is dependent."
    rng = np.random.default_rng([2027, n, d])
    causes = rng.normal(size=(n, factors)) @ rng.normal(0.25, 0.45, (factors, d))
    return (causes + rng.normal(size=(n, d)) > rng.normal(0.3, 0.6, d)).astype(np.int8)


def make_extra_tables():
    "Dense tables that are made here."
    digits = load_digits().data > 7
    tables = {"digits": digits[:, digits.sum(0) > 1].astype(np.int8)}
    return tables | {
        f"factors {n} × {d}": make_factor_table(n, d, k) for n, d, k in [(3000, 100, 4), (5000, 150, 6)]
    }


def fill_missing(X):
    "adelie takes no missing values, so each gets its column's more common value. Nor does it take constant columns."
    filled = np.where(np.isnan(X), np.nanmean(X, 0) > 0.5, X).astype(np.int8)
    return filled[:, np.ptp(filled, axis=0) > 0]


def time_adelie(tables):
    "Every estimator beside tuned adelie, on planted graphs and on dense `tables` of 0/1."
    shapes = [(1000, 20), (1000, 50), (5000, 200), (500, 1000)]
    cases = {f"planted {n} × {d}": make_planted_table(n, d) for n, d in shapes}
    cases |= {name: (None, fill_missing(X)) for name, X in (tables | make_extra_tables()).items()}
    for data, (truth, X) in cases.items():
        with limit_to_one_core(), warnings.catch_warnings(action="ignore"):
            result = run_peer("adelie", X=X)
            fits = {"adelie": (float(result["seconds"]), IsingModel(result["couplings"]))}
            for name, estimator in ESTIMATORS.items():
                if name != "IsingBayes" or X.size <= 100_000:
                    estimator.fit(X[:300, :24])
                    seconds, fitted = time_call(partial(estimator.fit, X), budget=1, slow=1.5)
                    fits[name] = seconds, fitted.model_
            if data.startswith(("jester", "news", "spikes")):
                seconds, path = time_call(partial(lasso_path, X), repeats=1)
                fits["lasso_path"] = seconds, path[-1]
        for method, (seconds, model) in fits.items():
            scores = recovery(truth, model) if truth else {}
            row = {"data": data, "method": method, "seconds": seconds, "edges": model.n_edges}
            yield row | {name: scores.get(name) for name in ("fdr", "power")}


def measure_marginals(tables):
    "Measure how far samples from the default models are from each column's proportion of ones."
    for data, X in (tables | make_extra_tables()).items():
        for name in ("IsingSubset", "IsingLasso")[: 1 if data.startswith("factors") else 2]:
            with warnings.catch_warnings(action="ignore"):
                fitted = ESTIMATORS[name].fit(X)
            proportions = (fitted.model_.sample(50_000, random_state=0) > 0).mean(0)
            expected = observed = np.nanmean(X, 0)
            if np.isnan(
                X
            ).any():  # observed cells need not be typical, so missing ones count at their probability
                expected = fitted.model_.conditional(2 * X - 1, random_state=0)[~np.isnan(X).all(1)].mean(0)
            errors = {"error": proportions - expected, "error_to_observed": proportions - observed}
            row = {"data": data, "method": name, "converged": fitted.converged_}
            yield row | {key: np.abs(error).max() for key, error in errors.items()}


def measure_optimality(tables, draw_count=200_000):
    "Measure the default lasso's largest KKT violation over all pairs, by independent draws."
    chains = {
        f"chain of {length}, 100 × 1000": graphs.chain(length, 0.6, d=1000).sample(100, random_state=2027) > 0
        for length in (20, 1000)
    }
    for data, X in (tables | chains).items():
        Y = 2.0 * fill_missing(X.astype(float)) - 1
        with warnings.catch_warnings(action="ignore"):
            lasso = IsingLasso().fit(Y)
        count = draw_count // (5 if data in chains else 1)
        draws = lasso.unthresholded_.sample(count, random_state=1).astype(np.float32)
        gradient = draws.T @ draws / count - Y.T @ Y / len(Y)
        signs, penalties = np.sign(lasso.unthresholded_.couplings), lasso.alpha_ * lasso.penalty_factors_
        violations = np.where(signs != 0, np.abs(gradient + penalties * signs), np.abs(gradient) - penalties)
        yield {
            "data": data,
            "alpha": lasso.alpha_,
            "edges": lasso.unthresholded_.n_edges,
            "converged": lasso.converged_,
            "violation": max(np.triu(violations, 1).max(), np.abs(draws.mean(0) - Y.mean(0)).max()),
            "noise": np.sqrt(4 * np.log(Y.shape[1]) / count),  # the largest of d² standard normal errors
        }


def measure_log_likelihood(splits):
    "The default model's mean log likelihood on test rows, with its constant by two methods."
    from penising_nb._core.terms import Terms
    from penising_nb._mcmc import annealing

    for data, (train, test) in splits.items():
        with warnings.catch_warnings(action="ignore"):
            model = IsingSubset().fit(train).model_
        spins, rng = 2.0 * test - 1, np.random.default_rng(0)
        energy = ((spins @ model.couplings / 2 + model.fields) * spins).sum(1).mean()
        equilibrated = annealing.make_equilibrated_chains(
            Terms.from_matrix(model.sparse_couplings, model.fields), rng
        )
        row = {"data": data, "log_likelihood": model.log_prob(spins).mean()}
        for method in (annealing.estimate_by_annealing, annealing.estimate_by_proposal):
            row[method.__name__] = energy - method(equilibrated, rng).value
        yield row


def time_both_versions(job, call, X, folds=()):
    "Return the row for `call` in this version and in the release. Each of `folds` masks rows to hold out."
    with limit_to_one_core():
        old = run_peer("release", call=call, X=X, folds=folds)
        new = run_peer("release", in_this_environment=True, call=call, X=X, folds=folds)
    row = {"job": job, "release_seconds": float(old["seconds"]), "seconds": float(new["seconds"])}
    row |= {"release_peak_gib": float(old["peak_gib"]), "peak_gib": float(new["peak_gib"])}
    return row | {"release_loss": float(old["loss"]), "loss": float(new["loss"])}


def time_lasso(tables):
    "Time and score the default IsingLasso beside the release's: on five folds of a small table, or else on one."
    chain = graphs.chain(1000, 0.5, signed=True, random_state=2027).sample(625, random_state=1) > 0
    for data, X in (tables | {"chain 500 × 1000": chain.astype(float)}).items():
        labels = np.random.default_rng(2027).permutation(len(X)) % 5
        folds = labels == np.arange(5 if X.size < 100_000 else 1)[:, None]
        yield time_both_versions(data, "IsingLasso().fit(X)", X, folds)


def time_release():
    "Time other calls beside the release's."
    chain = graphs.chain(20, 0.45).sample(2000, random_state=0)
    small, large = make_planted_table(1000, 20)[1], make_planted_table(5000, 200)[1]
    for size, X in (("1000 × 20", small), ("5000 × 200", large)):
        for estimator in (
            "IsingSubset()",
            "IsingSubset('pseudo')",
            "NodewiseLasso()",
            "IsingLasso('pseudo')",
            "IsingBayes()",
        ):
            yield time_both_versions(f"{estimator}, {size}", f"{estimator}.fit(X)", X)
    yield time_both_versions("compare, 2 × 1000 × 20", "compare(X[::2], X[1::2])", chain)
    yield time_both_versions("bootstrap, 1000 × 20", "bootstrap(X, IsingSubset(), 200)", chain[:1000])
    yield time_both_versions(
        "compare, 2 × 1000 × 300", "compare(X[::2], X[1::2])", make_planted_table(2000, 300)[1]
    )
    for d in (5000, 20_000, 20_001):  # pairs are screened above 20,000 columns
        yield time_both_versions(
            f"IsingSubset(), 500 × {d:,}", "IsingSubset().fit(X)", make_planted_table(500, d)[1]
        )
