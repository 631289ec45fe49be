"""The report's page is self-contained, escaped, and consistent with its run."""

import contextlib
import html
import re
import shutil
import warnings
from unittest.mock import patch
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from playwright.sync_api import sync_playwright

from penising_nb import IsingLasso, IsingModel, IsingSubset, NodewiseLasso, bayes, check_fit, reporting
from penising_nb._report import analysis as analysis_module
from penising_nb._report import figures as figures_module
from penising_nb._report import outputs
from penising_nb._report import page as page_module
from penising_nb._report.summary import assess_fit, list_findings
from penising_nb._selection import criteria
from penising_nb.bayes import IsingBayes
from penising_nb.estimator import DataWarning
from penising_nb.graphs import chain, star
from penising_nb.plots import shared_layout
from penising_nb.reporting import report
from penising_nb.resampling import bootstrap

X = pd.DataFrame(chain(4, 0.6).sample(400, random_state=0), columns=["<b>x</b>", "$y$", "{{ z }}", "a_b"])
rng = np.random.default_rng(0)
CLAIMS = {
    "weights": "sampling weights",
    "clusters": "within clusters",
    "serial": "serial dependence",
    "missing": "missing at random",
    "covariates": "linear function of <i>age",
    "subset": "Edges were selected by forward",
    "bayes": "spike-and-slab",
    "nodewise": "OR rule (van Borkulo et al., 2014)",
    "lasso": "L1 penalty of 0.1 and",
    "score": "score test",
    "permutation": "network comparison test",
    "paired": "paired groups",
}
GROUP_LABELS = ["<u>", "v"] * 200


@pytest.fixture
def write_report(tmp_path, monkeypatch):
    monkeypatch.setattr("penising_nb.resampling.MIN_SUBSAMPLES", 20)  # for speed

    def write_report(X=X, draw=False, **options):
        "Figures take most of the time, so they and the files are skipped unless `draw`."
        with contextlib.nullcontext() if draw else patch.object(reporting, "draw_figures", return_value={}):
            result = report(X, tmp_path / "report.html", n_resamples=10, files=draw, **options)
        return result, result.path.read_text(encoding="utf-8")

    return write_report


def extract_text(markup):
    return " ".join(html.unescape(re.sub("<.*?>", "", markup)).split())


def extract_cells(page, table):
    rows = re.search(f'id="{table}-table".*?<tbody>(.*?)</tbody>', page, re.S)[1]
    return [
        [extract_text(cell) for cell in re.findall("<td.*?</td>", row)] for row in rows.strip().splitlines()
    ]


def extract_summary(page):
    return extract_text(re.search('<section id="summary">.*?</section>', page, re.S)[0])


@pytest.fixture(scope="module")
def full_report(tmp_path_factory):
    "A report with figures, files, three groups, covariates and long names."
    table = X.rename(columns={"a_b": "how often did you have trouble falling asleep"})
    path = tmp_path_factory.mktemp("report") / "wave #1.html"
    options = {
        "title": "<script>",
        "groups": dict.fromkeys(table, "<em>"),
        "covariates": {"age": np.arange(400) % 7},
    }
    with patch.object(figures_module, "plot_network", wraps=figures_module.plot_network) as plot:
        result = report(table, path, by=["<u>", "v", "w", "w"] * 100, n_resamples=10, **options)
    return result, path.read_text(encoding="utf-8"), plot.call_args_list


def test_page_is_self_contained_and_escapes_names(full_report):
    result, page, _ = full_report
    assert not re.search("<(b|u|em|script|link)>|https?://", page)
    assert all(url.startswith("data:") for url in re.findall('(?:src|srcset)="(.*?)"', page))
    assert [row[0] for row in extract_cells(page, "variables")] == result.model.names
    assert all('class="how"' in part for part in page.split("<section")[1:]) and not plt.get_fignums()


def test_page_links_to_each_file_beside_it(full_report):
    result, page, _ = full_report
    files = {path.name.removeprefix("wave #1_"): path for path in result.path.parent.glob("*_*")}
    assert {unquote(url) for url in re.findall('href="([^#].*?)"', page)} == {
        path.name for path in files.values()
    }
    assert IsingModel.load(files["model.json"]) == result.model
    np.testing.assert_allclose(pd.read_csv(files["edges.csv"])["coupling"], result.model.edges()["coupling"])
    assert len(pd.read_csv(files["differences.csv"])) == 6
    assert b"/MediaBox [ 0 0 252 " in files["network_column.pdf"].read_bytes()
    assert b"/Type3" not in files["network.pdf"].read_bytes()
    paragraph = extract_text(re.search('<p id="paragraph">(.*?)</p>', page, re.S)[1])
    assert files["methods.txt"].read_text(encoding="utf-8").startswith(f"{paragraph}\n\nBarbieri")


