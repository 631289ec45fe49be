"""Write nbs/reference/ from the docstrings of the package's public names."""

import ast
import doctest
import inspect
import re
import shutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

from docstring_parser import Docstring, numpydoc

from tools.chapters import NOTEBOOK_DIRECTORY, Cell, read_module_chapters

# The pages, by section. A page holds the names that are listed for it, or else the module of its own name.
SECTIONS: dict[str, dict[str, list[str]]] = {
    "Estimators": {
        "IsingSubset": ["IsingSubset"],
        "IsingBayes": ["IsingBayes"],
        "IsingLasso": ["IsingLasso"],
        "lasso_path": ["lasso_path", "LassoPath"],
        "NodewiseLasso": ["NodewiseLasso"],
        "IsingLagged": ["IsingLagged"],
        "estimator": [],
    },
    "Models": {
        "IsingModel": ["IsingModel"],
        "OrdinalModel": ["OrdinalModel"],
        "LaggedModel": ["LaggedModel"],
        "GibbsSampler": ["GibbsSampler", "Mixing"],
        "graphs": [],
        "totals": [],
    },
    "Losses": {"losses": []},
    "Data": {"read_table": ["read_table"], "bin_events": ["bin_events"], "datasets": []},
    "Analysis": {
        "bootstrap": ["bootstrap", "Bootstrap"],
        "stability": ["stability", "Stability"],
        "compare": ["compare", "Comparison"],
        "check_fit": ["check_fit", "FitCheck"],
        "report": ["report", "Report"],
        "plots": [],
    },
    "Simulation and theory": {"recovery": [], "study": [], "theory": [], "exact": []},
}
MAX_SIGNATURE_WIDTH = 80  # characters; a longer one gets a line for each parameter


class PublicName(NamedTuple):
    "A public name, the module to import it from, and its value."

    name: str
    module: str
    value: object

    @property
    def is_callable(self) -> bool:
        return inspect.isclass(self.value) or inspect.isfunction(self.value)

    @property
    def anchor(self) -> str:
        "Distinct for `bootstrap` and `Bootstrap`, even where case is ignored."
        return f"class-{self.name}" if inspect.isclass(self.value) else self.name


def get_exported_names(module: str) -> list[str]:
    return import_module(module).__all__


@cache
def get_public_names() -> dict[str, PublicName]:
    "Return the names that the package and its public modules export. The command line has a page of its own."
    modules = [module for module, chapter in read_module_chapters().items() if chapter.is_public]
    modules = [module for module in modules if module.count(".") <= 1 and module != "penising_nb.cli"]
    names = {}
    for module in sorted(modules, reverse=True):  # the top level comes last, and takes precedence
        names |= {
            name: PublicName(name, module, getattr(import_module(module), name))
            for name in get_exported_names(module)
        }
    return names


@cache
def get_page_contents() -> dict[str, list[PublicName]]:
    "Return the functions and classes on each page."
    contents = {}
    for section in SECTIONS.values():
        for page, listed_names in section.items():
            names = [
                get_public_names()[name] for name in listed_names or get_exported_names(f"penising_nb.{page}")
            ]
            contents[page] = [name for name in names if name.is_callable]
    return contents


def get_sections(value: object, title: str) -> list[str]:
    "Return the text of the numpydoc section `title`, such as 'notes', in the docstring of `value`."
    return [
        item.description for item in parse_docstring(value).meta if item.args[0] == title and item.description
    ]


def get_methods(value: object) -> dict[str, object]:
    """Return the public methods of the class `value`, with those that it inherits within the package.

    As in numpydoc, a Methods section in the class's docstring restricts them to those that it lists.
    """
    if not inspect.isclass(value):
        return {}
    bases = [base for base in reversed(inspect.getmro(value)) if base.__module__.startswith("penising_nb")]
    names = [name for base in bases for name in vars(base) if not name.startswith("_")]
    names = [name for name in names if not name.endswith("_request")]  # scikit-learn adds these
    for section in get_sections(value, "methods"):
        names = re.findall(r"(?m)^\w+", section)
    members = {name: getattr(value, name, None) for name in names}
    return {
        name: member for name, member in members.items() if inspect.isroutine(member) and callable(member)
    }


@cache
def get_reference_urls() -> dict[str, str]:
    "Return the URL of each name's entry, relative to the reference directory."
    urls = {}
    for page, names in get_page_contents().items():
        for name in names:
            urls[name.name] = f"{page}.qmd#{name.anchor}"
            for method in get_methods(name.value):
                urls[f"{name.name}.{method}"] = f"{page}.qmd#{name.name}-{method}"
    return urls


def link_names(text: str, directory: str = "") -> str:
    "Link each public name in backticks in `text` to its entry, except in code blocks, headings and links."

    def format_link(match: re.Match[str]) -> str:
        url = get_reference_urls().get((match["name"] or "").removesuffix("()"))
        return f"[{match[0]}]({directory}{url})" if url else match[0]

    return re.sub(r"(?m)```[\s\S]*?```|^#.*|\[[^\]\n]*\]\([^)]*\)|`(?P<name>[^`\n]+)`", format_link, text)


def parse_docstring(value: object) -> Docstring:
    parser = numpydoc.NumpydocParser()
    parser.add_section(numpydoc.Section("Methods", "methods"))
    return parser.parse(inspect.getdoc(value) or "")


