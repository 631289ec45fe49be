"""Convert notebooks to pages: nbdev's hooks (named in pyproject.toml) and, when run, the generated pages."""

import ast
import os
import re
from pathlib import Path

import yaml
from fastcore.nbio import NbCell, mk_cell
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import Processor

from tools.chapters import (
    DIRECTIVE,
    NOTEBOOK_DIRECTORY,
    Cell,
    Chapter,
    find_dependencies,
    list_main_chapters,
    read_chapter,
    read_module_chapters,
)
from tools.reference import SECTIONS, get_reference_urls, link_names, write_reference

# The directories of nbs/api/, from the lowest layer up.
DIRECTORY_TITLES = {
    "core": "Bits, SIMD and threads",
    "data": "Data",
    "exact": "Exact inference",
    "mcmc": "Markov chains",
    "loss_kernels": "Kernels of the losses",
    "losses": "Losses and penalties",
    "solvers": "Solvers",
    "selection": "Model selection",
    "stepwise": "Stepwise search",
    "panel": "Subjects and lags",
    "missing": "Missing values",
    "bayes": "Bayesian estimation",
    "model": "Model queries",
    "inference": "Intervals and tests",
    "io": "Files",
    "plots": "Figures",
    "report": "The report",
    "cli": "Commands",
    "study": "Simulation studies",
}
CHOOSING_PAGE, COMMAND_LINE_PAGE = (
    "studies/06_choosing.ipynb",
    "api/80_cli.ipynb",
)  # listed outside their directories
MAX_UNFOLDED_CHECK_LINES = 20  # a longer cell with no output is folded, except in a main chapter
MAX_UNFOLDED_SOURCE_LINES = 100  # in a main chapter, a public definition up to this length is shown unfolded

type Sidebar = list[str | dict[str, str | Sidebar]]


class Title(FrontmatterProc):
    "Take the title and subtitle from the first cell, and keep the prose under them, which nbdev drops."

    def begin(self) -> None:
        super().begin()
        heading = re.match(r"# .+\n+(> .+\n+)?", self.nb.cells[0].source)
        if heading:
            parts = heading[0], heading.string[heading.end() :]
            self.nb.cells[:1] = [mk_cell(part, "markdown") for part in parts]


def fold_cell(source: str, summary: str, is_open: bool = False) -> str:
    return f'#| code-fold: {"show" if is_open else "true"}\n#| code-summary: "{summary}"\n{source}'


def format_chapter_link(chapter: Chapter, page: Path) -> str:
    return f"[{chapter.title}]({Path(os.path.relpath(chapter.path, page.parent)).as_posix()})"


def render_related_chapters(chapter: Chapter) -> str:
    "Render a chapter's last section: its module, the chapters that it imports from, and those that import it."
    others = [other for other in read_module_chapters().values() if other.module != "penising_nb"]
    lists = {
        "Builds on": [other for other in others if other.module in chapter.imports],
        "Used by": [other for other in others if chapter.module in other.imports],
    }
    lines = [f"## Related modules\n\nThis chapter is the source of `{chapter.module}`.\n"]
    for label, related in lists.items():
        if related:
            lines.append(
                f"- {label}: {' · '.join(format_chapter_link(other, chapter.path) for other in related)}"
            )
    return "\n".join(lines)


