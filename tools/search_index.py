"""Add keywords to the site's search index. Quarto runs this after rendering, with any Python 3."""

import json
import os
import re
from pathlib import Path

# Each page must be the first result for its keywords. tools/check_layout.py checks that in a browser.
KEYWORDS = {
    "01_model": ["Ising model", "partition function", "norming constant"],
    "02_gibbs": ["MCMC", "Markov chain Monte Carlo", "Gibbs sampler"],
    "03_pseudolikelihood": ["pseudolikelihood", "pseudo-likelihood"],
    "04_monte_carlo": ["importance sampling"],
    "05_lasso": ["lasso solver", "regularization", "regularisation", "L1 penalty"],
    "07_ordinal": ["ordinal", "ordinal Markov random field"],
    "tutorials/06_questionnaire": ["Likert", "questionnaire"],
    "api/missing/20_imputation": ["imputation", "missing values", "missing data"],
    "tutorials/08_structure": ["communities", "bridge strength", "maximum entropy", "required edges"],
    "reference/IsingSubset": ["IsingSubset"],
}


def get_page_url(page: str) -> str:
    "Return the URL of the source file `page`, which has no extension. nbdev drops a notebook's number."
    return re.sub(r"(^|/)\d+_", r"\1", page) + ".html"


def add_keywords(entries: list[dict], keywords: dict[str, list[str]]) -> list[dict]:
    """Return the index `entries` with one more for each of `keywords` whose page is indexed.

    The search ranks a field that equals the query above any that only contains it.
    """
    extended = {entry["objectID"]: entry for entry in entries}
    for page, page_keywords in keywords.items():
        if page_entry := extended.get(get_page_url(page)):
            for keyword in page_keywords:
                object_id = f"{page}:{keyword}"
                extended[object_id] = page_entry | {
                    "objectID": object_id,
                    "section": keyword,
                    "text": keyword,
                }
    return list(extended.values())


if __name__ == "__main__":
    path = Path(os.environ["QUARTO_PROJECT_OUTPUT_DIR"]) / "search.json"
    if path.exists():  # rendering the README writes no index
        entries = json.loads(path.read_text(encoding="utf-8"))
        path.write_text(json.dumps(add_keywords(entries, KEYWORDS)), encoding="utf-8")
