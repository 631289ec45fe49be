"""Check a built site in Chromium, at the width of a phone and of a laptop: SITE"""

import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Page, sync_playwright
from search_index import KEYWORDS, get_page_url

WIDTHS = (390, 1280)
HEIGHT = 800
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
EXPECTED_FIRST_RESULTS = {
    keyword: get_page_url(page) for page, keywords in KEYWORDS.items() for keyword in keywords
}

# With every <details> open: reports a page that is too wide, clipped content, and scrolling without a hint.
FIND_OVERFLOWS_SCRIPT = """async () => {
    document.querySelectorAll("main details").forEach(details => details.open = true);
    for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame); // lets observers run
    const page = document.documentElement, errors = [];
    if (page.scrollWidth > page.clientWidth) errors.push(`the page is ${page.scrollWidth} px wide`);
    const isScrollable = box => ["auto", "scroll"].includes(getComputedStyle(box).overflowX);
    const edge = document.querySelector("main").getBoundingClientRect().right + 1;
    for (const part of document.querySelectorAll("main :is(table, pre, code, img, math)")) {
        let box = part;
        while (box.tagName !== "MAIN" && !(isScrollable(box) && box.getBoundingClientRect().right <= edge))
            box = box.parentElement;
        if (box.tagName === "MAIN" && part.getBoundingClientRect().right > edge)
            errors.push(`<${part.localName}> is cut off: ${part.textContent.trim().slice(0, 40)}`);
        else if (box.tagName !== "MAIN" && box.scrollWidth > box.clientWidth + 1 && box.tabIndex < 0)
            errors.push(`<${part.localName}> scrolls without a hint: ${part.textContent.trim().slice(0, 40)}`);
    }
    return errors;
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        "Suppress the request log."


@contextmanager
def open_site(site: Path) -> Iterator[Page]:
    "Serve `site` on the loopback interface, and yield a browser tab whose base URL points to it."
    browsers = [path for path in map(shutil.which, BROWSERS) if path]
    if not browsers:
        sys.exit(f"This check needs one of {', '.join(BROWSERS)} on the PATH.")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=str(site)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browsers[0], args=OFFLINE_FLAGS)
        yield browser.new_page(base_url=f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def find_overflows(tab: Page, url: str) -> Iterator[str]:
    "Yield the layout errors of the page at `url`, at each of `WIDTHS`."
    tab.goto(url)
    for width in WIDTHS:
        tab.set_viewport_size({"width": width, "height": HEIGHT})
        yield from (f"{url} at {width} px: {error}" for error in tab.evaluate(FIND_OVERFLOWS_SCRIPT))


def find_failed_searches(tab: Page) -> Iterator[str]:
    "Yield an error for each keyword whose first search result is not its page."
    for query, expected_url in EXPECTED_FIRST_RESULTS.items():
        tab.goto("index.html")
        tab.click("#quarto-search button")
        tab.fill(".aa-Input", query)
        first_url = tab.locator(".search-result-doc .search-result-link").first.get_attribute("href") or ""
        if not urlsplit(first_url).path.endswith(f"/{expected_url}"):
            yield f"the first result for {query!r} is {first_url}; expected {expected_url}"


def is_sidebar_keyboard_accessible(tab: Page) -> bool:
    "Return whether Tab reaches the sidebar's first section, and Enter expands it."
    tab.set_viewport_size({"width": max(WIDTHS), "height": HEIGHT})
    tab.goto("index.html")
    toggle = tab.locator("#quarto-sidebar .sidebar-item-section .sidebar-item-text").first
    tab.locator("#quarto-sidebar a[href]").first.focus()
    for _ in range(tab.locator("#quarto-sidebar a").count()):
        tab.keyboard.press("Tab")
        if toggle.evaluate("element => element === document.activeElement"):
            tab.keyboard.press("Enter")
            return toggle.get_attribute("aria-expanded") == "true"
    return False


def is_lightbox_working(tab: Page) -> bool:
    "Return whether a click on the front page's image opens the lightbox."
    tab.goto("index.html")
    tab.click("main img")
    return tab.wait_for_selector(".glightbox-container .gslide-image img") is not None


if __name__ == "__main__":
    site = Path(sys.argv[1])
    with open_site(site) as tab:
        urls = [path.relative_to(site).as_posix() for path in sorted(site.rglob("*.html"))]
        errors = [error for url in urls for error in find_overflows(tab, url)]
        errors += find_failed_searches(tab)
        if not is_sidebar_keyboard_accessible(tab):
            errors.append("index.html: sidebar sections do not open from the keyboard")
        if not is_lightbox_working(tab):
            errors.append("index.html: its picture cannot be enlarged")
    sys.exit("\n".join(errors) or None)
