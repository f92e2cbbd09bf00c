import json
import os
import shutil

import numpy as np
import pytest

from tests.faults import REFUSED, STAGES, automatic_model, finish, points_passed, start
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
    for stage in dict.fromkeys(STAGES.values()):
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


def test_a_killed_automatic_training_resumes_to_the_same_model(tmp_path, tiny_checkpoint):
    whole, broken = (
        tiny_study(tmp_path / name, tiny_checkpoint, *SETTINGS, "automatic.recipe.steps=8") for name in "ab"
    )
    assert finish(start(whole, work=automatic_model)) == 0
    # The first two stop the scout's training, and the last the model's.
    for point, fault, exit_code in (6, "kill", -9), (2, "full_disk", REFUSED), (22, "kill", -9):
        assert finish(start(broken, "training", point, fault, automatic_model)) == exit_code
    assert finish(start(broken, work=automatic_model)) == 0

    (first,), (second,) = (study.work_dir.glob("automatic/*/model.json") for study in (whole, broken))
    assert len({card.with_name("weights.safetensors").read_bytes() for card in (first, second)}) == 1
    assert points_passed(broken)["steps"] < 8


def test_cache_files_that_are_cut_short_are_made_again(make_study, unbroken):
    study = make_study(*SETTINGS)
    assert finish(start(study)) == 0
    shutil.rmtree(study.work_dir / "runs")
    cached = [*study.work_dir.glob("checkpoints/*"), *study.work_dir.glob("features/*.safetensors")]
    for path in [*cached, study.work_dir / "features" / "bytes"]:
        path.write_bytes(path.read_bytes()[: 20 * (path in cached)])
    assert finish(start(study)) == 0
    assert outcome(study) == outcome(unbroken)
