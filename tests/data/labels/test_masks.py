import numpy as np
import pytest
from affine import Affine
from scipy import ndimage

from pvlib_sam3.data.objects import label_objects
from pvlib_sam3.errors import StudyError
from tests.data.support import (
    MASK,
    NORTH_UP,
    UTM,
    photo,
    summary,
    write,
)

WHITE = MASK * np.uint8(255)


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("m.png", MASK, {}),
        ("m.png", WHITE, {}),
        ("m.bmp", MASK * np.uint8(212), {}),
        ("m.tif", MASK * np.uint16(1200), {}),
        ("m.tif", MASK.astype(np.float32), {}),
        ("m.tif", WHITE, {"nodata": 0}),
        ("m.png", np.stack([WHITE * 0, WHITE * 0, WHITE // 2]), {}),
        ("m.png", np.stack([WHITE, WHITE, WHITE, WHITE | 255]), {}),
        ("m.png", MASK, {"palette": {0: (68, 1, 84), 1: (253, 231, 36)}}),
        ("m.png", ~MASK, {"palette": {0: (255, 255, 255), 1: (0, 0, 0)}}),
        (
            "m.png",
            np.where(MASK, 200, 60 * ndimage.binary_dilation(MASK)).astype(np.uint8)
            + 55 * ndimage.binary_erosion(MASK).astype(np.uint8),
            {},
        ),
        ("m.jpg", WHITE, {"quality": 60}),
        ("m.jpg", np.stack([WHITE] * 3), {}),
    ],
    ids=[
        "0/1",
        "0/255",
        "code",
        "16-bit",
        "float",
        "nodata 0",
        "blue",
        "rgba",
        "legend",
        "white first",
        "anti-aliased",
        "jpeg",
        "rgb jpeg",
    ],
)
def test_every_mask_encoding_gives_the_same_mask(tmp_path, read, name, pixels, options):
    write(tmp_path / name, pixels, **options)
    tile = read(name)
    assert (tile.mask == MASK).all() and tile.valid.all()


@pytest.mark.parametrize(
    ("pv", "other", "name"),
    [([2], [1], 2), ([211], [212], 211), ([255], [128], 255), ([255, 0, 0], [0, 255, 0], "#ff0000")],
)
def test_several_classes_in_a_mask_need_a_named_one(tmp_path, read, pv, other, name):
    pixels = MASK * np.array(pv, np.uint8)[:, None, None]
    pixels[:, 50:60, 50:60] = np.array(other)[:, None, None]
    write(tmp_path / "m.png", pixels)
    with pytest.raises(StudyError, match=f"several classes .*{name}"):
        read("m.png")
    assert (read("m.png", classes=name).mask == MASK).all()


def test_nodata_in_a_mask_is_unlabelled(tmp_path, read):
    pixels = MASK.astype(np.uint8)
    pixels[90:] = 255
    write(tmp_path / "m.tif", pixels, nodata=255)
    tile = read("m.tif")
    assert (tile.mask == MASK).all() and (tile.valid == (pixels < 255)).all()


def test_a_mask_of_another_size_or_place_is_named(tmp_path, read):
    write(tmp_path / "small.tif", MASK[:90])
    write(tmp_path / "moved.tif", MASK, NORTH_UP @ Affine.translation(3, 0), UTM)
    with pytest.raises(StudyError, match=r"small\.tif is 96 x 90"):
        read("small.tif")
    with pytest.raises(StudyError, match=r"moved\.tif does not lie on"):
        read("moved.tif")


def folder_of(folder, *masks, **options):
    for index, pixels in enumerate(masks):
        write(folder / "images" / f"{index}.tif", photo())
        write(folder / "masks" / f"{index}.tif", pixels, **options)
    return folder


def numbered(count, first=1, side=4, dtype=np.uint16):
    pixels = np.zeros((96, 96), dtype)
    for index in range(count):
        pixels[6 * (index // 15) :, 6 * (index % 15) :][:side, :side] = first + index
    return pixels


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 255), ("int16", -9999), ("float32", np.nan)])
def test_a_background_of_nodata_is_background(tmp_path, read, dtype, nodata):
    write(tmp_path / "m.tif", np.where(MASK, 1, nodata).astype(dtype), nodata=nodata)
    tile = read("m.tif")
    assert (tile.mask == MASK).all() and tile.valid.all()


