"""The package beside the published algorithm and its peers. Each function yields the rows of one table."""

from functools import partial
from itertools import product

import networkx as nx
import numpy as np
import published_mc_lasso
from timing import limit_to_one_core, run_peer, time_call

from penising_nb import GibbsSampler, IsingModel, IsingSubset, NodewiseLasso, graphs, lasso_path
from penising_nb.resampling import bootstrap


def compute_mean_violation(couplings, alphas, Y):
    "The optimality violation, judged by 200,000 fresh draws, averaged over every tenth penalty."
    violations = []
    for theta, alpha in list(zip(couplings, alphas))[9::10]:
        draws = IsingModel((theta + theta.T) / 2).sample(200_000, random_state=2).astype(np.float32)
        gradient = draws.T @ draws / len(draws) - Y.T @ Y / len(Y)
        violations.append(
            np.where(theta != 0, abs(gradient + alpha * np.sign(theta)), abs(gradient) - alpha).max()
        )
    return np.mean(violations)


def time_published():
    "The same 100 penalties by the published algorithm and by `lasso_path` with exact sums off; two data sets a row."
    models = {"chain": partial(graphs.chain, 20, 1.0), "clique": partial(graphs.clique, 6, 2.0)}
    for graph, d, n in product(models, (50, 100), (40, 1000)):
        runs = []
        for seed in (2027, 2028):
            Y = models[graph](signed=True, d=d, random_state=seed).sample(n, random_state=1).astype(float)
            alphas = published_mc_lasso.penalties(Y)
            with limit_to_one_core():
                published_mc_lasso.path(Y, alphas[:2])
                theirs, couplings = time_call(partial(published_mc_lasso.path, Y, alphas), repeats=1)
                ours, path = time_call(
                    partial(lasso_path, Y, alphas=alphas, exact=False, fit_fields=False), 0.2
                )
            errors = [
                compute_mean_violation(each, alphas, Y)
                for each in (couplings, [model.couplings for model in path])
            ]
            runs.append((theirs, ours, *errors))
        names = "published_seconds", "seconds", "published_violation", "violation"
        yield {"graph": graph, "d": d, "n": n, **dict(zip(names, np.mean(runs, 0)))}


def time_samplers():
    "Updates a second, and the sweeps that one effective sample of the energy or the total spin takes."
    models = {
        "32×32 lattice": graphs.torus(32, 0.3),
        "dense, d = 50": graphs.clique(50, (0, 0.15), signed=True, random_state=2027),
    }
    for name, model in models.items():
        couplings, d = model.couplings, len(model.fields)
        colours = nx.greedy_color(nx.from_numpy_array(couplings), "DSATUR")
        chains, sweeps = GibbsSampler(couplings, random_state=0), 2_000_000 // d
        with limit_to_one_core():
            rate = 256 * sweeps * d / time_call(partial(chains.sweep, sweeps), 1)[0]
            runs = {
                "GibbsSampler": {"rate": rate, "trace": np.array([chains.sweep()[:128] for _ in range(400)])},
                "thrml": run_peer("thrml", couplings=couplings, colours=[colours[r] for r in range(d)]),
                "dwave, Gibbs": run_peer("dwave", couplings=couplings, rule="Gibbs"),
                "dwave, Metropolis": run_peer("dwave", couplings=couplings, rule="Metropolis"),
            }
        for method, run in runs.items():
            trace = run["trace"].astype(np.float32)
            energy = (trace @ couplings.astype(np.float32) * trace).sum(2) / 2
            lag = max(len(trace) * each.mean(0).var(ddof=1) / each.var() for each in (energy, trace.sum(2)))
            rate = float(run["rate"])
            row = {"model": name, "method": method, "updates_per_second": rate}
            yield row | {"effective_per_second": rate / d / lag, "energy_per_spin": energy.mean() / d}


def time_resampling():
    "One resample of a wide table, beside one fit."
    X = graphs.chain(200, 0.5).sample(300, random_state=0)
    with limit_to_one_core():
        for name, estimator in (("IsingSubset", IsingSubset()), ("NodewiseLasso", NodewiseLasso())):
            fit, _ = time_call(partial(estimator.fit, X), 0.5)
            resamples, _ = time_call(partial(bootstrap, X, estimator, 200), 0.5)
            yield {"estimator": name, "fit_seconds": fit, "resample_seconds": resamples / 200}