def test_stale_files_of_an_earlier_report_are_removed(write_report, tmp_path):
    for name in "report.html", "report_tests.csv", "report_notes.csv":
        (tmp_path / name).write_text("earlier")
    write_report(X.iloc[:, :2], draw=True)
    assert not (tmp_path / "report_tests.csv").exists() and (tmp_path / "report_notes.csv").exists()


MEASURE_PAGE_SCRIPT = """() => {
    const table = document.querySelector("#intervals-table"), box = table.parentElement;
    getSelection().selectAllChildren(table);
    box.scrollLeft = box.scrollWidth;
    return {
        pageWidth: document.documentElement.scrollWidth,
        images: [...document.images].map(image => [image.getBoundingClientRect().right, image.width / image.naturalWidth]),
        copiedText: getSelection().toString(),
        scrollLeft: box.scrollLeft,
        hasScrollHint: getComputedStyle(box, "::before").display !== "none",
        nameOffsets: [...table.rows[1].cells].slice(0, 2).map(cell => cell.getBoundingClientRect().left),
    };
}"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_page_is_legible_and_copyable_in_a_browser(full_report):
    _, page, _ = full_report
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width in 390, 1280:
            tab = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            tab.set_content(page)
            measured = tab.evaluate(MEASURE_PAGE_SCRIPT)
            right_edges, scales = np.transpose(measured["images"])
            assert measured["pageWidth"] == width and right_edges.max() <= width
            assert scales.min() * 8 * 96 / 72 >= 10  # an 8-point label is at least 10 px
            assert measured["hasScrollHint"] == (measured["scrollLeft"] > 0) == (width == 390)
            assert 0 < measured["nameOffsets"][0] < measured["nameOffsets"][1]
            copied_rows = [line.split("\t") for line in measured["copiedText"].strip().splitlines()]
            assert copied_rows[1:] == extract_cells(page, "intervals") and len(copied_rows) > 3


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        IsingSubset(),
        NodewiseLasso(),
        IsingLasso("pseudo", 0.2, 0),
        IsingLasso("gaussian", 0.2, 0),
        IsingLasso(alpha=0.2, threshold=0),
    ],
    ids=repr,
)
def test_each_estimate_is_beside_its_own_interval(write_report, tmp_path, estimator):
    "A penalty of 0.2 shrinks the couplings to well outside their confidence intervals."
    drawn = {}

    def draw_intervals(analysis, style):
        for name in "edges", "strength":
            lines, dots = figures_module._list_drawings(analysis, style)[name](width=None).collections
            bounds = np.array(lines.get_segments())[:, :, 0]
            drawn[name] = np.column_stack([dots.get_offsets()[:, 0], bounds])
        plt.close("all")
        return {"network": figures_module.FigurePair(*2 * [figures_module.RenderedFigure(b"", b"", 1)])}

    skip_stability = patch.object(analysis_module, "stability", return_value=None)
    with patch.object(reporting, "draw_figures", draw_intervals), skip_stability:
        result, page = write_report(draw=True, estimator=estimator)
    if estimator is None:
        edges = result.estimator.edges_.query("probability > 0.5").rename(columns={"coupling": "estimate"})
        strengths = result.estimator.strengths_.rename(columns={"strength": "estimate"})
    else:
        edges = result.bootstrap.edges.query("coupling != 0")
        strengths = result.bootstrap.centrality.query("measure == 'strength'")
    edges, strengths = (
        table.sort_values("estimate", key=abs, ascending=False)[["estimate", "lower", "upper"]].to_numpy()
        for table in (edges, strengths)
    )
    assert len(edges) >= 3 and ((edges[:, 1] < edges[:, 0]) & (edges[:, 0] < edges[:, 2])).all()
    np.testing.assert_allclose(drawn["edges"], edges)
    np.testing.assert_allclose(drawn["strength"], strengths)
    np.testing.assert_allclose(
        np.array(extract_cells(page, "intervals"))[:, 2:5].astype(float), edges, atol=0.0051
    )
    assert "{:.2f} [{:.2f}, {:.2f}]".format(*edges[0]) in extract_summary(page)
    assert page.count(">lower</th>") == 1
    tables = [table for table in map(pd.read_csv, tmp_path.glob("*.csv")) if "lower" in table]
    assert len(tables) == 2
    for table in tables:
        index, expected = table.columns.get_loc("lower"), edges if "source" in table else strengths
        np.testing.assert_allclose(table.iloc[:, index - 1 : index + 2], expected)


def test_default_fits_bayes_once_and_resamples_with_subset(write_report):
    with patch.object(bayes, "sample_posterior", wraps=bayes.sample_posterior) as sampler:
        result, page = write_report(by=GROUP_LABELS, method="permutation", n_permutations=19)
    assert sampler.call_count == 1 and "Estimator: IsingBayes" in result.summary()
    assert "Estimator: IsingBayes" in extract_summary(page)
    assert "coefficients are those of IsingSubset" in page and "networks use IsingSubset" in page


def test_default_is_subset_beyond_the_limit_of_bayes(write_report, monkeypatch):
    for module in analysis_module, outputs:
        monkeypatch.setattr(module, "BAYES_LIMIT", (3, ""))
    result, page = write_report()
    for text in result.summary(), extract_summary(page):
        assert re.search("Estimator: IsingSubset.* IsingBayes takes at most 3 variables", text)


def test_summary_concludes_on_edges_centrality_fit_and_groups(write_report):
    equal = extract_summary(write_report(by=GROUP_LABELS)[1])
    for conclusion in (
        "Reliable edges: 3 of 3",
        "ranking by strength is",
        "no misfit",
        "No difference between",
    ):
        assert conclusion in equal
    flipped = X.assign(a_b=X["a_b"] * np.resize([1, -1], 400))
    differing = extract_summary(write_report(flipped, by=GROUP_LABELS)[1])
    assert "groups' couplings differ." in differing and "'{{ z }} – a_b'" in differing
    assert "nearly equals" not in equal + differing


def test_fit_finding_detects_excess_zeros_and_rarely_a_true_model():
    def assess(spins):
        fitted = IsingSubset().fit(spins)
        return assess_fit(check_fit(fitted, spins), fitted)

    model = IsingModel(chain(8, 0.3).couplings, np.full(8, -0.2))
    assert sum("no misfit" in assess(model.sample(400, seed)).conclusion for seed in range(20)) >= 18
    generator = np.random.default_rng(1)
    spins = np.where(generator.random((1000, 1)) < 0.25, 0, generator.integers(2, size=(1000, 12)))
    finding = assess(spins)
    assert "row totals" in finding.conclusion and "of rows have a total of" in finding.evidence


def test_summary_flags_a_hub_that_nearly_equals_the_label(write_report):
    generator = np.random.default_rng(2)
    labels = generator.integers(2, size=1000)
    flips = generator.random((1000, 5)) < [0.25, 0.25, 0.02, 0.25, 0.25]
    table = pd.DataFrame(labels[:, None] ^ flips, columns=["a", "b", "proxy", "c", "d"])
    summary = extract_summary(write_report(table, by=labels)[1])
    assert "'proxy' nearly equals the label 'group'" in summary and "strength has rank 1" in summary
    assert "is 4 there, against 0 in group 0, 0 in group 1" in summary
    assert f"explains {np.corrcoef(labels, table['proxy'])[0, 1] ** 2:.0%} of its" in summary


@pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")
def test_group_tables_are_complete_or_say_so_and_mark_bounded_edges(write_report, monkeypatch):
    table = pd.DataFrame(chain(18, 0.6).sample(400, random_state=1)).add_prefix("q")
    table.loc[::2, "q17"] = table.loc[::2, ["q16", "q17"]].max(axis=1)
    monkeypatch.setattr(analysis_module, "stability", lambda *_, **__: None)
    result, page = write_report(table, by=GROUP_LABELS, estimator=IsingSubset())
    rows = extract_cells(page, "differences")
    assert len(extract_cells(page, "strengths")) == 18 and f"153 pairs tested, {len(rows)} are" in page
    bounded = {pair for model in result.comparison.models.values() for pair in model.bounded}
    assert {tuple(row[:2]) for row in rows if row[-1] == "yes"} == bounded != set()
    monkeypatch.setattr(page_module, "_MAX_TABLE_ROWS", 15)
    assert (
        "The first 15 of 18 rows"
        in write_report(table, by=GROUP_LABELS, estimator=IsingSubset())[1].partition('id="groups"')[2]
    )


def test_edge_figure_has_the_strongest_edges(write_report, monkeypatch):
    monkeypatch.setattr(figures_module, "MAX_FIGURE_ROWS", 2)
    with patch.object(figures_module, "plot_estimates", wraps=figures_module.plot_estimates) as plot:
        result, _ = write_report(draw=True)
    drawn = next(call.args[0] for call in plot.call_args_list if "source" in call.args[0])
    assert drawn["estimate"].tolist() == pytest.approx(result.model.edges()["coupling"][:2].tolist())


def test_min_total_reaches_the_fit_and_the_methods_text(write_report):
    selected = X[(X > 0).any(axis=1)]
    result, page = write_report(selected, min_total=1)
    assert result.model == IsingBayes(random_state=0).fit(selected, min_total=1).model_
    assert "rows with a total of at least 1" in page.partition('<p id="paragraph">')[2]


def test_page_matches_library_results_and_is_reproducible(write_report):
    result, page = write_report(estimator=IsingSubset(), random_state=3, draw=True)
    expected = bootstrap(X, IsingSubset(random_state=3), 10, random_state=3).edges.head(3)
    expected = expected.sort_values("estimate", ascending=False)
    shown = pd.DataFrame(extract_cells(page, "intervals"))
    assert shown[[0, 1]].values.tolist() == expected[["source", "target"]].values.tolist()
    numbers = expected[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(shown[[2, 3, 4]].astype(float), numbers, atol=0.0051)
    assert f"Strength: {result.stability.cs['strength']:.2f}" in page
    assert write_report(estimator=IsingSubset(), random_state=3, draw=True)[1] == page


@pytest.mark.filterwarnings("ignore::penising_nb.estimator.DataWarning")
@pytest.mark.parametrize(
    ("options", "expected_claims"),
    [
        ({"X": X.mask(rng.random(X.shape) < 0.05), "estimator": IsingSubset()}, "missing subset"),
        ({"X": X.loc[X.index.repeat(5)].to_numpy(), "estimator": IsingLasso("pseudo", 0.1)}, "serial lasso"),
        (
            {
                "sample_weight": rng.uniform(1, 3, 400),
                "covariates": {"<i>age": rng.random(400)},
                "by": GROUP_LABELS,
            },
            "weights covariates bayes score",
        ),
        (
            {
                "estimator": NodewiseLasso(rule="or"),
                "by": GROUP_LABELS,
                "paired": True,
                "method": "permutation",
            },
            "clusters nodewise permutation paired",
        ),
    ],
)
def test_methods_text_matches_the_run(write_report, options, expected_claims):
    methods = extract_text(write_report(n_permutations=19, **options)[1].partition('<p id="paragraph">')[2])
    assert {name for name, claim in CLAIMS.items() if claim in methods} == set(expected_claims.split())
    is_dependent = bool({"clusters", "serial"} & set(expected_claims.split()))
    assert ("its own design effect" in methods) == ("median effective sample size" in methods) == is_dependent
    paragraph, references = methods.split("Python ")
    cited = set(re.findall(r"\(([^(),]+?)(?: & \w+| et al\.)?, (\d{4})\)", paragraph))
    assert len(cited) == len(re.findall(r"\(\d{4}\)\.", references)) >= 8
    assert all(re.search(rf"{author}, [^(]*\({year}\)", references) for author, year in cited)
    assert re.search("95% (credible|confidence) intervals", paragraph)
    assert re.search("four times a coupling .* IsingFit", paragraph)


def test_effects_keep_significant_digits_and_name_the_reference(write_report):
    covariates = {"frequency": 5000 * rng.random(400), "site": ["fen", "heath", "wood", "wood"] * 100}
    _, page = write_report(covariates=covariates)
    shown = [re.findall(r"[-+.e\d]+", cell) for row in extract_cells(page, "effects") for cell in row[1:]]
    expected = bootstrap(X, IsingSubset(), 10, random_state=0, covariates=covariates).effects
    np.testing.assert_allclose(np.array(shown, float), expected[["estimate", "lower", "upper"]], rtol=0.005)
    assert "For site, each category is relative to fen." in extract_text(page)


@pytest.mark.filterwarnings("ignore:The fit did not converge in")
def test_given_bayes_states_its_level_and_resamples_with_short_chains(write_report):
    with patch.object(bayes, "sample_posterior", wraps=bayes.sample_posterior) as sampler:
        _, page = write_report(estimator=IsingBayes(level=0.9))
    unbounded = [call for call in sampler.call_args_list if call.args[3] is None]
    assert len(unbounded) <= 2 < 20 <= sampler.call_count and "short, fixed length" in page
    assert "90% credible interval" in page and "95% credible" not in page


@pytest.mark.parametrize(("sweeps", "expects_warning"), [(None, False), (2, True)])
def test_mixing_warning_refers_only_to_the_reported_fit(write_report, monkeypatch, sweeps, expects_warning):
    monkeypatch.setattr("penising_nb.resampling._RESAMPLE_SWEEPS", 2)
    with warnings.catch_warnings(action="ignore"):
        _, page = write_report(estimator=IsingBayes(sweeps=sweeps))
    assert ("The chains did not mix" in page) == expects_warning


def test_pooling_caveat_is_omitted_if_the_label_is_a_covariate(write_report):
    labels = pd.Series(GROUP_LABELS, name="arm")
    assert "can itself make edges" in write_report(by=labels)[1]
    _, page = write_report(by=labels, covariates=labels.to_frame())
    assert "is adjusted for that covariate" in page and "can itself make edges" not in page


@pytest.mark.filterwarnings("ignore:The fit did not converge in")
def test_edge_file_marks_the_reliable_edges(write_report, tmp_path):
    write_report(draw=True, estimator=IsingBayes(required_edges=[(0, 3)]))
    edges = pd.read_csv(tmp_path / "report_edges.csv")
    assert edges["reliable"].tolist() == (edges["lower"] * edges["upper"] > 0).tolist()
    assert edges["reliable"].tolist() == [True, True, True, False]


@pytest.mark.parametrize(("coupling_count", "has_hub"), [(3, False), (5, True)])
def test_summary_states_whether_a_variable_is_clearly_most_central(write_report, coupling_count, has_hub):
    model = (star if has_hub else chain)(coupling_count + 1, 0.4)
    summary = extract_summary(write_report(model.sample(1000, random_state=0))[1])
    assert ("No variable is clearly the most central" in summary) != has_hub


def test_summary_names_the_variables_with_unstable_communities(write_report):
    with patch.object(page_module, "list_findings", wraps=list_findings) as spy:
        write_report()
    communities = pd.DataFrame({"community": [1, 1, 1, 2], "frequency": [0.9, 0.5, 0.2, 0.1]}, list("abcd"))
    findings = list_findings(spy.call_args.args[0]._replace(communities=communities))
    (evidence,) = (finding.evidence for finding in findings if finding.section == "communities")
    assert evidence.endswith("unstable (50% or less) for 'b', 'c'.")


def test_methods_text_states_the_plus_level(write_report):
    _, page = write_report(X.replace({-1: 1, 1: 6}))
    assert "+1 means 6 (not 1)" in extract_text(page.partition('<p id="paragraph">')[2])


def test_group_figures_have_common_positions_and_scale(full_report):
    result, page, calls = full_report
    _, *groups = calls[::2]  # each is drawn at two widths
    models = list(result.comparison.models.values())
    assert [call.args[0] for call in groups] == models and page.count("The network of the group") == 3
    for call in groups:
        assert call.kwargs["maximum"] == max(np.abs(model.couplings).max() for model in models)
        np.testing.assert_equal(call.kwargs["layout"].positions, shared_layout(result.model).positions)


def test_warnings_reach_the_page_and_the_caller(write_report):
    independent = pd.DataFrame(rng.integers(2, size=(100, 3))).assign(always=1)
    failing_check = patch.object(analysis_module, "check_fit", side_effect=ValueError("too wide"))
    with pytest.warns(DataWarning) as caught, failing_check:
        result, page = write_report(independent)
    for message in ("'always'", "omits the check of fit: too wide"):
        assert sum(message in str(warning.message) for warning in caught) == 1
        assert message in extract_text(re.search("<aside.*</aside>", page, re.S)[0])
    assert result.check is None and "simulated" not in page and "No edge was found" in page


def test_long_run_prints_progress(write_report, monkeypatch, capsys):
    monkeypatch.setattr(analysis_module, "_PROGRESS_DELAY", -1)
    write_report()
    assert "Working on the stability" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "arm"}, "not a column"),
        ({"paired": True}, "requires `by`"),
        ({"estimator": "bayes"}, "an instance"),
    ],
)
def test_invalid_argument_preserves_existing_page(write_report, tmp_path, options, message):
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ValueError, match=message):
        write_report(**options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_methods_text_states_how_the_lasso_was_tuned(write_report):
    text = extract_text(write_report(estimator=IsingLasso("pseudo"))[1])
    assert "chosen by BIC" in text and "chosen by GIC" in text and "standard deviations of its two" in text
    text = extract_text(write_report(estimator=IsingLasso("pseudo", selection="published"))[1])
    assert "chosen by BIC" in text and "standard deviations" not in text and "refit" not in text


def test_methods_text_states_that_a_dense_path_was_not_scored(write_report, monkeypatch):
    monkeypatch.setattr(criteria, "MAX_SCORED_EDGES", 1)
    result, page = write_report(estimator=IsingLasso("pseudo"))
    assert result.estimator.alpha_ == pytest.approx(3 / np.sqrt(len(X)), rel=0.1)
    assert "continued to 3/√n" in page and "chosen by BIC" not in page
