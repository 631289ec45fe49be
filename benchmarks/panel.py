"""Within-subject and lagged networks: accuracy on planted models and on recorded spikes, and time.

python benchmarks/panel.py lagged                                  accuracy; minutes
python benchmarks/panel.py estimators --datasets 40
python benchmarks/panel.py within likelihood compare --datasets 12
python benchmarks/panel.py spikes --events FILE --synapses FILE    CSV files of time,unit and of source,target
python benchmarks/panel.py adelie scaling                          time and memory; needs a quiet machine
"""

import argparse
import subprocess
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import roc_auc_score
from timing import limit_to_one_core, run_peer, time_call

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
)

SEED = 2027
SELF_COUPLING = 0.25


def make_truth(d, rng, self_coupling=SELF_COUPLING, level_count=2):
    """d same-time edges of ±0.3 to ±0.45, d lagged ones of ±0.25 to ±0.4, and a self-edge at 3 nodes in 4.

    An ordinal score varies about half as much as a spin, so with more than two levels the couplings are doubled.
    """
    scale = 1 if level_count == 2 else 2
    couplings = scale * graphs.random_graph(d, d, (0.3, 0.45), signed=True, random_state=rng).couplings
    lagged = np.diag(self_coupling * (np.arange(d) % 4 < 3))
    indices = rng.choice(np.flatnonzero(1 - np.eye(d)), d, replace=False)
    lagged.flat[indices] = rng.choice([-1, 1], d) * rng.uniform(0.25, 0.4, d)
    if level_count == 2:
        return LaggedModel(IsingModel(couplings), lagged)
    return LaggedModel(
        OrdinalModel(couplings, [1 - np.linspace(-1, 1, level_count) ** 2] * d), scale * lagged
    )


def simulate_diary(truth, subject_count, step_count, rng, missed=0.0, missing_cells=0.0):
    "Series whose subjects' fields have a standard deviation of 0.5, and a correlation of 0.64 across variables."
    d = len(truth.names)
    fields = rng.normal(0, 0.4, (subject_count, 1)) + rng.normal(0, 0.3, (subject_count, d))
    burn_in = 30 if truth.lag_couplings.any() else 0
    X = truth.simulate(step_count, subject_count, rng, subject_fields=fields, burn_in=burn_in, sweeps=15)
    X = X[rng.random(len(X)) >= missed]
    if missing_cells:
        X = X.mask(rng.random(X.shape) < missing_cells)
    return X, X.index.get_level_values("subject"), X.index.get_level_values("time")


def score_edges(true, estimated):
    "The false discovery rate, the power, and the size of the true edges that were found over their true size."
    is_hit = (true != 0) & (estimated != 0)
    return {
        "fdr": np.count_nonzero(estimated[true == 0]) / max(np.count_nonzero(estimated), 1),
        "power": is_hit.sum() / np.count_nonzero(true),
        "size": (estimated * np.sign(true))[is_hit].sum() / np.abs(true[is_hit]).sum(),
    }


def compute_coverage(truth, edges):
    "The fraction of the rows of `edges` whose interval holds the true coupling."
    names, couplings = pd.Index(truth.names), np.array([truth.couplings, *truth.lag_couplings])
    true = couplings[edges.get("lag", 0), names.get_indexer(edges.source), names.get_indexer(edges.target)]
    return ((edges.lower <= true) & (true <= edges.upper)).mean()


def summarize_rows(rows, keys):
    table = pd.DataFrame(rows).groupby(keys, sort=False)
    return table.mean().assign(datasets=table.size()).reset_index()


