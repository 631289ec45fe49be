"""Check a built site offline: links resolve, images have alt text, and nothing loads from another host."""

import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

CSS_URL = re.compile(r"""(?:url\(\s*["']?|@import\s*["'])([^"')]+)""")


class Page(HTMLParser):
    "The anchors of an HTML file, the URLs that it links to, and the resources that it loads."

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors = {"", "top"}
        self.links: list[str] = []
        self.resources: list[str] = []
        self.image_errors: list[str] = []
        self.in_lightbox = False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a":
            self.in_lightbox = "lightbox" in (attributes.get("class") or "").split()
        if tag == "img" and not attributes.get("alt"):
            self.image_errors.append(f"{attributes.get('src')} has no alt text")
        if tag == "img" and not self.in_lightbox:
            self.image_errors.append(f"{attributes.get('src')} cannot be enlarged")
        for name, value in attrs:
            if value and name == "id":
                self.anchors.add(value)
            elif value and name in ("href", "src"):
                (self.links if tag == "a" else self.resources).append(value)

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self.in_lightbox = False

    def handle_data(self, data: str) -> None:
        if self.lasttag == "style":
            self.resources += CSS_URL.findall(data)


def find_errors(site: Path) -> list[str]:
    "Return one message for each error in the built site in the directory `site`."
    site = site.resolve()
    pages = {path: Page(path) for path in site.rglob("*.html")}
    references = [(path, link, False) for path, page in pages.items() for link in page.links]
    references += [(path, resource, True) for path, page in pages.items() for resource in page.resources]
    for path in site.rglob("*.css"):
        references += [
            (path, resource, True) for resource in CSS_URL.findall(path.read_text(encoding="utf-8"))
        ]

    errors = set() if site / "index.html" in pages else {"index.html: is missing"}
    linked_pages = {site / "index.html"}
    for path, reference, is_resource in references:
        url, relative_path = urlsplit(reference), path.relative_to(site)
        if url.scheme or url.netloc:
            if is_resource and url.scheme != "data":
                errors.add(f"{relative_path}: loads {reference} from another host")
            continue
        target = (path.parent / unquote(url.path)).resolve() if url.path else path
        if target.is_dir():
            target /= "index.html"
        if not (target.is_relative_to(site) and target.exists()):
            errors.add(f"{relative_path}: {reference} does not exist")
        elif target in pages and unquote(url.fragment) not in pages[target].anchors:
            errors.add(f"{relative_path}: {reference} has no such anchor")
        elif target != path:
            linked_pages.add(target)
    errors |= {f"{path.relative_to(site)}: no page links to it" for path in pages.keys() - linked_pages}
    for path, page in pages.items():
        errors |= {f"{path.relative_to(site)}: {error}" for error in page.image_errors}
    return sorted(errors)


if __name__ == "__main__":
    sys.exit("\n".join(find_errors(Path(sys.argv[1]))) or None)
