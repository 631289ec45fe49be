"""Every public name has a full entry in the reference, and the code that the site shows runs."""

import ast
import builtins
import doctest
import importlib.metadata
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys

import pandas as pd
import pytest

import penising_nb
from penising_nb import graphs
from penising_nb.estimator import IsingEstimator
from tools import pages, reference
from tools.chapters import (
    NOTEBOOK_DIRECTORY,
    Cell,
    Chapter,
    find_bound_names,
    find_dependencies,
    find_read_names,
    get_page_code,
    list_notebooks,
    read_chapter,
)
from tools.search_index import KEYWORDS

NAMES = reference.get_public_names()
CALLABLES = [name for name in NAMES.values() if name.is_callable]
NOTEBOOKS = [read_chapter(path) for path in list_notebooks()]
MAIN_CHAPTERS = [page for page in NOTEBOOKS if page.is_main]
GUIDES = [page for page in NOTEBOOKS if page.is_tutorial or page.path.stem == "index"]
PAGES = reference.render_pages()

# Each example brings its own imports and gets an empty namespace, so one new process serves them all.
RUN_EXAMPLES = """
import doctest, json, sys
import matplotlib.pyplot as plt
runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
for name, docstring in json.load(sys.stdin).items():
    runner.run(doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0))
    plt.close("all")
sys.exit(runner.failures > 0)
"""
# A hidden cell sees the names of the visible ones, but a visible cell never sees those of a hidden one.
RUN_CELLS = """
import json, sys
import matplotlib.pyplot as plt
visible, everything = {"__name__": "__main__"}, {"__name__": "__main__", "display": repr}
for number, (source, is_example) in enumerate(json.load(sys.stdin)):
    before = dict(visible)
    exec(compile(source, f"cell {number}", "exec"), visible if is_example else everything)
    everything |= {name: value for name, value in visible.items() if before.get(name, ...) is not value}
    plt.close("all")
"""


def run_in_subprocess(code, directory, stdin=""):
    "Run `code` in a new process whose working directory is `directory`."
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    command = [sys.executable, "-W", "error::DeprecationWarning", "-W", "error::FutureWarning", "-c", code]
    process = subprocess.run(
        command, input=stdin, cwd=directory, env=environment, capture_output=True, encoding="utf-8"
    )
    assert process.returncode == 0, process.stdout + process.stderr


def get_documented_names(value, kind):
    "Return the names in the docstring section of `kind` 'param' or 'attribute'."
    items = [item for item in reference.parse_docstring(value).params if item.args[0] == kind]
    return [name.strip(" *") for item in items for name in item.arg_name.split(",")]


def get_documented_objects():
    "Return every public function, class and method, by name."
    objects = {name.name: name.value for name in CALLABLES}
    for name in CALLABLES:
        objects |= {
            f"{name.name}.{method}": value for method, value in reference.get_methods(name.value).items()
        }
    return objects


def test_reference_covers_every_public_module():
    modules = {module.name for module in pkgutil.iter_modules(penising_nb.__path__) if module.name[0] != "_"}
    for module in modules - {"cli"}:
        for name in reference.get_exported_names(f"penising_nb.{module}"):
            assert NAMES[name].value is getattr(sys.modules[f"penising_nb.{module}"], name)


@pytest.mark.parametrize("name", NAMES.values(), ids=list(NAMES))
def test_each_name_has_one_entry(name):
    assert sum(text.count(f"{{#{name.anchor} ") for text in PAGES.values()) == 1


@pytest.mark.parametrize("name", CALLABLES, ids=lambda name: name.name)
def test_each_name_has_an_example(name):
    assert "penising_nb" in reference.render_example(name.value)


@pytest.mark.parametrize("name", CALLABLES, ids=lambda name: name.name)
def test_parameters_and_results_are_described(name):
    value = name.value
    if inspect.isfunction(value):
        assert reference.parse_docstring(value).returns
    if inspect.isfunction(value) or get_documented_names(value, "param"):
        assert sorted(get_documented_names(value, "param")) == sorted(inspect.signature(value).parameters)
    else:  # a result, which users do not build
        fields = {field for field in inspect.get_annotations(value) if not field.startswith("_")}
        assert fields <= set(get_documented_names(value, "attribute"))
    for method in reference.get_methods(value).values():
        summary = reference.parse_docstring(method).short_description
        documented_names = {*get_documented_names(method, "param"), *re.findall(r"`(\w+)`", summary), "self"}
        assert set(inspect.signature(method).parameters) - documented_names <= {
            "ax"
        }  # as in the plot that it names


@pytest.mark.parametrize(
    "estimator",
    [name.value for name in CALLABLES if IsingEstimator in getattr(name.value, "__bases__", ())],
    ids=lambda estimator: estimator.__name__,
)
def test_help_lists_exactly_the_fitted_attributes(estimator):
    table = pd.DataFrame(graphs.chain(3, 0.5).sample(200, random_state=0), columns=list("abc"))
    fitted = estimator().fit(table)
    attributes = [name for name in dir(fitted) if name.endswith("_") and not name.startswith("_")]
    assert sorted(get_documented_names(estimator, "attribute")) == attributes