def render_signature(name: str, value: object) -> str:
    "Render the call signature of `value` with its defaults. The types are in the list of parameters."
    signature = inspect.signature(value)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    if len(name + text) > MAX_SIGNATURE_WIDTH:
        text = "(\n    " + re.sub(r", (?=[*a-zA-Z])", ",\n    ", text[1:-1]) + ",\n)"
    return f"```{{.python .signature}}\n{name}{text}\n```"


def render_example(value: object) -> str:
    "Render the doctest of `value` without prompts, and with its output as comments."
    lines = []
    for step in doctest.DocTestParser().get_examples(inspect.getdoc(value) or ""):
        lines += step.source.splitlines() + [f"# {line}" for line in step.want.splitlines()]
    return "\n".join(lines)


def render_definition(names: str | None, type_name: str | None, description: str | None) -> str:
    "Render one item of a Markdown definition list."
    label = (
        ", ".join(f"[{name.strip()}]{{.name}}" for name in escape_markdown(names).split(",")) if names else ""
    )
    linked = re.sub(
        r"\b[A-Z]\w+",
        lambda word: f"`{word[0]}`" if word[0] in get_reference_urls() else word[0],
        type_name or "",
    )
    term = " ".join(part for part in (label, linked and f"[{link_names(linked)}]{{.kind}}") if part)
    return f"{term}\n:   {link_names(' '.join(description.split()))}" if description else term


def escape_markdown(text: str) -> str:
    return re.sub(r"([*_])", r"\\\1", text)


def render_docstring(value: object) -> Iterator[str]:
    "Yield the Markdown paragraphs of the docstring of `value`."
    docstring = parse_docstring(value)
    yield link_names(f"{docstring.short_description}\n\n{docstring.long_description or ''}")
    lists: dict[str, list[str]] = {"Parameters": [], "Attributes": [], "Returns": []}
    for item in docstring.params:
        heading = "Attributes" if item.args[0] == "attribute" else "Parameters"
        lists[heading].append(render_definition(item.arg_name, item.type_name, item.description))
    for item in docstring.many_returns:
        lists["Returns"].append(render_definition(item.return_name, item.type_name, item.description))
    lists["Notes"] = [link_names(text) for text in get_sections(value, "notes")]
    lists["References"] = [
        re.sub(r"(?m)^\.\. \[\w+\] ", "\n", text) for text in get_sections(value, "references")
    ]
    if render_example(value):
        lists["Example"] = [f"```python\n{render_example(value)}\n```"]
    for heading, items in lists.items():
        if items:
            yield from [f"[{heading}]{{.rubric}}", *items]


def render_entry(name: PublicName) -> Iterator[str]:
    "Yield the paragraphs on a function, or on a class and its methods."
    chapter = read_module_chapters()[name.value.__module__]
    source = f"[{chapter.title}](../{chapter.path.relative_to(NOTEBOOK_DIRECTORY).as_posix()})"
    yield f"## {escape_markdown(name.name)} {{#{name.anchor} .api}}"
    has_constructor = any(item.args[0] == "param" for item in parse_docstring(name.value).params)
    if inspect.isfunction(name.value) or has_constructor:
        yield render_signature(name.name, name.value)
    yield from render_docstring(name.value)
    yield f"Import it from `{name.module}`. Its method and source are in {source}."
    for method, value in get_methods(name.value).items():
        yield f"### {escape_markdown(f'{name.name}.{method}')} {{#{name.name}-{method} .api}}"
        yield render_signature(method, value)
        yield from render_docstring(value)


def get_assignment_source(name: PublicName) -> str:
    "Return the statement that defines a constant or a type alias, with its comment."
    cells: list[Cell] = [cell for cell in read_module_chapters()[name.module].cells if cell.is_exported]
    for cell in cells:
        for statement in cell.statements:
            if re.match(rf"(type )?{name.name}\b", ast.unparse(statement)):
                return "\n".join(cell.source.splitlines()[statement.lineno - 1 : statement.end_lineno])
    raise LookupError(f"{name.module} does not define {name.name} on a line of its own.")


def render_index() -> Iterator[str]:
    "Yield the paragraphs of the reference's index page."
    yield "These pages are made from the docstrings, so `help()` says the same. Anything not listed is internal."
    yield "The [command line](../api/80_cli.ipynb) has a page of its own."
    for title, section in SECTIONS.items():
        names = [name for page in section for name in get_page_contents()[page]]
        rows = [f"| `{name.name}` | {parse_docstring(name.value).short_description} |" for name in names]
        yield f"## {title}"
        yield link_names("\n".join(["| Name | What it is |", "|--|-----|", *rows]))
    yield "## Constants and type aliases"
    for name in get_public_names().values():
        if not name.is_callable:
            yield f"[{escape_markdown(f'{name.module}.{name.name}')}]{{#{name.name} .name}}"
            yield f"```{{.python .signature}}\n{get_assignment_source(name)}\n```"


def render_pages() -> dict[str, str]:
    "Return the Markdown of each page, by file name."
    bodies = {
        page: [part for name in names for part in render_entry(name)]
        for page, names in get_page_contents().items()
    }
    bodies["index"] = list(render_index())
    titles = {page: page for page in bodies} | {"index": "Reference"}
    return {
        f"{page}.qmd": "\n\n".join([f"---\ntitle: {titles[page]}\n---", *body]) + "\n"
        for page, body in bodies.items()
    }


def write_reference() -> None:
    "Replace nbs/reference/."
    directory = NOTEBOOK_DIRECTORY / "reference"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name, text in render_pages().items():
        (directory / name).write_text(text, encoding="utf-8")
