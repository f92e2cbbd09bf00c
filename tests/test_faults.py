import json
import os

import numpy as np
import pytest

from tests.faults import REFUSED, STAGES, finish, points_passed, start
from tests.studies import tiny_study

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
SETTINGS = (
    "prompts=[hybrid]",
    "data.regimes=[independent]",
    "data.train_sizes=[4]",
    "data.split={train: 4, validation: 1, test: 2}",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, tiny_checkpoint):
    study = tiny_study(tmp_path_factory.mktemp("unbroken"), tiny_checkpoint, *SETTINGS)
    assert finish(start(study)) == 0 and len(outcome(study)) == 4
    return study


def outcome(study):
    """Each run's record without its timing, its predictions and its weights."""
    return {
        folder.name: (
            json.loads((folder / "record.json").read_bytes()) | {"seconds": None},
            np.load(folder / "predictions.npz")["masks"].tobytes(),
            [path.read_bytes() for path in folder.glob("model/*.safetensors")],
        )
        for folder in (study.work_dir / "runs").iterdir()
    }


def interrupt(study, unbroken, fault, seed):
    """Meet the fault three times in each stage in turn, at random points, and yield each exit code."""
    rng = np.random.default_rng(seed)
    for stage in STAGES.values():
        # A stage's faults let the later ones advance too, so each keeps within half of its points.
        points = np.sort(rng.choice(points_passed(unbroken)[stage] // 2, 3, replace=False)) + 1
        for gap in np.diff(points, prepend=0):
            yield finish(start(study, stage, gap, fault))


@pytest.mark.parametrize(("fault", "exit_code"), [("kill", -9), ("full_disk", REFUSED)])
def test_a_study_broken_again_and_again_ends_as_an_unbroken_one(make_study, unbroken, fault, exit_code):
    study = make_study(*SETTINGS)
    assert list(interrupt(study, unbroken, fault, seed=0)) == [exit_code] * 9
    assert finish(start(study)) == 0
    assert outcome(study) == outcome(unbroken)
    assert points_passed(study)["steps"] < points_passed(unbroken)["steps"]
    assert not list(study.work_dir.rglob("*.partial"))


def test_two_processes_share_a_work_folder_and_do_everything_once(make_study, unbroken):
    study = make_study(*SETTINGS)
    assert [finish(process) for process in [start(study), start(study)]] == [0, 0]
    assert outcome(study) == outcome(unbroken)
    assert points_passed(study)["steps"] == points_passed(unbroken)["steps"]
    assert points_passed(study)["preparation"] == points_passed(unbroken)["preparation"]
