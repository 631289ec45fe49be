"""Each kind of report is legible in a browser: on a phone, on a desktop and in print."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from penising_nb import IsingLagged, IsingSubset, LaggedModel, OrdinalModel, graphs, report

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")

NAMES = ["worry", "tension", "how often did you have trouble falling asleep", "fatigue"]
CHAIN = graphs.chain(4, 0.6)
X = pd.DataFrame(CHAIN.sample(600, random_state=0), columns=NAMES)
ORDINAL = pd.DataFrame(
    OrdinalModel(2 * CHAIN.couplings, [[0, 0.5, 0.5, 0]] * 4).sample(600, 0), columns=NAMES
)
SERIES = LaggedModel(CHAIN, 0.3 * np.eye(4, k=1)).simulate(60, 20, random_state=0).set_axis(NAMES, axis=1)
rng = np.random.default_rng(0)

# For each kind: the table, the options of `report`, and the text that the page must have.
CASES = {
    "covariates, weights and three groups": (
        X,
        {
            "covariates": {"age": rng.integers(18, 80, 600), "site": ["fen", "heath", "wood"] * 200},
            "sample_weight": rng.uniform(1, 3, 600),
            "by": np.repeat(["north", "south", "west"], 200),
            "groups": ["mind", "mind", "body", "body"],
        },
        ["sampling weights", "coupling in group west", "Communities and bridges", "value in group west"],
    ),
    "pairs": (X, {"by": np.repeat(["before", "after"], 300), "paired": True}, ["2 paired groups"]),
    "ordinal": (
        ORDINAL.astype(pd.CategoricalDtype(range(4), ordered=True)),
        {"groups": ["mind", "mind", "body", "body"], "covariates": {"age": rng.integers(18, 80, 600)}},
        ["ordinal", "Communities and bridges", "confidence interval"],
    ),
    "lagged": (
        SERIES.reset_index(drop=True),
        {
            "estimator": IsingLagged(),
            "n_resamples": None,
            "subjects": np.arange(1200) // 60,
            "groups": ["mind", "mind", "body", "body"],
            "covariates": {"noise": rng.normal(size=1200)},
        },
        ["Lagged edges", "Communities", "95% confidence interval follows"],
    ),
    "empty": (rng.integers(2, size=(300, 3)), {"groups": ["a", "a", "b"]}, ["No edge was found"]),
    "wide": (
        graphs.chain(160, 0.6).sample(300, random_state=0),
        {"estimator": IsingSubset()},
        ["The first 150 of 160 rows"],
    ),
}

MEASURE_SCRIPT = """() => {
    const boxes = [...document.querySelectorAll(".box")];
    boxes.forEach(box => box.scrollLeft = box.scrollWidth);
    return {
        pageWidth: document.documentElement.scrollWidth,
        text: document.body.innerText,
        images: [...document.images].map(image => [image.getBoundingClientRect().right, image.width / image.naturalWidth]),
        brokenLinks: [...document.querySelectorAll("a[href^='#']")].filter(link => !document.querySelector(link.hash)).length,
        tables: boxes.map(box => ({
            id: box.firstChild.id,
            scrolls: box.scrollLeft > 0,
            hasHint: getComputedStyle(box, "::before").display !== "none",
            nameOffset: box.querySelector("td").getBoundingClientRect().left,
            right: box.firstChild.getBoundingClientRect().right,
        })),
    };
}"""
PRINT_WIDTH = round(180 / 25.4 * 96)  # px: an A4 page less its margins


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def measure_page(browser, path, width, media="screen"):
    with browser.new_page(viewport={"width": width, "height": 800}, offline=True) as tab:
        tab.emulate_media(media=media)
        tab.set_content(path.read_text(encoding="utf-8"))
        tab.evaluate(
            "() => new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
        )
        return tab.evaluate(MEASURE_SCRIPT)


@pytest.mark.parametrize(("table", "options", "expected_texts"), CASES.values(), ids=CASES)
def test_report_fits_each_medium(browser, tmp_path, monkeypatch, table, options, expected_texts):
    monkeypatch.setattr("penising_nb.resampling.MIN_SUBSAMPLES", 20)  # for speed
    options = {"n_resamples": 10, "n_jobs": 1, "progress": False} | options
    path = report(table, tmp_path / "report.html", **options).path
    for width in 390, 1280:
        page = measure_page(browser, path, width)
        right_edges, scales = np.transpose(page["images"])
        assert page["pageWidth"] == width and right_edges.max() <= width and not page["brokenLinks"]
        assert scales.min() * 8 * 96 / 72 >= 10  # an 8-point label is at least 10 px
        assert [
            box["id"] for box in page["tables"] if box["scrolls"] != box["hasHint"] or box["nameOffset"] < 0
        ] == []
        assert [text for text in expected_texts if text not in page["text"]] == []
        assert "The report omits" not in page["text"] and not {"nan", "None"} & set(page["text"].split())
    printed = measure_page(browser, path, PRINT_WIDTH, "print")
    assert [box["id"] for box in printed["tables"] if box["right"] > PRINT_WIDTH + 1] == []
    assert max(right for right, _ in printed["images"]) <= PRINT_WIDTH
