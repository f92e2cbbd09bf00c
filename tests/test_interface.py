import subprocess
import sys

import numpy as np
import pytest
import shapely
from affine import Affine
from PIL import Image

import pvlib_sam3 as pv
from pvlib_sam3.models.backbone import Backbone
from pvlib_sam3.models.sam2 import Sam2Head
from pvlib_sam3.models.verify import probe_tile
from tests.mapping.scenes import NORTH_UP, UTM, write

TILE = probe_tile(3, 256, objects=3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return pv.load("sam2", work_dir=tmp_path_factory.mktemp("work"), precision="fp32")


def iou(found, mask):
    return (found.mask & mask).sum() / (found.mask | mask).sum()


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, pvlib_sam3; assert not {'numpy', 'pydantic', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(pv, name).__name__ == name for name in pv.__all__)


@pytest.mark.parametrize("marks", ["boxes", "points"])
def test_a_tile_gets_the_mask_that_the_grid_would_score(model, marks):
    found = model.segment(TILE.image, **{marks: getattr(TILE, marks).tolist()})
    head = model.pipeline("box" if marks == "boxes" else "point")
    assert np.array_equal(
        found.probability, head.probability(head.live([TILE]), head.marks([TILE]), (256, 256))[0]
    )
    assert iou(found, TILE.mask) > 0.8


def test_polygons_lie_in_the_images_coordinates(model, tmp_path):
    path = write(tmp_path / "a.tif", np.moveaxis(TILE.image, -1, 0), NORTH_UP @ Affine.rotation(20))
    found, in_pixels = (model.segment(image, boxes=TILE.boxes[0]) for image in (path, TILE.image))
    assert found.polygons.crs == UTM and in_pixels.polygons.crs is None
    assert found.polygons.area_m2.sum() == pytest.approx(found.polygons.area.sum()) == found.mask.sum() / 16
    assert shapely.box(*TILE.boxes[0]).contains(in_pixels.polygons.union_all().centroid)
    assert found._repr_png_().startswith(b"\x89PNG") and "1 objects" in repr(found)
    assert model.segment(path, boxes=[]).polygons.empty


@pytest.mark.parametrize("shape", [(37, 900), (1500, 1100)])
def test_any_size_and_objects_across_or_beyond_a_window(model, shape):
    image = np.random.default_rng(0).integers(150, 200, (*shape, 3), np.uint8)
    boxes = [[240, 8, 275, 30], [860, 12, 900, 37], *[[400, 600, 800, 950]] * (shape[0] > 1000)]
    mask = np.zeros(shape, bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    image[mask] = 30, 40, 90
    for box in boxes:
        own = np.zeros_like(mask)
        own[box[1] : box[3], box[0] : box[2]] = True
        assert iou(model.segment(image, boxes=[box]), own) > 0.8
    assert (
        iou(
            model.segment(image, points=[np.mean(np.reshape(boxes[0], (2, 2)), axis=0)], boxes=boxes[1:]),
            mask,
        )
        > 0.8
    )


def test_an_image_is_encoded_again_only_when_it_changes(model, tmp_path, monkeypatch):
    encoded, encode = [], Backbone.encode
    monkeypatch.setattr(Backbone, "encode", lambda self, image: encoded.append(1) or encode(self, image))
    image, path = probe_tile(9, 64).image, tmp_path / "a.png"
    for source in image, path:
        for _ in range(2):
            image[0, 0] += 1
            Image.fromarray(image).save(path)
            encoded.clear()
            model.segment(source, boxes=[[1, 1, 20, 20]])
            model.segment(source, points=[[30, 30]])
            assert len(encoded) == 1


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ({}, "needs a prompt. It takes: boxes; points"),
        ({"text": "solar panels"}, "cannot use text"),
        ({"text": "solar panels", "boxes": TILE.boxes}, "cannot use boxes with text"),
        ({"boxes": [[1, 2, 3]]}, "x0, y0, x1, y1"),
        ({"boxes": [[1, 2, 3, np.nan]]}, "as numbers"),
        ({"boxes": [[50, 50, 20, 20]]}, "marks nothing"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "in pixels"),
        ({"points": [[400_000, 4_070_000]]}, "256 x 256 px"),
    ],
)
def test_a_prompt_that_cannot_be_used_is_an_error(model, prompt, cause):
    with pytest.raises(pv.StudyError, match=cause):
        model.segment(TILE.image, **prompt)


def test_what_is_no_image_or_model_is_named(model):
    for image in TILE.mask, TILE.image / 255, np.moveaxis(TILE.image, -1, 0):
        with pytest.raises(pv.StudyError, match="uint8 RGB"):
            model.segment(image, boxes=TILE.boxes)
    with pytest.raises(pv.StudyError, match="none of sam3, sam2"):
        pv.load("sam")
    with pytest.raises(pv.StudyError, match="Did you mean device"):
        pv.load("sam2", devise="cpu")
    with pytest.raises(pv.StudyError, match="pvlib-sam3 train"):
        model.map("ortho.tif")


def test_sam3_reads_text_and_takes_no_points(tiny_checkpoint):
    model = pv.load("sam3", checkpoint=tiny_checkpoint, precision="fp32")
    prompts = [
        {"text": "solar panels"},
        {"text": "pool"},
        {"boxes": TILE.boxes},
        {"text": "pool", "boxes": TILE.boxes},
    ]
    assert len({model.segment(TILE.image, **prompt).probability.tobytes() for prompt in prompts}) == 4
    with pytest.raises(pv.StudyError, match="cannot use points"):
        model.segment(TILE.image, points=[[9, 9]])


def test_many_boxes_are_decoded_a_few_at_a_time_to_the_same_mask(model, monkeypatch):
    together = model.segment(TILE.image, boxes=TILE.boxes)
    monkeypatch.setattr(Sam2Head, "marks_at_once", 2)
    apart = model.segment(TILE.image, boxes=TILE.boxes)
    assert not np.array_equal(apart.probability, together.probability) and iou(apart, together.mask) > 0.99
