import json
import re
from html import unescape
from pathlib import Path
from urllib.parse import unquote

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbconvert.filters import markdown2html_mistune

from pvlib_sam3.errors import StudyError
from pvlib_sam3.recipes import BackboneSettings
from pvlib_sam3.report import writer
from pvlib_sam3.report.front import departures
from pvlib_sam3.report.pages import write_pages
from pvlib_sam3.report.text import inert
from pvlib_sam3.results import Results, save_gallery
from support.synthetic import make_results

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
AWKWARD = r"=<b>a_b_</b> & *50%* $\x$ | [y](z) \(w\) `#` https://example.org/a_b"


@pytest.fixture
def shown(monkeypatch):
    """What a notebook would display."""
    outputs = []
    monkeypatch.setattr(writer, "display", lambda bundle, **_: outputs.append(bundle))
    with plt.rc_context():
        yield outputs


def run_cells(name, folder, out, edit=str):
    """Run a notebook's code in this process, which spares a kernel's start."""
    scope = {}
    for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells:
        if "parameters" in cell.metadata.get("tags", []):
            scope |= {"RESULTS": str(folder), "OUT": str(out)}
        elif cell.cell_type == "code":
            exec(edit(cell.source), scope)
    return scope


def test_text_survives_a_markdown_table_as_typed():
    html = markdown2html_mistune(f"| a |\n|--|\n| {inert(AWKWARD)} |")
    (cell,) = re.findall("<td>(.*?)</td>", html, re.S)
    assert "<" not in cell
    assert unescape(cell) == AWKWARD


def test_a_table_keeps_text_inert_and_names_its_origin(tmp_path, shown):
    report = writer.Report(tmp_path / "out", make_results(tmp_path, "demo").study, tmp_path)
    report.table(pd.DataFrame({"phrase": [AWKWARD], "gain": [-0.25]}), "t", "Gains in %.")
    saved = pd.read_csv(tmp_path / "out/tables/t.csv").iloc[0].tolist()
    assert saved == [f"'{AWKWARD}", -0.25, "SAM 2.1", "demo (generated)"]
    tex = (tmp_path / "out/tables/t.tex").read_text()
    assert r"\& {*}50\%{*} \$\textbackslash{}x\$" in tex and r"Gains in \%. Model: SAM 2.1" in tex
    assert "<b>" not in shown[0]["text/html"] and "demo (generated)" in shown[0]["text/html"]


def test_a_figure_is_stamped_and_takes_dollar_signs_as_text(tmp_path, shown):
    report = writer.Report(tmp_path, make_results(tmp_path, "demo").study)
    fig, ax = plt.subplots(figsize=(4, 1))
    ax.set(title=r"$\nonsense$", yscale="log", ylim=(1, 100))
    report.figure(fig, "f", "A caption.")
    assert fig.texts[0].get_text() == "Model: SAM 2.1. Data: demo (generated)."
    assert "100" in [label.get_text() for label in ax.get_yticklabels()]
    assert (tmp_path / "figures/f.pdf").read_bytes().startswith(b"%PDF")
    assert "image/png" in shown[0]


def test_departures_are_only_the_settings_that_differ(tmp_path):
    results = make_results(tmp_path, "paper", changes={"training": {"epochs": 5}}, tiles=2)
    found = {name: (paper, ours) for name, paper, ours in departures(results)}
    assert found.pop("epochs") == ("25", "5")
    assert set(found) == {"how the ground is split", "paraphrases", "Wikidata alignment"}


def test_pages_of_a_folder_where_nothing_has_run(tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps({"name": "x", "backbone": "sam3", "data": {"name": "y"}}))
    write_pages(tmp_path)
    index = (tmp_path / "index.html").read_text()
    assert "05_statistics has not run" in index and "<img" not in index and "not SAM3" not in index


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
    assert ("Data set queens: Ask its authors." in index) == (design == "california")
    assert index.count('class="verdict') == 13
    assert "<b>" not in index and unescape(index).count(AWKWARD) == 3
    for page in (out / "index.html", out / "html/05_a.html"):
        links = re.findall(r'(?:href|src)="([^"#]+)"', page.read_text())
        assert len(links) >= 3 and all((page.parent / unquote(link)).exists() for link in links)
        assert "<script" not in page.read_text()


def test_another_studys_records_are_not_relabelled(tmp_path):
    study = make_results(tmp_path, "demo").study
    writer.Report(tmp_path, study.model_copy(update={"title": "A new title"}))
    with pytest.raises(StudyError, match="another study, with other backbone"):
        writer.Report(tmp_path, study.model_copy(update={"backbone": BackboneSettings("sam3")}))
    assert Results(tmp_path).study.backbone.name == "sam2"


def test_the_claim_worked_by_hand_is_the_ledgers_and_ones_own_joins_it(tmp_path, shown):
    make_results(tmp_path, "california", tiles=60)
    scope = run_cells("05_statistics", tmp_path, tmp_path, lambda source: re.sub(r"(?m)^# ", "", source))
    claims = pd.read_csv(tmp_path / "tables" / "claims.csv", index_col="claim")
    assert scope["observed"] == pytest.approx(claims.ours["C2"], abs=1e-5)
    assert claims.ci_low["M1"] < claims.ours["M1"] < claims.ci_high["M1"]
    write_pages(tmp_path)
    assert "Boxes map more area than text" in (tmp_path / "index.html").read_text()