def measure_within(args):
    "`subjects` beside `clusters`, and the coverage of `bootstrap`'s intervals for the true edges and for all pairs."
    shapes = [(1500, 2), (250, 20), (100, 100)]
    cases = [(d, *shape, 2) for d, shape in product((8, 30), shapes)] + [(8, 5, 500, 2), (8, 250, 20, 5)]
    rows = []
    for (d, subject_count, step_count, level_count), replicate in product(cases, range(args.datasets)):
        if d == 30 and replicate >= args.datasets / 4:  # each has 15 times as many pairs
            continue
        rng = np.random.default_rng([args.seed, d, subject_count, replicate])
        truth = LaggedModel(make_truth(d, rng, level_count=level_count).same_time, np.zeros((d, d)))
        X, subjects, _ = simulate_diary(truth, subject_count, step_count, rng)
        case = {"d": d, "subjects": subject_count, "rows": step_count, "levels": level_count}
        result = bootstrap(X, n_resamples=2, subjects=subjects, n_jobs=1)
        edges, names = result.edges, pd.Index(truth.names)
        is_true = truth.couplings[names.get_indexer(edges.source), names.get_indexer(edges.target)] != 0
        pooled = IsingSubset("pseudo", n_jobs=1).fit(X, clusters=subjects).model_
        rows.append(
            case
            | score_edges(truth.couplings, result.model.couplings)
            | {
                "coverage": compute_coverage(truth, edges[is_true]),
                "coverage_all": compute_coverage(truth, edges),
            }
            | {"clusters_fdr": score_edges(truth.couplings, pooled.couplings)["fdr"]}
        )
    return summarize_rows(rows, list(case))


def repeat_rows(X, probability, rng):
    "Replace each row but a subject's first by its predecessor with `probability`. A row's distribution is unchanged."
    is_repeat = (rng.random(len(X)) < probability) & X.index.get_level_values("subject").duplicated()
    return X.iloc[np.maximum.accumulate(np.where(is_repeat, 0, np.arange(len(X))))]


def measure_estimators(args):
    "Every estimator with `subjects`, and the coverage of `IsingBayes`'s credible intervals for the true edges."
    cases = [("base", d, *shape) for d, shape in product((8, 30), [(1500, 2), (250, 20), (100, 100)])]
    cases += [
        (variant, 8, 250, 20) for variant in ("five levels", "10% of cells missing", "serial dependence")
    ]
    rows = []
    for (index, (variant, d, subject_count, step_count)), replicate in product(
        enumerate(cases), range(args.datasets)
    ):
        if d == 30 and replicate >= args.datasets / 4:  # each has four times as many edges
            continue
        rng = np.random.default_rng([args.seed, index, replicate])
        same_time = make_truth(d, rng, level_count=5 if variant == "five levels" else 2).same_time
        truth = LaggedModel(same_time, np.zeros((d, d)))
        X, subjects, _ = simulate_diary(
            truth, subject_count, step_count, rng, missing_cells=0.1 * ("cells" in variant)
        )
        if variant == "serial dependence":
            X = repeat_rows(X, 0.5, rng)
        for estimator_class in (IsingSubset, IsingLasso, IsingBayes, NodewiseLasso):
            if estimator_class is NodewiseLasso and variant == "five levels":
                continue
            fitted = estimator_class(n_jobs=1).fit(X, subjects=subjects.to_numpy())
            case = {"estimator": estimator_class.__name__, "variant": variant, "d": d}
            case |= {"subjects": subject_count, "rows": step_count}
            row = (
                case
                | score_edges(truth.couplings, fitted.model_.couplings)
                | {"converged": fitted.converged_}
            )
            if estimator_class is IsingBayes:  # an edge that `edges_` omits has no bounds, and is not covered
                edges = same_time.edges()[["source", "target"]].merge(fitted.edges_, how="left")
                row["coverage"] = compute_coverage(truth, edges)
            rows.append(row)
    return summarize_rows(rows, list(case))


