"""The real notebooks, through the real command, on tiny studies."""

import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest

from pvlib_sam3.batch import find_notebooks, run_study
from pvlib_sam3.errors import StudyError
from pvlib_sam3.results import Results
from tests.report.browser import LAPTOP_PX, PHONE_PX, dead_links, offline_page, pages_of, unreadable
from tests.studies import ROOT, SPLIT, write_manifest, write_report

COMMAND = Path(sys.executable).with_name("pvlib-sam3")
RUNS_HEADER = (
    "backbone,dataset,acquisition,gsd_m,prompt,regime,n_train,seed,precision,recall,f1,iou,mean_tile_iou"
)
TOWN = f"{{name: town, tile_px: 64, split: {SPLIT}, train_sizes: [4], regimes: [independent, cross_domain], "


def command(*words):
    return subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True)


def scaled_down(study, primary, folder, *more):
    """Runs a shipped study on generated scenes, and returns its report."""
    settings = [
        *(f"manifest={write_manifest(folder, primary)}", f"work_dir={folder / 'work'}", "training.epochs=1"),
        *("data.tile_px=64", f"data.split={SPLIT}", "data.train_sizes=[2, 4]"),
        *("selection={split: {train: 2, validation: 1, test: 3}, train_sizes: [2], candidates: 2}", *more),
    ]
    options = [word for setting in settings for word in ("--set", setting)]
    done = command("run", ROOT / "studies" / study, "--out", folder / "report", *options)
    assert done.returncode == 0, done.stderr
    assert (
        re.search(r"(?s)Computing on .*\d+/\d+ runs.*left", done.stderr)
        and done.stdout == f"{folder / 'report' / 'index.html'}\n"
    )
    return folder / "report"


@pytest.fixture(scope="module")
def paper(tmp_path_factory, tiny_checkpoint):
    return scaled_down(
        "paper.yaml",
        "negev",
        tmp_path_factory.mktemp("paper"),
        f"backbone.checkpoint={tiny_checkpoint}",
        "device=cpu",
        "controls={detector_epochs: 1, detector_on: [early, late]}",
        "external=[{name: queens}, {name: bdappv}]",
    )


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    """The demo on SAM 2.1, with imagery hidden."""
    automatic = (
        "automatic={recipe: {steps: 2}, baseline: {unet: resnet18, steps: 2}, trials: {short: {steps: 1}}, "
        "label_cost: {steps: 1, scout: false, spare_ground: false}, unseen: town, scene: {source: town}, "
        "no_pv: {source: town}, inventory: true}"
    )
    external = f"external=[{TOWN}transfer_source: demo/early}}]"
    return scaled_down(
        "demo.yaml",
        "demo",
        tmp_path_factory.mktemp("demo"),
        "show_imagery=false",
        "prompts=[text, box, hybrid, point]",
        "controls.detector_epochs=1",
        external,
        automatic,
    )


def holds_pixels(figure):
    return b"/Subtype /Image" in figure.read_bytes()


def test_the_papers_design_runs_whole(paper):
    runs = pd.read_csv(paper / "tables" / "runs.csv")
    assert ",".join(runs.columns) == RUNS_HEADER and set(runs.backbone) == {"sam3"}
    assert runs.regime.value_counts().to_dict() == {"independent": 12, "transfer": 6, "zero_shot": 6}
    assert list(pd.read_csv(paper / "tables" / "claims.csv").claim.str.split().str[0]) == [
        f"C{n}" for n in range(1, 14)
    ]
    index = (paper / "index.html").read_text(encoding="utf-8")
    assert (
        "Generated credit" in index
        and "Queens, New York: not run" in index
        and "folders." not in index
        and "generated" in index
    )
    pages = sorted(path.name for path in paper.glob("html/[0-9]*.html"))
    assert [name[1] for name in pages] == list(
        "0123567"
    )  # it has no automatic model, and no external set here
    assert all(f"html/{name}" in index for name in pages)


def test_no_report_names_a_local_path(paper, hidden):
    for report in paper, hidden:
        for path in report.rglob("*.*"):
            assert not any(
                str(folder).encode() in path.read_bytes() for folder in (report.parent.parent, ROOT)
            ), path


def test_one_setting_hides_all_imagery(paper, hidden):
    assert (
        sum(map(holds_pixels, paper.glob("figures/*.pdf"))) >= 2
        and (paper / "records" / "gallery.npz").exists()
    )
    figures = list(hidden.glob("figures/*.pdf"))
    assert figures and not any(map(holds_pixels, figures)) and not list(hidden.rglob("*.npz"))
    outputs = [
        output
        for path in hidden.glob("*.ipynb")
        for cell in nbformat.read(path, 4).cells
        for output in cell.get("outputs", [])
    ]
    # Every picture in a notebook is one of those figures.
    assert sum("image/png" in output.get("data", {}) for output in outputs) == len(figures)
    assert not list(hidden.rglob("explorer.*")) and (paper / "html" / "explorer.html").exists()
    assert ["the errors look" in (each / "06_figures.ipynb").read_text() for each in (paper, hidden)] == [
        True,
        False,
    ]


