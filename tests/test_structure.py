"""Imports point one way, and every public name has a docstring and an example."""

import ast
import json
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import penising_nb

ROOT = Path(__file__).parents[1]
CELLS = {
    path: [
        "".join(cell["source"])
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]
        if cell["cell_type"] == "code"
    ]
    for path in (ROOT / "nbs").rglob("*.ipynb")
    if ".ipynb_checkpoints" not in path.parts
}
API = ROOT / "nbs/api"
NOTEBOOKS = {
    module[1].removesuffix(".__init__"): path
    for path, cells in CELLS.items()
    for cell in cells
    if (module := re.match(r"#\| default_exp ([\w.]+)", cell))
}
MODULES = {
    ".".join(path.relative_to(ROOT / "penising_nb").with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "penising_nb").rglob("*.py"))
    if path.stem != "_modidx" and path.stat().st_size
}


def parse_exported_cells(module):
    "Parse the exported cells of the notebook of `module`, whose imports are absolute."
    return ast.parse(
        "\n".join(cell for cell in CELLS[NOTEBOOKS[module]] if re.search(r"^#\| export", cell, re.M))
    )


def find_defining_module(name):
    "Return the module from which the top-level package imports `name`."
    return getattr(penising_nb, name).__module__.removeprefix("penising_nb.")


def find_imported_modules(node):
    "Yield the package's modules that `node` imports, at any depth, lazily or for type checking."
    paths = []
    if isinstance(node, ast.Import):
        paths = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        paths = [f"{node.module}.{alias.name}" for alias in node.names]
    for path in paths:
        if path.startswith("penising_nb."):
            name = path.removeprefix("penising_nb.")
            yield name if name in NOTEBOOKS else name.rpartition(".")[0] or find_defining_module(name)
    for child in ast.iter_child_nodes(node):
        yield from find_imported_modules(child)


def find_public_definitions(module):
    "Return the functions and classes that `module` defines and lists in `__all__`."
    public = import_module("penising_nb" if module == "__init__" else f"penising_nb.{module}").__all__
    definitions = (
        node for node in parse_exported_cells(module).body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    )
    return [node for node in definitions if node.name in public]


@pytest.fixture(scope="module")
def names_in_examples():
    examples = (
        cell for cells in CELLS.values() for cell in cells if not re.search(r"^#\| export", cell, re.M)
    )
    nodes = [node for cell in examples for node in ast.walk(ast.parse(cell))]
    return {node.id for node in nodes if isinstance(node, ast.Name)} | {
        node.attr for node in nodes if isinstance(node, ast.Attribute)
    }


def test_every_form_of_import_is_detected():
    source = """
import numpy, penising_nb.lasso
from penising_nb._core.bits import pack_bits
from penising_nb import IsingModel, graphs
def f():
    from penising_nb.plots import plot_path
"""
    assert set(find_imported_modules(ast.parse(source))) == {
        "lasso",
        "_core.bits",
        "model",
        "graphs",
        "plots",
    }


def test_top_level_names_are_imported_lazily():
    script = """
import pydoc, sys
import penising_nb
assert set(penising_nb.__all__) <= set(dir(penising_nb))
assert not {"numpy", "numba", "sklearn", "pandas"} & sys.modules.keys()
from penising_nb import IsingModel
assert isinstance(IsingModel, type)
assert "class IsingLasso(" in pydoc.plain(pydoc.render_doc(penising_nb))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_module_has_a_notebook_in_the_matching_directory():
    assert MODULES.keys() == NOTEBOOKS.keys()
    for module, path in MODULES.items():
        directory = path.parent.relative_to(ROOT / "penising_nb").as_posix().lstrip("_")
        assert NOTEBOOKS[module].parent in (API / directory, API.parent)


@pytest.mark.parametrize("depth", [1, 2], ids=["directories", "modules"])
def test_imports_have_no_cycle(depth):
    def truncate_name(module):
        return ".".join(module.split(".")[:depth])

    dependencies = {truncate_name(module): set() for module in MODULES}
    for module in MODULES:
        imported = map(truncate_name, find_imported_modules(parse_exported_cells(module)))
        dependencies[truncate_name(module)] |= set(imported) - {truncate_name(module)}
    assert set(TopologicalSorter(dependencies).static_order()) == dependencies.keys()


@pytest.mark.parametrize("module", MODULES)
def test_public_names_have_docstrings(module):
    assert [node.name for node in find_public_definitions(module) if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("module", MODULES)
def test_public_names_have_examples(module, names_in_examples):
    assert [node.name for node in find_public_definitions(module) if node.name not in names_in_examples] == []


@pytest.mark.parametrize("path", CELLS, ids=lambda path: path.stem)
def test_no_warning_is_stored(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not [
        output for cell in cells for output in cell.get("outputs", []) if output.get("name") == "stderr"
    ]
