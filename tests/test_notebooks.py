"""Run each notebook's examples and checks against the exported package. test_docs.py runs the tutorials."""

import importlib
import json
import re

import matplotlib.pyplot as plt
import pytest

from tools.chapters import list_notebooks

NOTEBOOKS = [path for path in list_notebooks() if path.parent.name != "tutorials"]


def test_notebooks_are_found():
    assert NOTEBOOKS


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_notebook(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__", "display": repr}
    for number, cell in enumerate(json.loads(path.read_text(encoding="utf-8"))["cells"]):
        source = "".join(cell["source"])
        if module := re.match(r"#\| default_exp ([\w.]+)", source):
            exported = vars(importlib.import_module(f"penising_nb.{module[1]}".removesuffix(".__init__")))
            namespace |= {name: value for name, value in exported.items() if not name.startswith("__")}
        elif cell["cell_type"] == "code" and not re.search(r"^#\| (export|eval: false)", source, re.M):
            exec(compile(source, f"{path.name}, cell {number}", "exec"), namespace)
            plt.close("all")
