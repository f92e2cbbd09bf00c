"""The notebook sources."""

import ast
import linecache
import re

import nbformat
import papermill
import pytest
import torch

import pvlib_sam3 as pv
from pvlib_sam3.batch import PARAMETERS
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.plan import control_runs
from pvlib_sam3.experiment.scoring import batches
from pvlib_sam3.experiment.training import Trainer, segmentation_loss
from pvlib_sam3.method import loss_of
from pvlib_sam3.notebook import Recorder
from pvlib_sam3.report.departures import departures
from tests.studies import ROOT

NUMBERED = sorted((ROOT / "notebooks").glob("0*.ipynb"))


@pytest.fixture(params=sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def cells(request):
    return [cell for cell in nbformat.read(request.param, 4).cells if cell.cell_type == "code"]


def test_committed_without_outputs(cells):
    assert not any(cell.outputs or cell.execution_count for cell in cells)


@pytest.mark.parametrize("cells", NUMBERED, ids=lambda path: path.stem, indirect=True)
def test_parameters_are_literals_that_work_from_the_notebooks_folder(cells):
    (cell,) = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    defaults = {line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(cell.source).body}
    assert defaults.keys() <= PARAMETERS.keys()
    assert "california" not in defaults.pop("OUT")
    (source,) = defaults.values()
    assert (ROOT / "notebooks" / source).exists()


def test_only_documented_names_are_used(cells):
    documented = set(
        re.findall(r"\w+", " ".join(re.findall("`(.+?)`", (ROOT / "docs" / "api.md").read_text())))
    )
    nodes = list(ast.walk(ast.parse("\n".join(cell.source for cell in cells))))
    imports = [
        node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("pvlib_sam3")
    ]
    names = {"pv"} | {alias.name for node in imports for alias in node.names}
    attributes = [
        node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)
    ]
    used = {
        node.attr for node in attributes if node.value.id in names | {"report"} and node.value.id.islower()
    }
    assert (names | used) - documented == set()


def run_tagged(scope, *tags):
    """Run cells of notebook 03 as a kernel would, so that their source can be looked up."""
    cells = nbformat.read(ROOT / "notebooks" / "03_training.ipynb", 4).cells
    imports = cells[2].source.partition("study, report")[0]
    for name, source in [
        ("imports", imports),
        *((t, c.source) for t in tags for c in cells if t in c.metadata.get("tags", [])),
    ]:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        exec(compile(source, name, "exec"), scope)
    return scope


def test_notebook_03_writes_out_the_packages_loss():
    assert loss_of(run_tagged({}, "loss")["segmentation_loss"]) is None


@pytest.mark.parametrize("backbone", ["backbone.name=sam3", "backbone={name: sam2, precision: fp32}"])
def test_notebook_03_takes_the_grids_step(make_study, backbone):
    study = make_study(backbone)
    scope = run_tagged({"study": study, "phrase": "solar panels"}, "loss", "one-model")
    torch.manual_seed(0)
    head = pv.load(study).pipeline("hybrid", "solar panels").train()
    trainer, batch = Trainer(head, study.training), next(batches([scope["tiles"]], head.live, head.device))
    assert [trainer.step(batch).item() for _ in scope["curve"]] == scope["curve"]
    for ours, theirs in zip(scope["pipeline"].parameters(), head.parameters(), strict=True):
        assert torch.equal(ours, theirs)


def absolute_error(logits, mask, valid, recipe):
    return (logits.sigmoid() - mask.float()).abs().mean()


def test_a_changed_loss_reaches_later_notebooks_and_drops_what_the_old_one_made(make_study, tmp_path):
    study = make_study("prompts=[box]", "data.train_sizes=[2]")
    report = Recorder(tmp_path / "out", study)
    report.save("controls", run_grid(study, control_runs(study, "PV")))
    assert report.use_loss(segmentation_loss) is None and pv.Results(report.out).stages == ["controls"]
    loss = report.use_loss(absolute_error)
    assert Recorder(report.out, study).loss == loss and pv.Results(report.out).stages == []
    assert ("loss", "Dice + focal", "notebook 03's own") in departures(pv.Results(report.out))
    with pytest.raises(pv.StudyError, match="Run notebook 03 first"):  # a report's code is not run on trust
        _ = Recorder(report.out, study.model_copy(update={"work_dir": tmp_path / "elsewhere"})).loss


def test_the_tutorial_runs_on_typed_coordinates(tmp_path):
    parameters = {"BOXES": [[40, 148, 62, 188]], "POINTS": [[204, 187]]}
    done = papermill.execute_notebook(
        ROOT / "notebooks" / "tutorial.ipynb", tmp_path / "out.ipynb", parameters, progress_bar=False
    )
    shown = [
        output.data["text/plain"]
        for cell in done.cells
        for output in cell.get("outputs", [])
        if "data" in output
    ]
    assert any("box and point: 2 objects" in text for text in shown)