def render_exported_cell(cell: NbCell, code: Cell, chapter: Chapter) -> list[NbCell]:
    "Return `cell` under a summary of its definitions, with links to the entries of its public names."
    if all(isinstance(node, ast.Import | ast.ImportFrom) for node in code.statements):
        return []
    names = [node.name for node in code.statements if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    public = [f"`{name}`" for name in names if name in get_reference_urls()]
    summary = "Source of " + ", ".join(f"`{name}`" for name in names) if names else "Source"
    is_short = cell.source.count("\n") <= MAX_UNFOLDED_SOURCE_LINES
    cell.source = fold_cell(cell.source, summary, is_open=not public or (chapter.is_main and is_short))
    return [mk_cell(f"In the reference: {', '.join(public)}.", "markdown"), cell] if public else [cell]


def render_example_cell(cell: NbCell, chapter: Chapter) -> NbCell:
    "Return the example `cell`, folded if it is in a study or is a long check."
    is_long_check = cell.source.count("\n") > MAX_UNFOLDED_CHECK_LINES and not cell.get("outputs")
    if chapter.is_study or (is_long_check and not chapter.is_main):
        cell.source = fold_cell(cell.source, "Code" if cell.get("outputs") else "Code and checks")
    return cell


def build_preambles(chapter: Chapter) -> dict[Cell, list[NbCell]]:
    "Return the cells to insert before each example: the page's imports, and hidden cells that it depends on."
    dependencies = find_dependencies(chapter)
    preambles, pending_cells = {}, []
    if dependencies.imports:
        pending_cells.append(
            mk_cell(fold_cell(dependencies.imports, "Imports for this page's examples", not chapter.is_study))
        )
    for code in chapter.cells:
        if code in dependencies.cells:
            pending_cells.append(
                mk_cell(fold_cell(DIRECTIVE.sub("", code.source).strip(), "Setting up the next examples"))
            )
        elif code.is_example:
            preambles[code], pending_cells = pending_cells, []
    return preambles


class ShowCode(Processor):
    "Show the exported source, which nbdev drops, and the dependencies of the examples."

    def begin(self) -> None:
        chapter = read_chapter(Path(self.nb.path_).resolve())
        code_cells = {code.id: code for code in chapter.cells}
        preambles = build_preambles(chapter)
        cells = []
        for cell in self.nb.cells:
            code = code_cells.get(cell.get("id"))
            if code and code.is_exported:
                cells += render_exported_cell(cell, code, chapter)
            elif code and code.is_example:
                cells += [*preambles[code], render_example_cell(cell, chapter)]
            elif not (code and "default_exp" in code.directives):
                cells.append(cell)
        if chapter.module:
            cells.append(mk_cell(render_related_chapters(chapter), "markdown"))
        self.nb.cells = cells


class LinkNames(Processor):
    "Link public names to the reference with relative URLs, so that the site works under any base URL."

    def cell(self, cell: NbCell) -> None:
        page = Path(self.nb.path_).resolve()
        if (
            cell.cell_type == "markdown" and page != NOTEBOOK_DIRECTORY / "index.ipynb"
        ):  # the README has no site beside it
            directory = Path(os.path.relpath(NOTEBOOK_DIRECTORY / "reference", page.parent)).as_posix()
            cell.source = link_names(cell.source, f"{directory}/")


def inline_html(cell: NbCell) -> None:
    "Pass HTML outputs as raw blocks. Otherwise Quarto takes a table for a widget and loads a CDN's jQuery."
    for output in cell.get("outputs", []):
        if "text/html" in output.get("data", {}):
            html = re.sub(r"(?s)<style scoped>.*?</style>", "", "".join(output["data"]["text/html"]))
            output["data"] = {"text/markdown": [f"```{{=html}}\n{html}\n```"]}


def list_pages(directory: str) -> Sidebar:
    "Return the notebooks of `directory` in order, except those that the sidebar lists separately."
    paths = [
        path.relative_to(NOTEBOOK_DIRECTORY).as_posix()
        for path in sorted((NOTEBOOK_DIRECTORY / directory).glob("*.ipynb"))
    ]
    return [path for path in paths if path not in (CHOOSING_PAGE, COMMAND_LINE_PAGE)]


def make_section(title: str, contents: Sidebar) -> dict[str, str | Sidebar]:
    return {"section": title, "contents": contents}


def build_sidebar() -> Sidebar:
    "Return the sidebar, whose order Quarto's Next links follow: chapters, guides, studies, then internals."
    main_chapters: Sidebar = [
        {"text": f"{number}\\. {read_chapter(path).title}", "href": path.name}
        for number, path in enumerate(list_main_chapters(), 1)
    ]
    reference = [
        make_section(title, [f"reference/{page}.qmd" for page in pages]) for title, pages in SECTIONS.items()
    ]
    public_pages = [path for path in list_pages("api") if read_chapter(NOTEBOOK_DIRECTORY / path).is_public]
    private_pages = [path for path in list_pages("api") if path not in public_pages]
    internals = [
        make_section(f"{title} ({directory}/)", list_pages(f"api/{directory}"))
        for directory, title in DIRECTORY_TITLES.items()
    ]
    return [
        {"text": "Start here", "href": "index.ipynb"},
        *main_chapters,
        {"text": "---"},
        make_section("Tutorials", list_pages("tutorials")),
        CHOOSING_PAGE,
        make_section("Reference", [{"text": "Every name", "href": "reference/index.qmd"}, *reference]),
        COMMAND_LINE_PAGE,
        "limits.ipynb",
        "changelog.md",
        {"text": "---"},
        make_section("More methods", public_pages),
        make_section("Studies", list_pages("studies")),
        "benchmarks.ipynb",
        {"text": "---"},
        "contributing.ipynb",
        make_section("Internals", [*internals, *private_pages]),
    ]


def write_pages() -> None:
    "Write the reference, the changelog's page and the sidebar into nbs/."
    write_reference()
    changes = (NOTEBOOK_DIRECTORY.parent / "CHANGELOG.md").read_text(encoding="utf-8")
    (NOTEBOOK_DIRECTORY / "changelog.md").write_text(link_names(changes, "reference/"), encoding="utf-8")
    settings = {"website": {"sidebar": {"contents": build_sidebar()}}}
    (NOTEBOOK_DIRECTORY / "sidebar.yml").write_text(
        yaml.safe_dump(settings, sort_keys=False), encoding="utf-8"
    )


if __name__ == "__main__":
    write_pages()
