import json

import pytest
from typer.testing import CliRunner

import pvlib_sam3 as pv
from pvlib_sam3.automatic.trained import train_automatic, training_tiles
from pvlib_sam3.cli import app
from pvlib_sam3.errors import CheckpointAbsent, StudyError
from pvlib_sam3.models import checkpoints
from pvlib_sam3.models.loading import read_weights
from pvlib_sam3.recipes import Adaptation


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_train_makes_a_folder_that_evaluate_and_map_take(make_study, tmp_path):
    study, model = make_study(), tmp_path / "my model"
    train = (
        "train",
        tmp_path / "tiny.yaml",
        "-o",
        model,
        "--set",
        "automatic.recipe.steps=2",
        "--set",
        "phrase=roof panels",
    )
    command(*train)
    assert sorted(path.name for path in model.iterdir()) == ["model.json", "weights.safetensors"]
    card = json.loads((model / "model.json").read_text())
    assert (card["format"], card["gsd_m"], card["automatic"]["steps"]) == (3, 0.25, 2)
    assert "generated" in card["trained_on"] and card["phrase"] == "roof panels"

    test = training_tiles(study).folder / "test"
    assert json.loads(command("evaluate", model, test))["tiles"] == 6
    mapped = json.loads(command("map", model, test / "images", "-o", tmp_path / "found.gpkg"))
    assert (
        mapped["mapped_km2"] == pytest.approx(6 * 16**2 / 1e6, rel=0.01)
        and (tmp_path / "found.gpkg").exists()
    )
    with pytest.raises(StudyError, match="trained on all 4"):
        command("evaluate", model, test.with_name("train"))
    with pytest.raises(StudyError, match="would be overwritten"):
        command(*train)
    with pytest.raises(StudyError, match="--prompt text"):
        command("evaluate", model, test, "--prompt", "box")


def test_a_frozen_encoder_is_not_saved_and_a_finished_model_is_reused(make_study):
    recipe = Adaptation(steps=1, encoder_learning_rate=0)
    folder = train_automatic(make_study(), recipe)
    written = (folder / "weights.safetensors").stat().st_mtime_ns
    assert not any("encoder" in name for name in read_weights(folder))
    assert (
        train_automatic(make_study(), recipe) == folder != train_automatic(make_study(), Adaptation(steps=1))
    )
    assert (folder / "weights.safetensors").stat().st_mtime_ns == written


def test_a_unet_needs_no_sam_checkpoint(make_study, tmp_path, monkeypatch):
    def absent(*_, **__):
        raise CheckpointAbsent("gated")

    monkeypatch.setattr(checkpoints, "locate", absent)
    study = make_study("backbone={name: sam3}", "device=auto")
    model = pv.load(train_automatic(study, Adaptation(steps=1, unet="resnet18")))
    assert model.evaluate(training_tiles(study).folder / "test")["backbone"] == "U-Net (resnet18)"
