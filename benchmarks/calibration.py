"""Measure the coverage of the intervals and the level and power of the tests, by simulation.

    python benchmarks/calibration.py size        # compare, when the couplings are equal
    python benchmarks/calibration.py gaps        # the same, with missing cells
    python benchmarks/calibration.py harder      # the same, with two difficulties at once
    python benchmarks/calibration.py small       # the same, with 10 rows per group, at 5% and 1%
    python benchmarks/calibration.py real FILE…  # the same, on random splits of real tables
    python benchmarks/calibration.py power       # compare, against the permutation test
    python benchmarks/calibration.py coverage    # bootstrap's intervals for couplings
    python benchmarks/calibration.py centrality  # and for centralities
    python benchmarks/calibration.py dense       # and for strength, on dense graphs of weak edges
    python benchmarks/calibration.py stability
    python benchmarks/calibration.py communities   # recovery of planted communities
    python benchmarks/calibration.py bridges       # bootstrap's intervals for bridge measures
    python benchmarks/calibration.py bridge_tests  # compare's tests of them
    python benchmarks/calibration.py effects       # bootstrap's intervals for the effects of covariates

Each writes results/calibration_PART.csv. Unless a case says otherwise, each data set comes from a new
random graph of 8 variables and 8 edges of ±0.3 to ±0.6, with fields on ±0.3, and a group has 400 rows.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score

from penising_nb import IsingLasso, IsingModel, IsingSubset, NodewiseLasso, graphs
from penising_nb._core.parallel import run_tasks
from penising_nb._data.design import SamplingDesign
from penising_nb._inference.groups import pool_groups, stack_groups
from penising_nb._inference.score_test import run_score_test
from penising_nb.bayes import IsingBayes
from penising_nb.estimator import DataWarning
from penising_nb.exact import all_states
from penising_nb.resampling import bootstrap, compare, stability
from penising_nb.tables import read_table

SEED = 1404  # no constant of the package was chosen on the data that this seed gives
LEVEL = 0.05
DRAW_COUNT = 199  # a test's size is the same for any number of draws that makes 5% attainable
ROW_COUNT = 400
STATES = all_states(8).astype(float)
FAST_ESTIMATOR = IsingSubset(refit="pseudo")


# Simulated rows


def make_random_model(rng, sizes=(0.3, 0.6)):
    return graphs.random_graph(8, 8, sizes, signed=True, field=0.3, random_state=rng)


def draw_rows(model, n, rng, shift=0.0):
    "Draw `n` exact rows from `model`, with `shift` added to its fields."
    energies = np.sum(STATES @ model.couplings * STATES, axis=1) / 2 + STATES @ (model.fields + shift)
    return STATES[rng.choice(len(STATES), n, p=softmax(energies))]


def mask_cells(rows, probabilities, rng):
    return np.where(rng.random(rows.shape) < probabilities, np.nan, rows)


def draw_weighted_rows(model, n, rng):
    "Return rows and sampling weights. Rows whose first two spins agree are a third as likely to be sampled."
    rows = draw_rows(model, 6 * n, rng)
    probabilities = np.where(rows[:, 0] == rows[:, 1], 1 / 3, 1) * rng.lognormal(0, 0.6, len(rows))
    sampled_rows = rng.choice(len(rows), n, p=probabilities / probabilities.sum())
    return rows[sampled_rows], 1 / probabilities[sampled_rows]


def draw_clustered_rows(model, n, rng):
    "Return rows and labels for clusters of five; a row repeats its cluster's first with probability 0.6."
    rows, clusters = draw_rows(model, n, rng), np.arange(n) // 5
    return np.where(rng.random((n, 1)) < 0.6, rows[5 * clusters], rows), clusters


def draw_series(model, n, rng):
    "Return rows that repeat the previous row with probability 0.6."
    source_rows = np.where(rng.random(n) < 0.6, 0, np.arange(n))
    return draw_rows(model, n, rng)[np.maximum.accumulate(source_rows)]


# The size of the score test


def compute_rejections(tables, rng, paired=False, **design):
    "Return which tests of `compare` reject. The p-values do not depend on the estimator, so none is fitted."
    groups = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    pooled = pool_groups(stack_groups(np.vstack(tables), groups, SamplingDesign(**design)), paired)
    test_result = run_score_test(pooled, DRAW_COUNT, rng)
    structure, strength = test_result.p_values <= LEVEL
    families = {"any edge": test_result.edges, "any node": test_result.nodes}
    result = {name: family.p_adjusted.min() <= LEVEL for name, family in families.items()}
    return {"structure": structure, "strength": strength} | result


def simulate_equal_couplings(
    rng, sizes=(ROW_COUNT, ROW_COUNT), shifts=(0, 0), graph=make_random_model, missing=0.0
):
    model = graph(rng)
    tables = [draw_rows(model, n, rng, shift) for n, shift in zip(sizes, shifts)]
    return compute_rejections([mask_cells(tables[0], missing, rng), *tables[1:]], rng)


def make_rare_model(rng):
    "Return a chain in which about 6% of the spins are +1."
    return IsingModel(graphs.chain(8, 0.45).couplings, np.full(8, -0.8))


def make_dense_model(rng):
    "Return a model in which every pair is weakly coupled."
    upper = np.triu(rng.uniform(0.04, 0.2, (8, 8)), 1)
    return IsingModel(upper + upper.T)


def simulate_weighted_groups(rng):
    model = make_random_model(rng)
    first, weights = draw_weighted_rows(model, ROW_COUNT, rng)
    weights = np.append(weights, 5000 * rng.gamma(2, size=ROW_COUNT))
    return compute_rejections([first, draw_rows(model, ROW_COUNT, rng)], rng, sample_weight=weights)


def simulate_paired_groups(rng):
    model = make_random_model(rng)
    before = draw_rows(model, ROW_COUNT, rng)
    after = np.where(rng.random((ROW_COUNT, 1)) < 0.6, before, draw_rows(model, ROW_COUNT, rng))
    return compute_rejections([before, after], rng, paired=True)


def simulate_clustered_groups(rng):
    model = make_random_model(rng)
    first, clusters = draw_clustered_rows(model, 2 * ROW_COUNT, rng)
    clusters = np.append(clusters, 2 * ROW_COUNT + np.arange(ROW_COUNT))
    return compute_rejections([first, draw_rows(model, ROW_COUNT, rng)], rng, clusters=clusters)


def simulate_confounded_groups(rng):
    "A category shifts all the fields, and is common in one group only."
    model, tables, categories = make_random_model(rng), [], []
    for shifted in (ROW_COUNT // 2, ROW_COUNT // 10):
        tables.append(
            np.vstack([draw_rows(model, shifted, rng, 0.6), draw_rows(model, ROW_COUNT - shifted, rng, -0.2)])
        )
        categories.append(np.arange(ROW_COUNT) < shifted)
    return compute_rejections(tables, rng, covariates=np.concatenate(categories))


SIZE = {
    "identical groups": simulate_equal_couplings,
    "fields 0.45 apart": partial(simulate_equal_couplings, shifts=(0, -0.45)),
    "100 rows against 1000": partial(simulate_equal_couplings, sizes=(100, 1000)),
    "rare items": partial(simulate_equal_couplings, graph=make_rare_model),
    "sampling weights": simulate_weighted_groups,
    "pairs": simulate_paired_groups,
    "three groups": partial(simulate_equal_couplings, sizes=(300, 300, 300), shifts=(0, 0.3, -0.3)),
}
HARDER = {
    "rare items, rarer in one group": partial(
        simulate_equal_couplings, graph=make_rare_model, shifts=(0, 0.3)
    ),
    "100 against 1000, fields apart": partial(simulate_equal_couplings, sizes=(100, 1000), shifts=(-0.45, 0)),
    "dense and weak, fields apart": partial(
        simulate_equal_couplings, graph=make_dense_model, shifts=(0, -0.3)
    ),
    "one group in clusters": simulate_clustered_groups,
    "a confounder": simulate_confounded_groups,
}
MISSING = {
    "35% missing in one group": partial(simulate_equal_couplings, missing=0.35),
    "85% of one column missing": partial(simulate_equal_couplings, missing=0.85 * np.eye(8)[0]),
}


def simulate_random_split(table, rng):
    "Compare a random third of the rows with the rest."
    return compute_rejections(np.split(rng.permutation(table), [len(table) // 3]), rng)


def simulate_small_groups(rng, graph=make_random_model, shift=0.0, paired=False):
    "Return which tests reject at 5% and at 1%, for two groups of 10 rows."
    model = graph(rng)
    table = np.vstack([draw_rows(model, 10, rng), draw_rows(model, 10, rng, shift)])
    pooled = pool_groups(stack_groups(table, np.repeat([0, 1], 10), SamplingDesign()), paired)
    result = run_score_test(pooled, DRAW_COUNT, rng)
    p_values = dict(
        zip(("structure", "strength", "any node"), (*result.p_values, result.nodes.p_adjusted.min()))
    )
    return {f"{test} at {level:.0%}": p <= level for level in (LEVEL, 0.01) for test, p in p_values.items()}


SMALL = {
    "identical groups": simulate_small_groups,
    "pairs": partial(simulate_small_groups, paired=True),
    "fields 0.45 apart": partial(simulate_small_groups, shift=-0.45),
    "a chain, fields 0.45 apart": partial(
        simulate_small_groups, graph=lambda rng: graphs.chain(8, 0.5), shift=-0.45
    ),
}


# Power


def simulate_power(rng, change):
    first = make_random_model(rng)
    second = IsingModel(change(first.couplings.copy(), rng), first.fields)
    tables = draw_rows(first, ROW_COUNT, rng), draw_rows(second, ROW_COUNT, rng)
    result = {}
    for name, method in [("score test", "auto"), ("permutation", "permutation")]:
        result = compare(*tables, FAST_ESTIMATOR, 59, random_state=rng, n_jobs=1, method=method)
        result |= {f"{name}: {test}": p <= LEVEL for test, p in result.tests["p_value"].items()}
        rejected = result.edges[result.edges["p_adjusted"] <= LEVEL]
        r, s = (pd.Index(first.names).get_indexer(rejected[end]) for end in ("source", "target"))
        result[f"{name}: an unchanged edge"] = (first.couplings == second.couplings)[r, s].any()
    return result


def scale_random_edge(couplings, rng, factor):
    r, s = rng.choice(np.argwhere(couplings))
    couplings[r, s] = couplings[s, r] = factor * couplings[r, s]
    return couplings


POWER = {
    "one edge removed": partial(simulate_power, change=partial(scale_random_edge, factor=0)),
    "one edge halved": partial(simulate_power, change=partial(scale_random_edge, factor=0.5)),
    "all edges a fifth weaker": partial(simulate_power, change=lambda couplings, rng: 0.8 * couplings),
}


# Coverage

BANDS = {"zero": (-1, 0), "weak": (0, 0.25), "middling": (0.25, 0.7), "strong": (0.7, np.inf)}


def simulate_coverage(rng, estimator, observe):
    "Return, for each band of couplings, whether each interval covers the true value."
    truth = make_random_model(rng, sizes=(0.05, 1.1))
    table, design = observe(truth, rng)
    edges = bootstrap(table, estimator, 2, random_state=rng, n_jobs=1, **design).edges
    r, s = (pd.Index(truth.names).get_indexer(edges[end]) for end in ("source", "target"))
    true_values = truth.couplings[r, s]
    covered = ((edges["lower"] <= true_values) & (true_values <= edges["upper"])).to_numpy()
    return {
        band: covered[(low < abs(true_values)) & (abs(true_values) <= high)]
        for band, (low, high) in BANDS.items()
    }


def name_design_argument(name, rows_and_argument):
    return rows_and_argument[0], {name: rows_and_argument[1]}


TABLES = {
    "complete": lambda model, rng: (draw_rows(model, ROW_COUNT, rng), {}),
    "20% missing": lambda model, rng: (mask_cells(draw_rows(model, ROW_COUNT, rng), 0.2, rng), {}),
    "sampling weights": lambda model, rng: name_design_argument(
        "sample_weight", draw_weighted_rows(model, ROW_COUNT, rng)
    ),
    "clusters": lambda model, rng: name_design_argument(
        "clusters", draw_clustered_rows(model, 2 * ROW_COUNT, rng)
    ),
    "a series": lambda model, rng: (draw_series(model, 3 * ROW_COUNT, rng), {}),
}
ESTIMATORS = {
    "IsingSubset": IsingSubset(),
    "NodewiseLasso": NodewiseLasso(),
    "IsingLasso": IsingLasso(),
    "IsingBayes": IsingBayes(),
}
COVERAGE = {
    f"{name}, {kind}": partial(simulate_coverage, estimator=estimator, observe=observe)
    for name, estimator in ESTIMATORS.items()
    for kind, observe in TABLES.items()
}


def simulate_centrality_coverage(rng):
    truth = make_random_model(rng)
    result = bootstrap(
        draw_rows(truth, 1000, rng), FAST_ESTIMATOR, 100, random_state=rng, n_jobs=1
    ).centrality
    true_values = (
        truth.centrality().stack().loc[list(zip(result["variable"], result["measure"]))].fillna(0).to_numpy()
    )
    covered = (result["lower"] <= true_values) & (true_values <= result["upper"])
    return {measure: is_covered.to_numpy() for measure, is_covered in covered.groupby(result["measure"])}


def simulate_dense_coverage(rng, d=20, table_count=10):
    "Return whether strength intervals cover each of three targets, over `table_count` tables of one graph."
    upper = np.triu(rng.uniform(0.02, 0.15, (d, d)) * (rng.random((d, d)) < 0.5), 1)
    truth = IsingModel(upper + upper.T)
    strengths, selectable_strengths = [], []
    for _ in range(table_count):
        result = bootstrap(truth.sample(500, rng), FAST_ESTIMATOR, 100, random_state=rng, n_jobs=1)
        edges = result.edges
        r, s = (pd.Index(truth.names).get_indexer(edges[end]) for end in ("source", "target"))
        sizes = truth.couplings[r, s] * np.where(edges["coupling"] != 0, 1, edges["frequency"])
        selectable_strengths.append(np.bincount(r, sizes, d) + np.bincount(s, sizes, d))
        strengths.append(result.centrality.query("measure == 'strength'")[["estimate", "lower", "upper"]].T)
    estimates, lower_limits, upper_limits = np.swapaxes(strengths, 0, 1)
    targets = {
        "true strength": truth.couplings.sum(axis=0),
        "true strength over selectable edges": np.array(selectable_strengths),
        "expected estimate": (estimates.sum(axis=0) - estimates) / (table_count - 1),  # from the other tables
    }
    return {name: (lower_limits <= target) & (target <= upper_limits) for name, target in targets.items()}


# Stability


def simulate_cs_coefficients(rng, couplings):
    table = IsingModel(couplings + couplings.T).sample(3000, rng)
    return stability(table, FAST_ESTIMATOR, 500, random_state=rng, n_jobs=1).cs.to_dict()


def make_hub_couplings():
    "Return the upper couplings of three connected hubs with five leaves each."
    couplings = np.zeros((18, 18))
    couplings[np.repeat([0, 1, 2], 5), np.arange(3, 18)] = couplings[[0, 1], [1, 2]] = 0.4
    return couplings


STABILITY = {
    "three hubs": partial(simulate_cs_coefficients, couplings=make_hub_couplings()),
    "a ring": partial(simulate_cs_coefficients, couplings=0.4 * np.roll(np.eye(18), 1, axis=1)),
}

# Running

# Communities, bridges and effects

PLANTED = np.arange(18) // 6
BRIDGE_MEASURES = ["bridge_strength", "bridge_expected_influence"]


def make_planted_model(rng, bridge_sizes=(0.2, 0.4)):
    "Return three communities of six, each a ring with two chords of ±0.25 to ±0.45, and four bridges."
    upper = np.zeros((18, 18))
    block = np.array([(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (0, 5), (0, 3), (1, 4)])
    within = np.vstack([block + first for first in (0, 6, 12)])
    between = rng.choice(np.argwhere(PLANTED[:, None] < PLANTED), 4, replace=False)
    upper[*within.T] = rng.uniform(0.25, 0.45, len(within))
    upper[*between.T] = rng.uniform(*bridge_sizes, 4) * rng.choice([-1, 1], 4)
    signs = rng.choice([-1, 1], 18)  # reverse-keyed variables
    return IsingModel((upper + upper.T) * np.outer(signs, signs), rng.uniform(-0.3, 0.3, 18))


def simulate_communities(rng, n):
    result = bootstrap(make_planted_model(rng).sample(n, rng), FAST_ESTIMATOR, 20, random_state=rng, n_jobs=1)
    score = adjusted_rand_score(PLANTED, result.communities["community"])
    return {
        "exact": score == 1,
        "adjusted Rand index": score,
        "item stability": result.communities["frequency"],
    }


def simulate_bridge_coverage(rng, n, bridge_sizes=(0.2, 0.4)):
    "Return whether each interval covers, for all variables and for those that have a true bridge."
    truth = make_planted_model(rng, bridge_sizes)
    result = bootstrap(
        truth.sample(n, rng), FAST_ESTIMATOR, 100, random_state=rng, n_jobs=1, node_groups=PLANTED
    )
    true_values, covered = truth.centrality(PLANTED), {}
    for measure in BRIDGE_MEASURES:
        table = result.centrality[result.centrality["measure"] == measure].set_index("variable")
        is_covered = true_values[measure].between(table["lower"], table["upper"])
        covered[f"{measure}: all"] = is_covered
        covered[f"{measure}: bridges"] = is_covered[true_values["bridge_strength"] > 0]
    return covered


def simulate_bridge_tests(rng, removes_bridge, shift=0.0):
    "Return whether any variable is rejected after adjustment, with 1000 rows in each group."
    first = make_planted_model(rng)
    couplings = first.couplings.copy()
    if removes_bridge:
        r, s = rng.choice(np.argwhere((PLANTED[:, None] < PLANTED) & (couplings != 0)))
        couplings[r, s] = couplings[s, r] = 0
    tables = first.sample(1000, rng), IsingModel(couplings, first.fields + shift).sample(1000, rng)
    bridges = compare(
        *tables, FAST_ESTIMATOR, DRAW_COUNT, random_state=rng, n_jobs=1, node_groups=PLANTED
    ).bridges
    return dict(bridges.groupby("measure", sort=False)["p_adjusted"].min() <= LEVEL)


def simulate_effect_coverage(rng, missing=0.0, cluster_size=1):
    "Two correlated covariates shift the fields. In a cluster, a row repeats the first with probability 0.6."
    graph, effects = make_random_model(rng, (0.05, 0.6)), rng.uniform(-0.4, 0.4, (8, 2))
    clusters = np.arange(ROW_COUNT * min(cluster_size, 2)) // cluster_size
    category = rng.random(clusters[-1] + 1) < 0.3
    covariates = np.column_stack([category, category + rng.normal(size=len(category))])[clusters]
    truth = IsingModel(graph.couplings, graph.fields, effects=effects)
    rows = truth.sample(len(clusters), rng, covariates=covariates)
    rows = np.where(rng.random((len(rows), 1)) < 0.6, rows[cluster_size * clusters], rows)
    design = {"covariates": covariates, "clusters": clusters}
    table = bootstrap(
        mask_cells(rows, missing, rng), FAST_ESTIMATOR, 2, random_state=rng, n_jobs=1, **design
    ).effects
    covered = ((table["lower"] <= effects.ravel()) & (effects.ravel() <= table["upper"])).to_numpy()
    return {"binary covariate": covered[::2], "continuous covariate": covered[1::2]}


COMMUNITIES = {f"{n} rows": partial(simulate_communities, n=n) for n in (250, 500, 1000)}
BRIDGES = {f"{n} rows": partial(simulate_bridge_coverage, n=n) for n in (500, 1000)}
BRIDGES["1000 rows, weak bridges"] = partial(simulate_bridge_coverage, n=1000, bridge_sizes=(0.05, 0.2))
BRIDGE_TESTS = {
    "identical groups": partial(simulate_bridge_tests, removes_bridge=False),
    "different fields": partial(simulate_bridge_tests, removes_bridge=False, shift=-0.3),
    "one bridge removed": partial(simulate_bridge_tests, removes_bridge=True),
}
EFFECTS = {
    "complete": simulate_effect_coverage,
    "20% missing": partial(simulate_effect_coverage, missing=0.2),
    "clusters": partial(simulate_effect_coverage, cluster_size=5),
}

PARTS = {  # the cases, and the data sets for each
    "size": (SIZE, 400),
    "harder": (HARDER, 400),
    "gaps": (MISSING, 400),
    "small": (SMALL, 400),
    "dense": ({"20 variables, 500 rows": simulate_dense_coverage}, 4),
    "real": ({}, 400),
    "power": (POWER, 100),
    "coverage": (COVERAGE, 40),
    "centrality": ({"IsingSubset, 1000 rows": simulate_centrality_coverage}, 100),
    "stability": (STABILITY, 5),
    "communities": (COMMUNITIES, 50),
    "bridges": (BRIDGES, 60),
    "bridge_tests": (BRIDGE_TESTS, 100),
    "effects": (EFFECTS, 80),
}


def run_replicate(measure, seed):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return measure(np.random.default_rng(seed))


def summarize_results(case, results):
    "Yield a row per measure. A data set may give several values, so standard errors cluster by data set."
    for measure in results[0]:
        sums = np.array([np.sum(result[measure]) for result in results], float)
        counts = np.array([np.size(result[measure]) for result in results])
        mean = sums.sum() / counts.sum()
        yield case, measure, len(results), mean, np.linalg.norm(sums - mean * counts) / counts.sum()


def read_binary_columns(path):
    table = read_table(path)
    codes = table.loc[:, table.nunique() == 2].apply(lambda column: pd.factorize(column)[0])
    return codes.where(codes >= 0).to_numpy(float)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("files", nargs="*", type=Path, help="for `real`: their two-valued columns are used")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of data sets")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parent / "results", help="output directory"
    )
    options, rows = parser.parse_args(), []
    cases, count = PARTS[options.part]
    if options.part == "real":
        cases = {
            path.stem: partial(simulate_random_split, read_binary_columns(path)) for path in options.files
        }
    for number, (case, measure) in enumerate(cases.items()):
        seeds = [[options.seed, number, k] for k in range(max(2, round(count * options.scale)))]
        rows += summarize_results(case, list(run_tasks(partial(run_replicate, measure), seeds, 1, case)))
    table = pd.DataFrame(rows, columns=["case", "measure", "data_sets", "mean", "standard_error"]).round(4)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / f"calibration_{options.part}.csv", index=False)
    print(table.pivot_table("mean", "case", "measure", sort=False).round(3).to_string())


if __name__ == "__main__":
    main()