def test_nodata_beside_a_background_class_is_unlabelled(tmp_path, read):
    pixels = MASK + np.uint8(1)
    pixels[90:] = 255
    write(tmp_path / "m.tif", pixels, nodata=255)
    assert (read("m.tif", classes=2).valid == (pixels < 255)).all()


def test_pv_that_is_tagged_as_nodata_needs_naming(tmp_path, read):
    write(tmp_path / "m.tif", WHITE, nodata=255)
    with pytest.raises(StudyError, match="name 255"):
        read("m.tif")
    tile = read("m.tif", classes=255)
    assert (tile.mask == MASK).all() and tile.valid.all()


@pytest.mark.parametrize(
    "masks",
    [
        [numbered(60, dtype=np.uint8)],
        [numbered(200, first=1000, side=2)],
        [numbered(7), numbered(2), numbered(1)],
        [numbered(4), numbered(4, first=5)],
        [np.stack([numbered(40) * step % 256 for step in (37, 91, 5)]).astype(np.uint8)],
    ],
    ids=["8-bit", "tiny and 16-bit", "afresh in each file", "running on", "colours"],
)
def test_instance_masks_keep_every_object(tmp_path, masks):
    drawn = [mask.reshape(-1, 96, 96).any(axis=0) for mask in masks]
    found = summary(folder_of(tmp_path, *masks), gsd_m=1)
    assert found["objects"] == sum(label_objects(each)[1] for each in drawn)
    assert found["pv_area_m2"] == np.sum(drawn)


@pytest.mark.parametrize(("classes", "step"), [(6, 1), (40, 1), (50, 5)])
def test_many_classes_pass_neither_for_instances_nor_for_shades(tmp_path, classes, step):
    objects = numbered(4 * classes)
    folder_of(tmp_path, np.where(objects, (objects % classes + 1) * step, 0).astype(np.uint8))
    with pytest.raises(StudyError, match="several classes"):
        summary(tmp_path, gsd_m=1)
    assert summary(tmp_path, gsd_m=1, classes=[str(classes * step)])["objects"] == 4
    assert summary(tmp_path, gsd_m=1, classes=["all"])["objects"] == 4 * classes


@pytest.mark.parametrize(("pv", "other"), [(2, 1), (255, 128)])
def test_classes_are_those_of_all_files(tmp_path, pv, other):
    folder_of(tmp_path, MASK * np.uint8(pv), ~MASK * np.uint8(other))
    with pytest.raises(StudyError, match=rf"several classes \({other}, {pv}\)"):
        summary(tmp_path, gsd_m=1)
    assert summary(tmp_path, gsd_m=1, classes=[str(pv)])["pv_area_m2"] == MASK.sum()
    assert summary(tmp_path, gsd_m=1, classes=["all"])["pv_area_m2"] == MASK.size
    for classes in ["7"], [str(pv), "7"], ["pv"]:
        with pytest.raises(StudyError, match=f"no class {classes[-1]}. They have {other}, {pv}"):
            summary(tmp_path, gsd_m=1, classes=classes)


def test_files_of_ones_and_files_of_white_are_one_class(tmp_path):
    assert summary(folder_of(tmp_path, MASK, WHITE), gsd_m=1)["objects"] == 6


def test_a_named_class_survives_jpeg(tmp_path, read):
    pixels = np.stack([WHITE, WHITE * 0, WHITE * 0])
    pixels[1, 48:64, 48:64] = 255
    write(tmp_path / "m.jpg", pixels, quality=90)
    with pytest.raises(StudyError, match="several classes"):
        read("m.jpg")
    assert (read("m.jpg", classes="#ff0000").mask ^ MASK).sum() < 0.05 * MASK.sum()


def test_black_on_transparent_does_not_pass_for_no_pv(tmp_path, read):
    write(tmp_path / "m.png", np.stack([WHITE * 0] * 3 + [WHITE]))
    with pytest.raises(StudyError, match="another colour"):
        read("m.png")
