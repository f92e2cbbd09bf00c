"""`evaluate`, `map` and `segment` on one model, with a rule of colour and size in place of its weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from affine import Affine
from rasterio.features import rasterize

from pvlib_sam3.errors import StudyError
from pvlib_sam3.evaluation import evaluate
from pvlib_sam3.interface import Model
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.recipes import BackboneSettings
from pvlib_sam3.study import Machine
from tests.data.support import one_acquisition, prepared
from tests.mapping.scenes import NORTH_UP, panels, picture, write

MASK = panels((20, 20, 30, 30), (59, 60, 69, 70), (150, 100, 160, 110), shape=(128, 192))
CARD = ModelCard(BackboneSettings("sam2"), None, "text", "PV", 64, 0.25, [0, 255 * 16])


class SmallBlue(Head):
    """Finds blue of the right tone, and only in objects of about the right size."""

    def decode(self, features, marks, size):
        blue = ((features["images"][..., 2].float() - 204).abs() < 40).float()[:, None]
        return torch.where((blue > 0) & (F.avg_pool2d(blue, 25, 1, 12) < 0.2), 9.0, -9.0)[:, 0]


def model(folder, card=CARD):
    loaded = Model(card, folder, Machine(work_dir=folder / "work"))
    loaded._saved = SmallBlue(torch.device("cpu"), torch.float32, card.prompt)
    return loaded


@pytest.mark.parametrize(("finer", "depth"), [(1, 1), (4, 1), (1, 16), (3, 16)])
def test_all_three_show_the_model_the_same_pixels(tmp_path, finer, depth):
    mask, place = MASK.repeat(finer, 0).repeat(finer, 1), NORTH_UP * Affine.scale(1 / finer)
    image = write(
        tmp_path / "a.tif", picture(mask) if depth == 1 else picture(mask).astype("uint16") * depth, place
    )
    labels, loaded = write(tmp_path / "m.tif", mask[None].astype("uint8"), place), model(tmp_path)
    assert (rasterize(loaded.map(image).geometry, mask.shape, transform=place) == mask).all()
    assert loaded.evaluate(image, labels=labels)["iou"] == 1
    assert (loaded.segment(image).mask ^ mask).sum() < 0.03 * mask.sum()
    boxed = model(tmp_path, replace(CARD, prompt="box"))
    assert boxed.evaluate(image, "box", labels=labels)["iou"] > 0.97


def test_a_false_alarm_on_a_background_of_nodata_counts(tmp_path):
    image = write(tmp_path / "a.tif", picture(MASK))
    labels = np.where(MASK & panels((0, 0, 99, 99), shape=MASK.shape), 1, 255).astype("uint8")
    scores = model(tmp_path).evaluate(image, labels=write(tmp_path / "m.tif", labels[None], nodata=255))
    assert scores["precision"] == pytest.approx(2 / 3) and scores["tiles_left_out"] is None


@pytest.mark.parametrize("by", ["pixels", "ground"])
def test_tiles_that_the_model_trained_on_are_left_out(tmp_path, by):
    noise = np.random.default_rng(0).integers(0, 9, (3, 128, 192), np.uint8)
    image = write(tmp_path / "a.tif", picture(MASK) + noise)
    labels = write(tmp_path / "m.tif", np.ones((1, 128, 192), "uint8"))
    settings = one_acquisition(tmp_path, images="a.tif", labels="m.tif", kind="orthophotos")
    [tiles] = prepared(settings, split=(2, 1, 3), tile_px=64, block_m=16)
    pixels, ground = tiles.seen(tiles.names("train"), with_places=by == "ground")
    loaded = model(tmp_path, replace(CARD, seen_pixels=pixels, seen_ground=ground))
    if by == "ground":  # another year's image of it
        write(image, picture(MASK))
    scores = loaded.evaluate(image, labels=labels)
    assert (scores["tiles"], scores["tiles_left_out"]) == (4, 2)
    assert loaded.evaluate(image, labels=labels, include_trained=True)["tiles"] == 6
    with pytest.raises(StudyError, match="trained on all 2"):
        loaded.evaluate(tiles.folder / "train")


def test_a_trained_model_takes_only_its_own_prompt(tmp_path):
    image = np.moveaxis(picture(MASK), 0, -1)
    assert (model(tmp_path).segment(image, text=" pv").mask == MASK).all()
    for prompt, given, cause in (
        ("text", {"text": "pool"}, "its own phrase"),
        ("text", {"boxes": [[1, 1, 9, 9]]}, "cannot use boxes"),
        ("box", {}, "needs a prompt"),
        ("box", {"points": [[1, 1]]}, "cannot use points"),
    ):
        with pytest.raises(StudyError, match=cause):
            model(tmp_path, replace(CARD, prompt=prompt)).segment(image, **given)


def test_objects_are_matched_whole_across_tiles_for_a_model_and_for_its_map(tmp_path):
    image, loaded = write(tmp_path / "a.tif", picture(MASK)), model(tmp_path)
    true = panels((20, 20, 30, 30), (59, 60, 69, 70), (100, 10, 120, 20), (5, 100, 15, 110), shape=MASK.shape)
    labels = write(tmp_path / "m.tif", true[None].astype("uint8"))
    loaded.map(image, tmp_path / "found.parquet")
    for scores in (
        loaded.evaluate(image, labels=labels),
        evaluate(tmp_path / "found.parquet", image, labels=labels),
    ):
        assert [
            scores[name] for name in ("object_precision", "object_recall", "area_bias", "iou")
        ] == pytest.approx([2 / 3, 2 / 4, -0.4, 2 / 6])
