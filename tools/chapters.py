"""Parse a notebook for the site: its title, its module, and the dependencies of its examples."""

import ast
import json
import re
import symtable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "nbs"
DIRECTIVE = re.compile(r"^#\| *([\w-]+):? *(.*)$", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Cell:
    "A code cell."

    id: str
    source: str

    @property
    def directives(self) -> dict[str, str]:
        return dict(DIRECTIVE.findall(self.source))

    @property
    def statements(self) -> list[ast.stmt]:
        return ast.parse(self.source).body

    @property
    def is_exported(self) -> bool:
        return any(name.startswith("export") for name in self.directives)

    @property
    def is_example(self) -> bool:
        "Whether a reader sees this cell's code, and may expect it to run."
        is_hidden = {"hide", "default_exp"} & self.directives.keys()
        is_disabled = "false" in (self.directives.get(name) for name in ("echo", "include", "eval"))
        return not (self.is_exported or is_hidden or is_disabled)


class Chapter(NamedTuple):
    "A notebook. Its `module` is None if it exports nothing."

    path: Path
    title: str
    module: str | None
    cells: list[Cell]

    @property
    def is_public(self) -> bool:
        return self.module is not None and "._" not in self.module

    @property
    def is_main(self) -> bool:
        return self.path in list_main_chapters()

    @property
    def is_tutorial(self) -> bool:
        return self.path.parent.name == "tutorials"

    @property
    def is_study(self) -> bool:
        return self.path.parent.name == "studies"

    @property
    def imports(self) -> set[str]:
        "The modules that its exported cells import from."
        statements = [statement for cell in self.cells if cell.is_exported for statement in cell.statements]
        nodes = [node for statement in statements for node in ast.walk(statement)]
        return {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module}


def read_chapter(path: Path) -> Chapter:
    "Read the notebook at `path`, whose first line is its title."
    notebook_cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    title = "".join(notebook_cells[0]["source"]).splitlines()[0].removeprefix("# ")
    cells = [
        Cell(cell["id"], "".join(cell["source"])) for cell in notebook_cells if cell["cell_type"] == "code"
    ]
    names = [cell.directives["default_exp"] for cell in cells if "default_exp" in cell.directives]
    module = f"penising_nb.{names[0]}".removesuffix(".__init__") if names else None
    return Chapter(path, title, module, cells)


def list_main_chapters() -> list[Path]:
    "Return the paths of the numbered chapters at the top of nbs/, in reading order."
    return sorted(NOTEBOOK_DIRECTORY.glob("[0-9]*.ipynb"))


def list_notebooks() -> list[Path]:
    "Return the path of every notebook, without Jupyter's checkpoints."
    return sorted(
        path for path in NOTEBOOK_DIRECTORY.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts
    )


@cache
def read_module_chapters() -> dict[str, Chapter]:
    "Return the chapter that exports each module."
    return {chapter.module: chapter for chapter in map(read_chapter, list_notebooks()) if chapter.module}


def build_symbol_table(node: ast.AST) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(node), "<cell>", "exec")


def find_bound_names(statement: ast.AST) -> set[str]:
    "Return the global names that `statement` assigns or imports."
    symbols = build_symbol_table(statement).get_symbols()
    bound = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    return bound - find_comprehension_variables(statement)


def find_comprehension_variables(statement: ast.AST) -> set[str]:
    "Return the names that only comprehensions bind. `symtable` lists them in the enclosing scope (PEP 709)."
    targets = [node.target for node in ast.walk(statement) if isinstance(node, ast.comprehension)]
    target_nodes = {node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    stored_nodes = {
        n for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
    return {node.id for node in target_nodes} - {node.id for node in stored_nodes - target_nodes}


def find_read_names(statement: ast.AST) -> set[str]:
    "Return the global names that `statement` reads and earlier statements must bind."
    read, scopes = set(), [build_symbol_table(statement)]
    while scopes:
        scope = scopes.pop()
        read |= {name.get_name() for name in scope.get_symbols() if name.is_global() and name.is_referenced()}
        scopes += scope.get_children()
    read -= {name.get_name() for name in build_symbol_table(statement).get_symbols() if name.is_local()}
    read.discard("__conditional_annotations__")  # implicit in deferred annotations (PEP 649)
    if isinstance(statement, ast.Assign | ast.AugAssign):  # `x = x + 1` reads x before it binds it
        read |= find_read_names(statement.value)
    if isinstance(statement, ast.AugAssign):
        read |= find_bound_names(statement)
    return read


class Dependencies(NamedTuple):
    "The imports and hidden cells that a page must show for its examples to run."

    imports: str
    cells: set[Cell]


def format_import(name: str, statement: ast.stmt, cell: Cell, module: str | None) -> str | None:
    "Return a line that imports `name`, which `statement` bound, or None if `cell` must be run instead."
    if isinstance(statement, ast.Import | ast.ImportFrom):
        aliases = [alias for alias in statement.names if (alias.asname or alias.name.split(".")[0]) == name]
        prefix = f"from {statement.module} " if isinstance(statement, ast.ImportFrom) else ""
        return f"{prefix}import {', '.join(map(ast.unparse, aliases))}"
    return f"from {module} import {name}" if cell.is_exported else None


def merge_imports(lines: set[str]) -> str:
    "Sort the import `lines`, and merge those of one module."
    names: dict[str, list[str]] = {}
    for line in sorted(lines):
        prefix, _, name = line.partition("import ")
        names.setdefault(prefix, []).append(name)
    plain = [f"import {name}" for name in names.pop("", [])]
    ordered = sorted(names, key=lambda prefix: "penising_nb" in prefix)
    return "\n".join(plain + [f"{prefix}import {', '.join(names[prefix])}" for prefix in ordered])


def find_dependencies(chapter: Chapter) -> Dependencies:
    "Return the imports and hidden cells that the examples of `chapter` depend on."
    definitions: dict[str, tuple[ast.stmt, Cell]] = {}
    sources: dict[Cell, list[tuple[str, ast.stmt, Cell]]] = {cell: [] for cell in chapter.cells}
    for cell in chapter.cells:
        for statement in cell.statements:
            sources[cell] += [
                (name, *definitions[name]) for name in find_read_names(statement) & definitions.keys()
            ]
            definitions |= dict.fromkeys(find_bound_names(statement), (statement, cell))

    lines, required_cells = set(), set()
    for cell in reversed(chapter.cells):  # a cell depends only on earlier ones
        if not (cell.is_example or cell in required_cells):
            continue
        for name, statement, origin in sources[cell]:
            if origin.is_example or origin is cell:
                continue
            line = format_import(name, statement, origin, chapter.module)
            if line is None:
                required_cells.add(origin)
            else:
                lines.add(line)
    return Dependencies(merge_imports(lines), required_cells)


def get_page_code(chapter: Chapter) -> str:
    "Return all the example code on the page of `chapter`, in order."
    dependencies = find_dependencies(chapter)
    shown = [cell.source for cell in chapter.cells if cell.is_example or cell in dependencies.cells]
    return "\n".join([dependencies.imports, *shown])