def test_hidden_imagery_leaves_no_name_that_gives_its_place(hidden):
    tiles = pd.concat(map(pd.read_parquet, hidden.parent.glob("work/tiles/**/tiles.parquet")))
    scores = Results(hidden).scores
    assert not {*scores.tile, *scores.block} & {*tiles.tile, *tiles.block}
    texts = [
        path.read_text() for path in hidden.rglob("*") if path.suffix in (".csv", ".html", ".json", ".md")
    ]
    assert not re.search("|".join({*tiles.tile, *tiles.block}), " ".join(texts))
    assert not (hidden / "figures" / "split_map.png").exists()
    for _, rows in scores.query("stage != 'selection'").groupby(["dataset", "acquisition", "tile"]):
        assert rows.block.nunique() == (rows.tp + rows.fn).nunique() == 1


def test_a_reports_own_notebook_leaves_the_report_as_it_is(hidden, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in hidden.rglob("*")}
    papermill.execute_notebook(
        hidden / "05_statistics.ipynb", tmp_path / "out.ipynb", cwd=hidden, progress_bar=False
    )
    assert {path: path.stat().st_mtime_ns for path in hidden.rglob("*")} == before
    assert (hidden.with_name("report-scratch") / "tables" / "claims.csv").exists()


def test_sam2_reports_say_what_they_are_not(hidden):
    runs = pd.read_csv(hidden / "tables" / "runs.csv")
    assert set(runs[runs.regime == "zero_shot"].prompt) == {"box", "point"} and set(runs.dataset) == {
        "demo",
        "town",
    }
    assert "not SAM3" in (hidden / "index.html").read_text(encoding="utf-8")


def test_evaluate_gives_the_grids_score_and_keeps_labels_from_the_model(hidden):
    work = hidden.parent / "work"
    model = (
        pd.read_csv(hidden / "tables" / "models.csv", dtype={"run": str}).query("prompt == 'hybrid'").iloc[0]
    )
    runs = pd.read_csv(hidden / "tables" / "runs.csv").merge(
        model.to_frame().T[["acquisition", "prompt", "regime", "n_train"]]
    )
    (tiles,) = work.glob(f"tiles/**/{model.acquisition}/test")
    boxed, bare = (
        json.loads(command("evaluate", model.run, tiles, "--set", f"work_dir={work}", *prompt).stdout)
        for prompt in (["--prompt", "hybrid"], [])
    )
    assert boxed["iou"] == pytest.approx(runs.iou[0], abs=1e-3) and bare["iou"] < boxed["iou"] - 0.1
    assert {"precision", "recall", "f1", "iou", "mean_tile_iou"} <= bare.keys()


def test_untrained_sam2_refuses_to_go_without_boxes(tmp_path):
    done = command("evaluate", "sam2", tmp_path)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "--prompt box" in done.stderr


def test_a_failed_notebook_is_named_and_leaves_the_old_report(make_study, tmp_path):
    write_report(out := tmp_path / "report", make_study(), "old")
    parameters = nbformat.v4.new_code_cell('STUDY = ""\nOUT = ""', metadata={"tags": ["parameters"]})
    failing = nbformat.v4.new_code_cell('open("index.html", "w").write("new")\n1 / 0')
    notebook = nbformat.read(ROOT / "notebooks" / "03_training.ipynb", 4)
    notebook.cells = [parameters, failing]
    nbformat.write(notebook, tmp_path / "09_mine.ipynb")
    with pytest.raises(StudyError, match=r"^09_mine\.ipynb failed: ZeroDivisionError: division by zero.*$"):
        run_study(make_study(), [tmp_path / "09_mine.ipynb"], out)
    assert (out / "index.html").read_text() == "old"


def test_a_notebook_of_another_version_gets_the_step_that_renews_it(make_study, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "03_training.ipynb", 4)
    notebook.cells[2:] = [nbformat.v4.new_code_cell("from pvlib_sam3.analysis.style import COLOURS")]
    nbformat.write(notebook, tmp_path / "03_training.ipynb")
    with pytest.raises(StudyError, match=r"^[^\n]*pvlib-sam3 init .* --refresh[^\n]*$"):
        run_study(make_study(), [tmp_path / "03_training.ipynb"], tmp_path / "report")


def test_only_picks_notebooks_and_results_are_read_after_they_are_made():
    study = ROOT / "studies" / "demo.yaml"
    assert [path.name[:2] for path in find_notebooks(study, "0,5, 08")] == ["08", "05", "00"]
    with pytest.raises(StudyError, match="not '42'"):
        find_notebooks(study, "42")


def test_help_imports_nothing_heavy():
    script = "import sys, pvlib_sam3.cli; assert not {'numpy', 'pydantic', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_fresh_report_has_no_dead_link_and_can_be_read(paper, hidden):
    with offline_page() as page:
        for report in paper, hidden:
            assert dead_links(page, report) == []
            for path, width_px in product(pages_of(report), (LAPTOP_PX, PHONE_PX)):
                assert not unreadable(page, path, width_px), path
