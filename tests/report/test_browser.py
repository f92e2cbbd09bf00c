"""The committed reports in Chromium, offline. tests/test_batch.py does the like for fresh ones."""

import re

import nbformat
import pandas as pd
import pytest

from pvlib_sam3.results import Results
from tests.report.browser import LAPTOP_PX, PHONE_PX, dead_links, offline_page, pages_of, unreadable
from tests.studies import ROOT

CALIFORNIA, EXAMPLE = (ROOT / "reports" / name for name in ("california", "example"))
whole_reports = pytest.mark.parametrize("report", [CALIFORNIA, EXAMPLE], ids=lambda path: path.name)


@pytest.fixture(scope="module")
def page():
    with offline_page() as page:
        yield page


@whole_reports
def test_every_link_leads_somewhere(page, report):
    assert dead_links(page, report) == []


@whole_reports
@pytest.mark.parametrize("width_px", [LAPTOP_PX, PHONE_PX])
def test_every_table_and_figure_can_be_read(page, report, width_px):
    assert {
        path.name: found for path in pages_of(report) if (found := unreadable(page, path, width_px))
    } == {}


def test_the_check_sees_a_table_that_is_cut_off(page, tmp_path):
    wide = (EXAMPLE / "index.html").read_text().replace("</table>", f"<tr><td>{'x' * 400}</table>", 1)
    (tmp_path / "index.html").write_text(wide)
    assert unreadable(page, tmp_path / "index.html", LAPTOP_PX).keys() == {"scrolling", "small_figures"}


@whole_reports
def test_the_first_screen_has_the_question_and_a_finding(page, report):
    page.set_viewport_size({"width": LAPTOP_PX, "height": 768})
    page.goto((report / "index.html").as_uri())
    findings = page.locator("#findings + ol li")
    assert 3 <= findings.count() <= 5 and findings.first.bounding_box()["y"] < 600
    assert page.locator("p").first.inner_text().startswith("Which prompt")
    assert not re.search(r"Parts:|claimed above|folders\.|--set", page.inner_text("body"))


@pytest.mark.parametrize(
    "claim", pd.read_csv(CALIFORNIA / "tables/claims.csv").query("verdict != 'not testable'").claim
)
def test_a_claim_leads_to_its_table_and_figure_and_back(page, claim):
    page.goto((CALIFORNIA / "index.html").as_uri())
    row = page.locator(f"tr:has(#claim-{claim.lower()})")
    for kind, formats in (("Table", ["CSV", "LaTeX"]), ("Figure", ["PNG", "PDF"])):
        link = row.get_by_role("link", name=kind).first
        label = link.inner_text()
        link.click()
        caption = page.locator("p:has(> :target)")
        assert caption.inner_text().startswith(label)
        assert caption.locator("a[href]").all_inner_texts()[:2] == formats
        caption.get_by_role("link", name=claim, exact=True).click()
        assert page.locator("tr:has(:target)").inner_text().startswith(f"{claim} ")


def test_a_download_is_the_table_that_is_shown(page):
    page.goto((CALIFORNIA / "index.html").as_uri())
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").first.click()
    assert download.value.path().read_bytes() == (CALIFORNIA / "tables" / "scores.csv").read_bytes()


@whole_reports
def test_next_leads_through_every_page_and_every_file_is_linked(page, report):
    first, *rest = sorted(report.glob("html/[0-9]*.html"))
    page.goto(first.as_uri())
    for path in rest:
        page.get_by_role("link", name="Next:").first.click()
        page.wait_for_url(path.as_uri())
        assert page.get_by_role("link", name="Previous:").count() == 2 and "Contents" in page.inner_text(
            "body"
        )
    html = "".join(path.read_text() for path in pages_of(report))
    files = [*report.glob("tables/*"), *report.glob("figures/*")]
    assert {path.stem for path in files if f'{path.parent.name}/{path.name}"' not in html} == set()


@whole_reports
def test_the_readme_and_notebooks_link_as_the_pages_do(report):
    texts = {"README.md": (report / "README.md").read_text()}
    for path in report.glob("*.ipynb"):
        cells = nbformat.read(path, 4).cells
        outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
        markdown = [cell.source for cell in cells if cell.cell_type == "markdown"]
        texts[path.name] = " ".join(markdown + [each.get("text/markdown", "") for each in outputs])
    links = re.findall(r"\]\(([^)#]+)#((?:table|figure|claim)[^)]+)\)", " ".join(texts.values()))
    assert len(links) > 40 and all(f'id="{anchor}"' in texts[file] for file, anchor in links)


@whole_reports
def test_the_explorer_sorts_and_filters(page, report):
    views = Results(report).explorer
    page.goto((report / "html" / "explorer.html").as_uri())
    page.select_option("#prompt", "box")
    counts = [tile["counts"][views["prompts"].index("box")] for tile in views["tiles"]]
    tp, fp, fn = max(counts, key=lambda each: each[1] + each[2])
    caption = page.locator("section").first.locator("figcaption", has_text="box:")
    assert f"{tp} found, {fp} false, {fn} missed" in caption.inner_text()
    page.select_option("#order", "best")
    assert f"IoU {max(each[0] / sum(each) for each in counts):.2f}" in caption.inner_text()
    assert page.locator("section").first.locator("path.found").count() == len(views["prompts"])

    page.click("#more")
    assert page.locator("section").count() == 24
    page.fill("#smallest", "4")
    page.fill("#largest", "12")
    assert page.inner_text("#status").startswith(
        f"{sum(4 <= t['object_m2'] <= 12 for t in views['tiles'])} of"
    )
    assert (page.locator("svg image").count() > 0) == (report == EXAMPLE)


def test_the_committed_report_of_real_data_holds_no_imagery_or_labels():
    report = CALIFORNIA
    assert not any(b"/Subtype /Image" in path.read_bytes() for path in report.glob("figures/*.pdf"))
    assert not list(report.rglob("*.npz")) and not any(
        "image/jpeg" in p.read_text() for p in pages_of(report)
    )
    tiles = (Results(report).explorer or {}).get("tiles", [])
    assert {key for tile in tiles for key in tile} <= {"name", "objects", "object_m2", "outlines", "counts"}


def test_the_interactive_map_zooms_and_shows_a_polygons_row(page):
    page.goto((EXAMPLE / "html/10_inventory.html").as_uri())
    page.locator("iframe").scroll_into_view_if_needed()  # Chromium does not draw a frame that is out of sight
    frame = page.frame_locator("iframe")
    frame.locator("path.pv").first.dispatch_event("pointerover")
    assert "area_m2" in frame.locator("output").inner_text()
    before = frame.locator("path.pv").first.bounding_box()["width"]
    frame.get_by_label("Zoom in").click()
    assert frame.locator("path.pv").first.bounding_box()["width"] > 1.5 * before