def test_reference_examples_pass_as_doctests(tmp_path):
    docstrings = {name: inspect.getdoc(value) for name, value in get_documented_objects().items()}
    sources = set()
    for docstring in docstrings.values():
        steps = doctest.DocTestParser().get_examples(docstring)
        sources.add(ast.dump(ast.parse("".join(step.source for step in steps))))
    code_blocks = [
        block for text in PAGES.values() for block in re.findall(r"(?s)```python\n(.*?)\n```", text)
    ]
    assert (
        len(code_blocks) >= len(CALLABLES)
        and {ast.dump(ast.parse(block)) for block in code_blocks} <= sources
    )
    run_in_subprocess(RUN_EXAMPLES, tmp_path, json.dumps(docstrings))


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.path.stem)
def test_guide_code_runs_in_a_new_process(page, tmp_path):
    cells = [(cell.source, cell.is_example) for cell in page.cells if cell.directives.get("eval") != "false"]
    if not page.is_tutorial:  # test_notebooks.py runs its hidden cells, which read the repository's files
        cells = [(source, is_example) for source, is_example in cells if is_example]
    assert any("penising_nb" in source for source, is_example in cells if is_example)
    run_in_subprocess(RUN_CELLS, tmp_path, json.dumps(cells))


@pytest.mark.parametrize("page", MAIN_CHAPTERS, ids=lambda page: page.path.stem)
def test_main_chapter_code_runs_in_a_new_process(page, tmp_path):
    code = get_page_code(page)
    assert "penising_nb" in code
    run_in_subprocess(code, tmp_path)


@pytest.mark.parametrize("page", MAIN_CHAPTERS + GUIDES, ids=lambda page: page.path.stem)
def test_visible_code_imports_only_runtime_dependencies_or_names_the_extra(page):
    nodes = list(ast.walk(ast.parse(get_page_code(page))))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"penising_nb"}
    text, available = page.path.read_text(encoding="utf-8"), set()
    for requirement in importlib.metadata.requires("penising_nb"):
        extra = re.search(r'extra == "(\w+)"', requirement)
        if not extra or f"[{extra[1]}]" in text:
            available.add(re.match(r"[\w-]+", requirement)[0].replace("scikit-learn", "sklearn"))
    assert packages - available == set()


def flatten_sidebar(entries):
    "Yield the pages of the sidebar `entries`, in the order of the Next links."
    for entry in entries:
        if isinstance(entry, str):
            yield entry
        elif "href" in entry:
            yield entry["href"]
        else:
            yield from flatten_sidebar(entry.get("contents", []))


def test_sidebar_starts_with_the_main_chapters_and_lists_each_notebook_once():
    paths = list(flatten_sidebar(pages.build_sidebar()))
    chapters = ["01_model", "02_gibbs", "03_pseudolikelihood", "04_monte_carlo", "05_lasso", "06_study"]
    assert paths[:7] == [f"{name}.ipynb" for name in ["index", *chapters]]
    notebooks = [NOTEBOOK_DIRECTORY / path for path in paths if path.endswith(".ipynb")]
    assert sorted(notebooks) == list_notebooks()


@pytest.mark.parametrize("page", KEYWORDS)
def test_search_keywords_name_existing_pages(page):
    assert page in {path.rpartition(".")[0] for path in flatten_sidebar(pages.build_sidebar())}


def test_methods_section_restricts_the_documented_methods():
    class Example:
        """Summary.

        Methods
        -------
        listed
        """

        __module__ = "penising_nb"

        def listed(self): ...
        def unlisted(self): ...

    assert list(reference.get_methods(Example)) == ["listed"]
    Example.__doc__ = "Summary."
    assert list(reference.get_methods(Example)) == ["listed", "unlisted"]


def test_references_section_is_rendered():
    assert "Besag (1974)" in PAGES["losses.qmd"]


def test_custom_loss_imports_nothing_private():
    code = get_page_code(read_chapter(NOTEBOOK_DIRECTORY / "contributing.ipynb"))
    modules = set(re.findall(r"from (penising_nb\S*) import", code))
    assert "penising_nb.losses" in modules and modules <= {name.module for name in NAMES.values()}


@pytest.mark.parametrize("page", NOTEBOOKS, ids=lambda page: f"{page.path.parent.name}/{page.path.stem}")
def test_page_code_has_no_undefined_names(page):
    "The examples themselves run in test_notebooks.py. Here, their imports work and leave no name undefined."
    exec(find_dependencies(page).imports, {})
    statements = ast.parse(get_page_code(page)).body
    read = {name for statement in statements for name in find_read_names(statement)}
    bound = {name for statement in statements for name in find_bound_names(statement)}
    assert read - bound - set(dir(builtins)) == set()


def test_dependencies_exclude_unused_cells_and_imports():
    sources = [
        "#| export\nimport numpy as np\nimport os\ndef pack(): ...",
        "#| hide\nfrom math import pi, tau",
        "#| hide\nsize = int(pi)",
        "#| hide\nunused = tau",
        "size = size + 1\nrows = [pack(np) for unused in range(size)]",
    ]
    cells = [Cell(str(number), source) for number, source in enumerate(sources)]
    dependencies = find_dependencies(Chapter(NOTEBOOK_DIRECTORY, "Bits", "penising_nb._core.bits", cells))
    assert (
        dependencies.imports
        == "import numpy as np\nfrom math import pi\nfrom penising_nb._core.bits import pack"
    )
    assert dependencies.cells == {cells[2]}


def test_names_are_linked_only_in_prose():
    text = "## `compare`\n`compare`, `other`, [`compare`](a.md)\n```\n`compare`\n```"
    linked = text.replace("\n`compare`,", "\n[`compare`](reference/compare.qmd#compare),")
    assert reference.link_names(text, "reference/") == linked
