import json
import unicodedata

import numpy as np
import pytest
from affine import Affine

from pvlib_sam3.data.sources import inspect_data, open_tiles
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Machine
from tests.data.support import (
    MASK,
    NORTH_UP,
    POINTS,
    UTM,
    coco,
    on_map,
    one_acquisition,
    photo,
    summary,
    tile_folder,
    write,
    write_pair,
)

RINGS = [[points.ravel().tolist()] for points in POINTS]
LINES = "".join(f"1 {' '.join(map(str, points.ravel() / 96))}\n" for points in POINTS) + "0 0.6 0.6 0.1 0.1\n"


def test_letter_case_accents_and_stray_files_change_nothing(tmp_path):
    folder = tmp_path / "my día [2]"
    write_pair(
        folder / "Images" / "Café [1].v2.PNG",
        folder / "MASKS" / unicodedata.normalize("NFD", "café [1].v2.bmp"),
    )
    for name in (".DS_Store", "Thumbs.db", "._x.png", "x.png.aux.xml"):
        (folder / "Images" / name).write_text("junk")
        (folder / "MASKS" / name).write_text("junk")
    assert summary(folder, gsd_m=0.5) == {
        "tiles": 1,
        "objects": 1,
        "pv_area_m2": 12,
        "gsd_m": 0.5,
        "foreground_fraction": 48 / 1024,
    }


def test_a_missing_mask_is_named_unless_it_means_no_pv(tmp_path):
    tile_folder(tmp_path, 2)
    write(tmp_path / "images" / "bare.png", photo(32))
    with pytest.raises(StudyError, match=r"bare\.png has no labels"):
        summary(tmp_path, gsd_m=0.3)
    entry = {"images": "images/*", "gsd_m": 0.3, "missing_labels": "no_pv"}
    found = inspect_data("mine", one_acquisition(tmp_path, labels="masks/{stem}.*", **entry))
    assert (found["tiles"], found["objects"]) == (3, 2)
    with pytest.raises(StudyError, match="has no labels"):
        inspect_data("mine", one_acquisition(tmp_path, labels="maks/{stem}.*", **entry))


def test_two_files_for_one_image_are_refused(tmp_path):
    tile_folder(tmp_path, 1)
    write(tmp_path / "images" / "p0-0.tif", photo(32))
    with pytest.raises(StudyError, match="stand for the same image"):
        summary(tmp_path, gsd_m=0.3)


def test_parts_that_meet_only_at_a_tile_corner_are_one_object(tmp_path):
    mask = np.zeros((96, 96), bool)
    mask[31, 32] = mask[32, 31] = mask[63, 63] = mask[64, 64] = mask[0, 95] = True
    image, labels = write(tmp_path / "a.png", photo()), write(tmp_path / "m.png", mask)
    assert summary(image, labels, gsd_m=1)["objects"] == 3


def test_data_that_is_not_understood_says_what_is_expected(tmp_path):
    with pytest.raises(StudyError, match=r"no file, folder or data set .*california"):
        summary("califonia")
    with pytest.raises(StudyError, match="--labels"):
        summary(write(tmp_path / "a.png", photo()))
    with pytest.raises(StudyError, match="holds no labels"):
        summary(tmp_path)


def test_classes_can_be_named_without_a_manifest(tmp_path):
    image = write(tmp_path / "a, b.tif", photo(), NORTH_UP, UTM)
    mask = write(tmp_path / "mask.png", MASK * np.where(np.arange(96) < 60, 1, 2).astype(np.uint8))
    with pytest.raises(StudyError, match="--class"):
        summary(image, mask)
    assert summary(image, mask, classes=["1"])["objects"] == 2
    for layer in ("old", "new"):
        on_map(use=["PV", "pool", layer]).to_file(tmp_path / "all.gpkg", layer=layer)
    found = summary(image, tmp_path / "all.gpkg", classes=["pv", "new"], class_column="use", layer="new")
    assert found["objects"] == 2
    with pytest.raises(StudyError, match="Set classes there"):
        summary("pv01", classes=["211"])


def test_too_many_tiles_are_refused_unread(tmp_path):
    image = tmp_path / "huge.vrt"
    image.write_text(
        '<VRTDataset rasterXSize="320000" rasterYSize="320000"><VRTRasterBand dataType="Byte"/></VRTDataset>'
    )
    with pytest.raises(StudyError, match="100,000,000 tiles, and the limit is"):
        summary(image, write(tmp_path / "mask.png", MASK), gsd_m=1)


@pytest.mark.parametrize("crs", [UTM, None])
@pytest.mark.parametrize("fill", [None, 0, 255])
def test_overlapping_sheets_count_once_and_a_collar_hides_nothing(tmp_path, crs, fill):
    left = photo()[:, :, :75].copy()
    if fill is not None:
        left[:, :, 30:] = fill
    write(tmp_path / "images" / "a.tif", left, NORTH_UP, crs)
    write(tmp_path / "images" / "b.tif", photo()[:, :, 20:], NORTH_UP @ Affine.translation(20, 0), crs)
    on_map().to_file(tmp_path / "pv.gpkg")
    found = summary(tmp_path, tmp_path / "pv.gpkg", gsd_m=0.25)
    assert (found["objects"], found["pv_area_m2"]) == (3, MASK.sum() / 16)
    assert found["foreground_fraction"] == MASK.mean()
    shown = np.vstack(
        [t.image[t.mask] for t in open_tiles(str(tmp_path), Machine(), labels=tmp_path / "pv.gpkg")]
    )
    assert shown.min() >= 20 and shown.max() < 236


