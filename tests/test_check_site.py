"""The site checker accepts a valid site and reports each kind of error. The search index gets its keywords."""

import pytest

from tools.check_site import find_errors
from tools.search_index import add_keywords

VALID_SITE = {
    "index.html": '<a href="api/a.html#fit">fit</a> <a href="https://example.org">elsewhere</a>',
    "api/a.html": '<link href="../style.css"> <h3 id="fit">fit</h3> <a href="../">home</a>',
    "style.css": 'a { background: url("data:image/png;base64,AAAA") }',
}


def write_site(directory, files):
    (directory / "api").mkdir()
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


def test_valid_site_has_no_errors(tmp_path):
    assert find_errors(write_site(tmp_path, VALID_SITE)) == []


@pytest.mark.parametrize(
    ("name", "addition", "expected_message"),
    [
        ("index.html", '<a href="api/b.html">', "does not exist"),
        ("index.html", '<a href="/api/a.html">', "does not exist"),
        ("index.html", '<a class="lightbox"><img src="figure.png" alt="A chain"></a>', "does not exist"),
        ("index.html", '<a class="lightbox"><img src="data:," alt=""></a>', "no alt text"),
        ("index.html", '<a class="lightbox"></a> <img src="data:," alt="A chain">', "cannot be enlarged"),
        ("index.html", '<a href="api/a.html#score">', "no such anchor"),
        ("index.html", '<script src="//example.org/a.js"></script>', "another host"),
        ("index.html", '<style>@import "https://example.org/a.css";</style>', "another host"),
        ("style.css", "@font-face { src: url(https://example.org/a.woff) }", "another host"),
        ("api/b.html", "<p>alone</p>", "no page links to it"),
    ],
)
def test_error_is_reported(tmp_path, name, addition, expected_message):
    (error,) = find_errors(write_site(tmp_path, VALID_SITE | {name: VALID_SITE.get(name, "") + addition}))
    assert error.startswith(name) and expected_message in error


def test_keywords_are_added_once_and_only_for_indexed_pages():
    entries = [{"objectID": "a.html", "href": "a.html", "title": "Gibbs", "section": "", "text": "Chains"}]
    keywords = {"02_a": ["MCMC"], "not_rendered": ["lasso"]}
    extended = add_keywords(entries, keywords)
    assert extended[0] == entries[0] and add_keywords(extended, keywords) == extended
    assert [(entry["href"], entry["title"], entry["section"]) for entry in extended[1:]] == [
        ("a.html", "Gibbs", "MCMC")
    ]
