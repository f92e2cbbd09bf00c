import math
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from torch import nn

from pvlib_sam3 import method
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.plan import grid_runs
from pvlib_sam3.experiment.runs import collect
from pvlib_sam3.experiment.training import segmentation_loss
from pvlib_sam3.recipes import BACKBONES, BackboneSettings
from tests.studies import ROOT

WEIGHT, LAYER = 2.0, nn.ReLU()
KEYS = """
import sys
from pvlib_sam3 import method
from pvlib_sam3.experiment import keys, plan, runs
from pvlib_sam3.study import load_study
study = load_study(sys.argv[1], ["prompts=[box]"])
jobs = runs.bind(study, plan.grid_runs(study, study.data, "PV"), keys.footing(study))
print(jobs[1].key, jobs[2].key, method.method_of(*method.DETECTOR))
"""


def test_the_released_digests_are_those_of_this_code():
    kinds = (
        method.SCORING,
        method.TRAINING,
        method.CONTROLS,
        method.CLICKS,
        method.AUTOMATIC,
        method.DETECTOR,
        method.LABELLING,
    )
    models = [method.model_code(BackboneSettings(name)) for name in BACKBONES]
    now = {part: method.digest(part) for parts in (*kinds, *models, [method.LOSS]) for part in parts}
    assert now == method.RELEASED, f"If results change, raise method.VERSION. Then set RELEASED to {now}"
    assert method.digest("metrics:no_such_function") not in now.values()


def test_an_edit_changes_the_keys_of_the_work_that_runs_it(make_study, tmp_path):
    make_study()
    package = shutil.copytree(ROOT / "pvlib_sam3", tmp_path / "copy" / "pvlib_sam3")

    def keys_after(module, old, new):
        source = (package / module).read_text()
        assert old in source
        (package / module).write_text(source.replace(old, new))
        command = [sys.executable, "-B", "-c", KEYS, tmp_path / "tiny.yaml"]
        return subprocess.check_output(command, cwd=package.parent, text=True).split()

    steps = [
        keys_after("experiment/training.py", "def segmentation_loss", "# A note.\ndef segmentation_loss"),
        keys_after("experiment/training.py", "dice = 1 -", "dice = 2 -"),
        keys_after("automatic/detector.py", "2 * placing", "3 * placing"),
        keys_after("experiment/scoring.py", "logits > 0", "logits > 1"),
    ]
    assert steps[0][2] == str(method.VERSION)
    changed = [[a != b for a, b in zip(*pair, strict=True)] for pair in pairwise(steps)]
    # The zero-shot run, the trained one, and the detector.
    assert changed == [[False, True, False], [False, False, True], [True, True, False]]


def test_a_file_that_changes_under_a_running_kernel_is_noticed(monkeypatch):
    monkeypatch.setitem(method._SOURCES, method._path("experiment.training"), b"as imported")
    with pytest.raises(StudyError, match="Restart the kernel"):
        method.method_of(*method.TRAINING)


def errors(logits, mask):
    return nn.functional.binary_cross_entropy_with_logits(logits, mask.float(), reduction="none")


def cross_entropy(logits, mask, valid, recipe):
    return WEIGHT * math.pi * errors(logits, mask)[valid].mean()


def test_a_loss_travels_with_what_it_uses_and_is_keyed_by_it(monkeypatch):
    arguments = torch.zeros(1, 2, 2), torch.eye(2).bool()[None], torch.ones(1, 2, 2).bool(), None
    loss = method.loss_of(cross_entropy)
    assert loss.function()(*arguments) == cross_entropy(*arguments)
    monkeypatch.setitem(globals(), "WEIGHT", 3.0)
    assert method.loss_of(cross_entropy).key != loss.key
    assert method.loss_of(segmentation_loss) is None


def test_a_loss_that_cannot_travel_is_refused():
    def rectified(logits, mask, valid, recipe):
        return LAYER(logits).mean()

    for loss, name in (rectified, "LAYER"), (lambda *_: 0, "<lambda>"):
        with pytest.raises(StudyError, match=f"needs {name}"):
            method.loss_of(loss)


def test_another_loss_trains_other_models_and_leaves_the_untrained_runs(make_study):
    study = make_study("prompts=[box]", "data.train_sizes=[2]")
    runs = grid_runs(study, study.data, "PV")[:3]
    usual, own = (collect(run_grid(study, runs, loss))[1] for loss in (None, cross_entropy))
    assert usual[:2] == own[:2] and usual[2]["loss"] != own[2]["loss"]
