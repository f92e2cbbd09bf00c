import json

import numpy as np
import pytest
from typer.testing import CliRunner

import pvlib_sam3 as pv
from pvlib_sam3.automatic import adapt, trained
from pvlib_sam3.automatic.lessons import study_lessons
from pvlib_sam3.automatic.trained import train_automatic, training_tiles
from pvlib_sam3.cli import app
from pvlib_sam3.errors import CheckpointAbsent, StudyError
from pvlib_sam3.experiment import training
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
    assert (card["format"], card["gsd_m"], card["automatic"]["steps"]) == (4, 0.25, 2)
    assert not card["automatic"]["scout"]  # from so few tiles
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


def test_a_resumed_training_counts_the_steps_already_taken(make_study, monkeypatch, capsys):
    offer = training.Checkpoint.offer

    def save_and_stop(*arguments):
        offer(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(adapt, "STEPS_PER_EPOCH", 2)
    monkeypatch.setattr(training, "MIN_INTERVAL_S", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training.Checkpoint, "offer", save_and_stop)
        train_automatic(make_study(), Adaptation(steps=3))
    assert "training 100%" not in capsys.readouterr().err
    train_automatic(make_study(), Adaptation(steps=3))
    assert "training 100%" in capsys.readouterr().err


def test_a_unet_needs_no_sam_checkpoint(make_study, tmp_path, monkeypatch):
    def absent(*_, **__):
        raise CheckpointAbsent("gated")

    monkeypatch.setattr(checkpoints, "locate", absent)
    study = make_study("backbone={name: sam3}", "device=auto")
    model = pv.load(train_automatic(study, Adaptation(steps=1, unet="resnet18")))
    assert model.evaluate(training_tiles(study).folder / "test")["backbone"] == "U-Net (resnet18)"


def test_a_model_learns_from_all_ground_that_is_not_held_out_with_pv_or_without(make_study):
    study = make_study("data.tile_px=32")
    table, tiles = training_tiles(study).table, study_lessons(study).tiles
    sites = {split: {name[:7] for name in rows.tile} for split, rows in table.groupby("split")}  # one a block
    assert {tile.name[:7] for tile in tiles}.isdisjoint(sites["validation"] | sites["test"])
    assert set(table.tile[table.split == "train"]) < {tile.name for tile in tiles if tile.mask.any()}
    assert any(not tile.mask.any() for tile in tiles)
    assert len(study_lessons(study, spare_ground=False).tiles) == 4


def test_adapting_starts_from_the_model_and_keeps_its_resolution(make_study, tmp_path, monkeypatch):
    monkeypatch.setattr(trained, "MIN_SCOUT_TILES", 0)
    monkeypatch.setattr(trained, "MIN_SCOUT_STEPS", 0)
    base, (image, labels) = train_automatic(make_study(), Adaptation(steps=2)), pv.example()
    command("train", image, "--labels", labels, "--from", base, "--steps", 2, "-o", tmp_path / "adapted")
    card, before, after = (
        pv.load(tmp_path / "adapted").card,
        read_weights(base),
        read_weights(tmp_path / "adapted"),
    )
    assert (card.gsd_m, card.tile_px, card.automatic.steps) == (0.25, 64, 2)
    assert "then" in card.trained_on and str(tmp_path) not in card.trained_on
    moves = {
        name: (after[name] - before[name]).abs().max().item() for name in before if name.endswith(".weight")
    }
    assert 0 < max(moves.values()) < 2e-3 and any(
        move for name, move in moves.items() if name.startswith("scout.")
    )
    with pytest.raises(StudyError, match="trained on all"):
        command("evaluate", tmp_path / "adapted", image, "--labels", labels)

    command(
        "train",
        tmp_path / "tiny.yaml",
        "--from",
        tmp_path / "adapted",
        "--steps",
        1,
        "-o",
        tmp_path / "again",
    )
    assert pv.load(tmp_path / "again").card.trained_on.count("then") == 2
    with pytest.raises(StudyError, match="would be overwritten"):
        command("train", image, "--labels", labels, "--from", base, "-o", tmp_path / "adapted")
    with pytest.raises(StudyError, match="cannot be adapted"):
        command("train", image, "--labels", labels, "--from", "sam2", "-o", tmp_path / "other")
    with pytest.raises(StudyError, match="with --from"):
        command("train", image, "--labels", labels, "-o", tmp_path / "other")


def test_lessons_keep_their_area_at_another_resolution(make_study):
    lessons = study_lessons(make_study())
    areas = [
        np.sum([tile.mask for tile in each.tiles]) * each.gsd_m**2
        for each in (lessons, lessons.at(0.125), lessons.at(0.4))
    ]
    assert areas == pytest.approx([areas[0]] * 3, rel=0.05)
