"""The real notebooks, through the real command, on tiny studies."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from pvlib_sam3.batch import find_notebooks, run_study
from pvlib_sam3.errors import StudyError
from pvlib_sam3.report.staging import staged
from tests.studies import ROOT, SPLIT, write_manifest

COMMAND = Path(sys.executable).with_name("pvlib-sam3")
RUNS_HEADER = "backbone,dataset,acquisition,gsd_m,prompt,regime,n_train,seed,precision,recall,f1,iou"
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
        re.search(r"\d+/\d+ runs.*left", done.stderr)
        and done.stdout == f"{folder / 'report' / 'index.html'}\n"
    )
    return folder / "report"


@pytest.fixture(scope="module")
def paper(tmp_path_factory, tiny_checkpoint):
    return scaled_down(
        "paper.yaml", "negev", tmp_path_factory.mktemp("paper"), f"backbone.checkpoint={tiny_checkpoint}"
    )


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    """The demo on SAM 2.1, with imagery hidden."""
    automatic = (
        "automatic={recipe: {steps: 2}, baseline: {unet: resnet18, steps: 2}, trials: {short: {steps: 1}}, "
        "unseen: town, detector_epochs: 1, scene: {source: town}}"
    )
    external = f"external=[{TOWN}transfer_source: demo/early}}]"
    return scaled_down(
        "demo.yaml", "demo", tmp_path_factory.mktemp("demo"), "show_imagery=false", external, automatic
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
    assert "Generated credit" in index and "folders.queens" in index and "generated" in index
    for notebook in find_notebooks(ROOT / "studies" / "paper.yaml"):
        assert f"html/{notebook.stem}.html" in index and (paper / "html" / f"{notebook.stem}.html").exists()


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
    # Every picture in a notebook is one of those figures. The overview repeats the main one.
    assert sum("image/png" in output.get("data", {}) for output in outputs) == len(figures) + 1


def test_sam2_reports_say_what_they_are_not(hidden):
    runs = pd.read_csv(hidden / "tables" / "runs.csv")
    assert set(runs[runs.regime == "zero_shot"].prompt) == {"box"} and set(runs.dataset) == {"demo", "town"}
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


def write_report(out, study, text):
    with staged(out, study, keep_earlier=False) as draft:
        (draft / "records").mkdir()
        (draft / "index.html").write_text(text)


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


def test_a_new_report_keeps_the_users_own_files(make_study, tmp_path):
    write_report(out := tmp_path / "report", make_study(), "old")
    (out / "notes.txt").write_text("mine")
    out.rename(tmp_path / ".report.old")  # as a kill in the middle of the swap leaves it
    write_report(out, make_study(), "new")
    assert [(out / name).read_text() for name in ("index.html", "notes.txt")] == ["new", "mine"]
    with pytest.raises(StudyError, match="something other than a report"):
        write_report(tmp_path, make_study(), "new")
    with (
        pytest.raises(StudyError, match="mix two studies"),
        staged(out, make_study("training.epochs=3"), True),
    ):
        pass


def test_only_picks_notebooks_and_results_are_read_after_they_are_made():
    study = ROOT / "studies" / "demo.yaml"
    assert [path.name[:2] for path in find_notebooks(study, "0,5, 08")] == ["08", "05", "00"]
    with pytest.raises(StudyError, match="not '42'"):
        find_notebooks(study, "42")


def test_help_imports_nothing_heavy():
    script = "import sys, pvlib_sam3.cli; assert not {'numpy', 'pydantic', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