def test_images_that_repeat_one_georeference_are_not_one_ground(tmp_path):
    for name in "ab":
        write(tmp_path / "images" / f"{name}.tif", photo(), NORTH_UP, UTM)
        write(tmp_path / "masks" / f"{name}.tif", MASK)
    assert summary(tmp_path)["objects"] == 6


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def yolo(folder, split):
    text(folder / "data.yaml", "path: .\nnames:\n  0: roof\n  1: PV\n")
    write(folder / f"images/{split}/1.jpg", photo())
    write(folder / f"images/{split}/bare-{split}.jpg", photo()[:, :1, :1])
    write(folder / "images/test/unlabelled.jpg", photo())
    text(folder / f"labels/{split}/1.txt", LINES)


def roboflow_yolo(folder, split):
    text(folder / "data.yaml", "nc: 2\nnames: ['roof', 'pv']\n")
    text(folder / "README.roboflow.txt", "Exported")
    write(folder / f"{split}/images/a_png.rf.{split}.jpg", photo())
    text(folder / f"{split}/labels/a_png.rf.{split}.txt", LINES)


def roboflow_coco(folder, split):
    write(folder / f"{split}/1.jpg", photo())
    text(folder / f"{split}/_annotations.coco.json", coco(RINGS, name="1.jpg"))


def coco_splits(folder, split):
    write(folder / f"{split}2017/1.jpg", photo())
    text(folder / f"annotations/instances_{split}2017.json", coco(RINGS, name="1.jpg"))
    write(folder / "test2017/2.jpg", photo())
    text(folder / "annotations/notes.json", {"made": "today"})


def beside(folder, split):
    write(folder / f"{split}/1.jpg", photo())
    write(folder / f"{split}/1_mask.{'png' if split == 'val' else 'tif'}", MASK)


def prefixed(folder, split):
    write(folder / f"{split}.png", photo())
    write(folder / f"mask_{split}.png", MASK)


def labelme(folder, split):
    write(folder / f"{split}.png", photo())
    text(folder / f"{split}.json", {"shapes": [{"label": "pv", "points": p.tolist()} for p in POINTS]})


def nested_masks(folder, split):
    write(folder / f"img_dir/{split}/1.png", photo())
    write(folder / f"ann_dir/{split}/1.png", MASK)


@pytest.mark.parametrize(
    "export", [yolo, roboflow_yolo, roboflow_coco, coco_splits, beside, prefixed, labelme, nested_masks]
)
def test_an_export_opens_as_it_is_and_by_the_entry_that_is_printed(tmp_path, export):
    for split in ("train", "val"):
        export(tmp_path / "export", split)
    classes = None if export in (beside, prefixed, nested_masks) else ["pv"]
    found = inspect_data(str(tmp_path / "export"), Machine(), gsd_m=1, classes=classes)
    assert (found["objects"], found["pv_area_m2"]) == (6, 2 * MASK.sum())
    assert found["tiles"] == (4 if export is yolo else 2)
    (tmp_path / "manifest.yaml").write_text(f"datasets:\n  mine: {json.dumps(found['manifest'])}")
    assert inspect_data("mine", Machine(manifest=tmp_path / "manifest.yaml")) == found


def test_namesakes_keep_their_own_labels(tmp_path):
    for split, mask in ("train", MASK), ("val", ~MASK):
        write(tmp_path / f"images/{split}/1.png", photo())
        write(tmp_path / f"masks/{split}/1.png", mask)
    found = {tile.name: tile.mask.sum() for tile in open_tiles(str(tmp_path), Machine())}
    assert found == {"train_1": MASK.sum(), "val_1": (~MASK).sum()}


def test_yolo_classes_go_by_name_or_number(tmp_path):
    yolo(tmp_path, "train")
    with pytest.raises(StudyError, match=r"several classes \(pv, roof\)"):
        summary(tmp_path, gsd_m=1)
    assert summary(tmp_path, gsd_m=1, classes=["1"]) == summary(tmp_path, gsd_m=1, classes=["pv"])


def test_labels_in_another_format_name_those_that_are_read(tmp_path):
    write(tmp_path / "a.jpg", photo())
    text(tmp_path / "a.xml", "<annotation/>")
    with pytest.raises(StudyError, match="COCO, LabelMe, VIA, YOLO"):
        summary(tmp_path, gsd_m=1)


def test_a_cut_file_of_one_split_is_named(tmp_path):
    for split in ("train", "val"):
        roboflow_coco(tmp_path, split)
    text(tmp_path / "val/_annotations.coco.json", '{"images": [')
    with pytest.raises(StudyError, match=r"Cannot read .*val._annotations"):
        summary(tmp_path, gsd_m=1)
