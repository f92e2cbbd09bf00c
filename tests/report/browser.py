"""What a reader's browser must find in any report."""

from contextlib import contextmanager
from pathlib import Path
from shutil import which
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.sync_api import sync_playwright

LAPTOP_PX, PHONE_PX = 1366, 390
_MEASURES = """() => {
  const named = (element) => element.alt || element.innerText.slice(0, 60);
  const all = (selector) => [...document.querySelectorAll(selector)];
  return {
    page_overflows: document.documentElement.scrollWidth > innerWidth,
    scrolling: all("table, img").filter((e) => e.offsetWidth > e.parentElement.clientWidth + 1).map(named),
    small_text: all("td, th").filter((e) => parseFloat(getComputedStyle(e).fontSize) < 12).map(named),
    small_figures: all("img").filter((e) => !e.naturalWidth || e.offsetWidth < 590).map(named),
  };
}"""


@contextmanager
def offline_page():
    """A page with no network, which fails if a script does or if anything but a file is asked for."""
    faults = []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=which("chromium")) as browser,
    ):
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda asked: asked.url.startswith(("file:", "data:")) or faults.append(asked.url))
        yield page
    assert not faults


def pages_of(report):
    return [report / "index.html", *sorted(report.glob("html/*.html"))]


def unreadable(page, path, width_px):
    """What is too small or cut off. Only on a phone may a table or figure scroll sideways, by itself."""
    page.set_viewport_size({"width": width_px, "height": 768})
    page.goto(path.as_uri())
    found = page.evaluate(_MEASURES)
    return {
        kind: each for kind, each in found.items() if each and (kind, width_px) != ("scrolling", PHONE_PX)
    }


def dead_links(page, report):
    anchors, links = {}, set()
    for path in pages_of(report):
        page.goto(path.as_uri())
        anchors[path] = page.eval_on_selector_all("[id]", "all => all.map((each) => each.id)")
        links |= set(page.eval_on_selector_all("a[href]", "all => all.map((each) => each.href)"))
    assert len(links) > 10

    def leads_somewhere(link):
        target, anchor = Path(url2pathname(urlsplit(link).path)), urlsplit(link).fragment
        return target.is_file() and (not anchor or anchors[target].count(anchor) == 1)

    return sorted(link for link in links if not leads_somewhere(link))
