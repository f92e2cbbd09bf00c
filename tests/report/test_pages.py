import json
import re
import shutil
from html import unescape
from urllib.parse import unquote

import nbformat
import numpy as np
import pytest

from pvlib_sam3.report import writer
from pvlib_sam3.report.pages import write_pages
from pvlib_sam3.results import save_explorer, save_gallery
from support.synthetic import make_results
from tests.report.browser import offline_page
from tests.report.support import AWKWARD, run_cells
from tests.studies import ROOT


def test_pages_of_a_folder_where_nothing_has_run(tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps({"name": "x", "backbone": "sam3", "data": {"name": "y"}}))
    write_pages(tmp_path)
    index = (tmp_path / "index.html").read_text()
    assert (
        "Not run" in index
        and "claims" not in index.partition("Credit</h2>")[0]
        and "<img" not in index
        and "not SAM3" not in index
    )


@pytest.mark.parametrize("design", ["california", "demo", "tiny"])
def test_the_notebooks_make_a_report(tmp_path, shown, monkeypatch, design):
    monkeypatch.setattr(writer, "PRINT_DPI", 60)
    folder, out = tmp_path / "report", tmp_path / "scratch"
    options = {"truth": lambda run: (0, 0)} if design == "tiny" else {}
    changes = {"title": AWKWARD, "notes": [AWKWARD], "show_imagery": design == "demo"}
    make_results(folder, design, changes=changes, tiles=12, **options)
    mask = np.eye(8, dtype=bool)
    tile = {"image": np.zeros((8, 8, 3), np.uint8), "mask": mask, "predicted": mask}
    save_gallery(folder, [tile | {"prompt": "box", "rank": "best", "tile": "t", "iou": 1.0}])
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    for name in ("05_statistics", "06_figures", "00_overview"):
        run_cells(name, folder, out)
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert (out / "figures/gallery.png").exists() == (design == "demo")
    assert not re.search(r"\bnan\b", " ".join(output.get("text/markdown", "") for output in shown))

    (folder / "records").rename(out / "records")
    cells = [
        nbformat.v4.new_markdown_cell("[ran](05_a.ipynb) [did not](07_b.ipynb) [table](tables/claims.csv)")
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), out / "05_a.ipynb")
    write_pages(out)
    index = (out / "index.html").read_text()
    assert ("This is not SAM3" in index) == (design != "tiny")
    assert ("Generated imagery" in index) == (design == "demo")
    assert ("queens: not run" in index) == (design == "california") and "Ask its authors" not in index
    assert index.count('class="verdict') == 13
    assert "<b>" not in index and unescape(index).count(AWKWARD) == 3
    for page in (out / "index.html", out / "html/05_a.html"):
        links = re.findall(r'(?:href|src)="([^"#]+)"', page.read_text())
        assert len(links) >= 3 and all((page.parent / unquote(link)).exists() for link in links)
        assert "<script" not in page.read_text()


def test_linking_again_changes_nothing(tmp_path):
    report = shutil.copytree(ROOT / "reports" / "example", tmp_path / "report")
    for _ in range(2):
        before = {path: path.read_bytes() for path in report.rglob("*.*")}
        write_pages(report)
    assert before == {path: path.read_bytes() for path in report.rglob("*.*")}


def test_a_name_cannot_end_the_explorers_script(tmp_path):
    make_results(tmp_path, "tiny")
    tile = {
        "name": "</script><b>" + AWKWARD,
        "objects": 1,
        "object_m2": 1,
        "outlines": [""],
        "counts": [[1, 0, 0]],
    }
    save_explorer(
        tmp_path,
        {"tile_px": 8, "gsd_m": 1, "n_train": 2, "prompts": ["text"], "marks": [None], "tiles": [tile]},
    )
    write_pages(tmp_path)
    with offline_page() as page:
        page.goto((tmp_path / "html" / "explorer.html").as_uri())
        assert page.inner_text("section h2").startswith(tile["name"]) and not page.locator("b").count()