def measure_lagged(args):
    "Both kinds of edge, with a fifth of the prompts missed. The coverage is that of the selected edges."
    cases = [
        ("", d, *shape, {}) for d, shape in product((8, 30), [(600, 12), (400, 20), (150, 50), (1, 5000)])
    ]
    cases += [
        ("five levels", 8, 600, 12, {"level_count": 5}),
        ("five levels", 8, 1, 5000, {"level_count": 5}),
        ("5% of cells missing", 8, 150, 50, {}),
        ("few subjects", 8, 5, 1000, {}),
        ("short", 8, 2000, 6, {}),
        ("persistent", 8, 600, 12, {"self_coupling": 0.7}),
        ("persistent", 8, 150, 50, {"self_coupling": 0.7}),
    ]
    rows = []
    for (variant, d, subject_count, step_count, options), replicate in product(cases, range(args.datasets)):
        rng = np.random.default_rng([args.seed, d, subject_count, replicate])
        truth = make_truth(d, rng, **options)
        X, subjects, times = simulate_diary(
            truth, subject_count, step_count, rng, 0.2, 0.05 * ("cells" in variant)
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            fitted = IsingLagged(n_jobs=1).fit(X, subjects=subjects, time=times)
        case = {"variant": variant or "base", "d": d, "subjects": subject_count, "rows": step_count}
        row, edges, model = dict(case), fitted.edges_, fitted.model_
        for kind, true, estimated, mask in [
            ("same_time", truth.couplings, model.couplings, edges.lag == 0),
            ("lagged", truth.lag_couplings, model.lag_couplings, edges.lag > 0),
        ]:
            scores = score_edges(true, estimated) | {"coverage": compute_coverage(truth, edges[mask])}
            row |= {f"{kind}_{name}": value for name, value in scores.items()}
        has_self_edge = truth.lag_couplings[0].diagonal() != 0
        row["self_true"] = truth.lag_couplings[0, 0, 0]
        row["self_estimate"] = (
            model.lag_couplings[0].diagonal()[has_self_edge].mean()
        )  # a missed edge counts as 0
        rows.append(row | {"warned": any("short for" in str(warning.message) for warning in caught)})
    return summarize_rows(rows, list(case))


def maximize_enumerated_likelihood(spins, has_same_time_edges):
    "Return the same-time and the lagged couplings that maximise the exact likelihood of one lag."
    d, pairs = spins.shape[1], np.triu_indices(spins.shape[1], 1)
    states = np.array(list(product([-1.0, 1.0], repeat=d)))
    products = (states[:, pairs[0]] * states[:, pairs[1]]) * has_same_time_edges
    indices = (spins > 0) @ 2 ** np.arange(d)[::-1]
    counts = np.zeros((2**d, 2**d))
    np.add.at(counts, (indices[:-1], indices[1:]), 1)
    predictors = np.column_stack([states, np.ones(2**d)])

    def compute_loss(theta):
        couplings, weights = theta[: len(pairs[0])], theta[len(pairs[0]) :].reshape(d + 1, d)
        log_probabilities = special.log_softmax(
            products @ couplings + predictors @ weights @ states.T, axis=1
        )
        residuals = counts.sum(axis=1, keepdims=True) * np.exp(log_probabilities) - counts
        gradient = np.append(residuals.sum(axis=0) @ products, predictors.T @ residuals @ states)
        return -(counts * log_probabilities).sum(), gradient

    theta = optimize.minimize(
        compute_loss, np.zeros(len(pairs[0]) + d * (d + 1)), jac=True, method="L-BFGS-B", tol=1e-13
    ).x
    couplings = np.zeros((d, d))
    couplings[pairs] = theta[: len(pairs[0])]
    return np.array([couplings + couplings.T, theta[len(pairs[0]) : -d].reshape(d, d)])


def measure_likelihood(args):
    "One series of 5000 rows, fitted without selection, beside the maximum of the enumerated likelihood."
    rows = []
    for has_same_time_edges, replicate in product((False, True), range(args.datasets)):
        rng = np.random.default_rng([args.seed, replicate])
        truth = make_truth(8, rng)
        truth = LaggedModel(IsingModel(truth.couplings * has_same_time_edges), truth.lag_couplings)
        X = truth.simulate(5000, 1, rng)
        forbidden = None if has_same_time_edges else [(r, s, 0) for r in range(8) for s in range(r)]
        edges = IsingLagged(required_edges="all", forbidden_edges=forbidden, n_jobs=1).fit(X).edges_
        names, exact = (
            pd.Index(truth.names),
            maximize_enumerated_likelihood(X.to_numpy(), has_same_time_edges),
        )
        differences = (
            edges.coupling
            - exact[edges.lag, names.get_indexer(edges.source), names.get_indexer(edges.target)]
        )
        rows.append(
            {"same_time_edges": has_same_time_edges, "max_difference": differences.abs().max()}
            | {
                "rms_difference": np.sqrt((differences**2).mean()),
                "standard_error": edges.standard_error.mean(),
            }
        )
    return summarize_rows(rows, ["same_time_edges"])


def measure_compare(args):
    "How often `compare` rejects at 0.05 when groups differ only in their fields, and when one edge is absent."
    rows = []
    for is_paired, differs in product((False, True), repeat=2):
        for replicate in range(args.datasets * (2 if differs else 10)):
            rng = np.random.default_rng([args.seed, replicate])
            couplings = np.array([graphs.chain(6, 0.35).couplings] * 2)
            couplings[1, 0, 1] = couplings[1, 1, 0] = 0.35 * (not differs)
            fields = rng.normal(0, 0.4, (2, 80, 1)) + rng.normal(0, 0.3, (2, 80, 6))
            tables = [
                LaggedModel(IsingModel(couplings[group], [-0.2 * group] * 6), np.zeros((6, 6))).simulate(
                    10, 80, rng, subject_fields=fields[0 if is_paired else group], burn_in=0
                )
                for group in range(2)
            ]
            subjects = np.arange(1600) // 10 % (80 if is_paired else 160)
            tests = compare(
                np.vstack(tables), groups=np.arange(1600) // 800, subjects=subjects, n_jobs=1
            ).tests
            rows.append({"paired": is_paired, "differs": differs} | (tests.p_value <= 0.05).to_dict())
    return summarize_rows(rows, ["paired", "differs"])


def detect_by_model(table, lags):
    "Return each directed pair's largest z score over the lags, and whether it has a selected edge."
    d, names = table.shape[1], pd.Index(table.columns.astype(str))
    edges = IsingLagged(lags, required_edges="all", n_jobs=1).fit(table).edges_.query("lag > 0")
    scores = np.zeros((d, d))
    pairs = names.get_indexer(edges.source), names.get_indexer(edges.target)
    np.maximum.at(scores, pairs, (edges.coupling / edges.standard_error).abs())
    return scores, IsingLagged(lags, n_jobs=1).fit(table).model_.lag_couplings.any(axis=0)


def detect_by_correlogram(table, lags):
    """Return each pair's largest Poisson deviate against its smoothed cross-correlogram, and its Bonferroni test.

    The baseline is a Gaussian of 10 ms whose centre has 40% of its weight (Stark and Abeles, 2009).
    """
    spikes, width = table.to_numpy(np.float32), 0.01 / (table.index[1] - table.index[0])
    reach = lags + int(4 * width) + 1
    forward = np.array([spikes[: len(spikes) - lag].T @ spikes[lag:] for lag in range(reach + 1)], float)
    counts = np.concatenate([forward[:0:-1].transpose(0, 2, 1), forward])
    hollow = 0.6 * gaussian_filter1d(np.eye(2 * reach + 1)[reach], width)[reach]
    baseline = (gaussian_filter1d(counts, width, axis=0) - hollow * counts) / (1 - hollow)
    observed, expected = (values[reach + 1 : reach + 1 + lags] for values in (counts, baseline + 1e-9))
    deviates = np.sqrt(2 * special.kl_div(observed, expected)).max(axis=0)
    tails = np.minimum(stats.poisson.sf(observed - 1, expected), stats.poisson.cdf(observed, expected))
    d = table.shape[1]
    return deviates, 2 * tails.min(axis=0) < 0.05 / (lags * d * (d - 1))


def measure_spikes(args):
    "Every bin width and number of lags on the first half of the recording, then each method's best on the second."
    events, synapses = pd.read_csv(args.events), pd.read_csv(args.synapses)
    units, middle = pd.Index(np.unique(events.unit)), events.time.max() / 2
    is_synapse = np.zeros((len(units), len(units)), bool)
    is_synapse[units.get_indexer(synapses.source), units.get_indexer(synapses.target)] = True
    is_pair = ~np.eye(len(units), dtype=bool)

    def evaluate_setting(method, half, bin_width, lags):
        table = bin_events(events.time, events.unit, bin_width, start=half * middle, stop=(half + 1) * middle)
        scores, is_found = {"IsingLagged": detect_by_model, "correlogram": detect_by_correlogram}[method](
            table, lags
        )
        hit_count, found_count = (is_found & is_synapse).sum(), (is_found & is_pair).sum()
        return (
            {"method": method, "half": half + 1, "bin_width": bin_width, "lags": lags}
            | {"auc": roc_auc_score(is_synapse[is_pair], scores[is_pair]), "found": found_count}
            | {"precision": hit_count / max(found_count, 1), "recall": hit_count / is_synapse.sum()}
        )

    rows = []
    for method in ("IsingLagged", "correlogram"):
        settings = [(0.01, 1), (0.005, 1), (0.005, 2), (0.003, 2), (0.002, 3), (0.001, 5)]
        trials = [evaluate_setting(method, 0, *setting) for setting in settings]
        best = max(trials, key=lambda row: (round(row["auc"], 3), row["precision"] * row["recall"]))
        rows += [*trials, evaluate_setting(method, 1, best["bin_width"], best["lags"])]
    return pd.DataFrame(rows)


def make_recording(n, d, lags, rng):
    "Return a planted model with `lags` lags and no same-time edge, and n rows of 0/1 from it, of which a tenth are 1."
    lagged = np.zeros((lags, d, d))
    indices = rng.choice(lagged.size, 2 * d, replace=False)
    lagged.flat[indices] = rng.choice([-1, 1], 2 * d) * rng.uniform(0.25, 0.4, 2 * d)
    truth = LaggedModel(IsingModel(np.zeros((d, d)), -1.1 + 0.8 * lagged.sum(axis=(0, 1))), lagged)
    return truth, (truth.simulate(n, 1, rng).to_numpy() > 0).astype(np.int8)


def time_adelie(args):
    "A whole fit beside adelie's nodewise lasso on the same lagged design."
    rows = []
    for n, d, lags in [(5000, 8, 1), (5000, 30, 1), (20_000, 30, 3), (100_000, 50, 2)]:
        truth, X = make_recording(n, d, lags, np.random.default_rng([args.seed, n, d]))
        design = np.hstack([X[lags - lag : n - lag] for lag in range(lags + 1)])
        with limit_to_one_core():
            result = run_peer("adelie", X=design, response_count=d)
            IsingLagged(lags).fit(X[:500])
            seconds, fitted = time_call(partial(IsingLagged(lags).fit, X))
        for method, elapsed, estimated in [
            ("adelie", float(result["seconds"]), result["couplings"][:, d:].T.reshape(lags, d, d)),
            ("IsingLagged", seconds, fitted.model_.lag_couplings),
        ]:
            case = {"n": n, "d": d, "lags": lags, "method": method, "seconds": elapsed}
            rows.append(case | score_edges(truth.lag_couplings, estimated))
    return pd.DataFrame(rows)


FIT_SCRIPT = """
import sys, time, numpy as np
from penising_nb import IsingLagged
X, lags, subject_count = np.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
subjects = np.arange(len(X)) * subject_count // len(X)
IsingLagged(lags, n_jobs=1).fit(X[:2000], subjects=np.arange(2000) % min(subject_count, 2))
start = time.perf_counter()
IsingLagged(lags, n_jobs=1).fit(X, subjects=subjects)
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def time_scaling(args):
    "The time and the peak memory of a new process, as the rows and the subjects grow. Needs Linux."
    cases = [(100, 3, n, 1) for n in (250_000, 500_000, 1_000_000)]
    cases += [(20, 1, 50 * count, count) for count in (250, 1000, 4000)]
    path, rows = args.out / "panel_recording.npy", []
    for d, lags, n, subject_count in cases:
        np.save(path, make_recording(n, d, lags, np.random.default_rng([args.seed, d]))[1])
        command = [sys.executable, "-c", FIT_SCRIPT, path, str(lags), str(subject_count)]
        with limit_to_one_core():
            seconds, kibibytes = map(float, subprocess.check_output(command).split())
        rows.append(
            {
                "d": d,
                "lags": lags,
                "n": n,
                "subjects": subject_count,
                "seconds": seconds,
                "gib": kibibytes / 2**20,
            }
        )
    path.unlink()
    return pd.DataFrame(rows)


PARTS = {
    "within": measure_within,
    "estimators": measure_estimators,
    "lagged": measure_lagged,
    "likelihood": measure_likelihood,
    "compare": measure_compare,
    "spikes": measure_spikes,
    "adelie": time_adelie,
    "scaling": time_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--datasets", type=int, default=20, help="for each design")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--events", type=Path)
    parser.add_argument("--synapses", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    args = parser.parse_args()
    if "spikes" in args.parts and not (args.events and args.synapses):
        parser.error("spikes needs --events and --synapses")
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        table = PARTS[part](args).round(4)
        table.to_csv(args.out / f"panel_{part}.csv", index=False)
        print(table.to_string(index=False))
