import json

import pytest

from pvlib_sam3.data.sources import inspect_data, open_tiles
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Machine
from tests.data.support import (
    MASK,
    POINTS,
    coco,
    photo,
    summary,
    write,
)

RINGS = [[points.ravel().tolist()] for points in POINTS]
LINES = "".join(f"1 {' '.join(map(str, points.ravel() / 96))}\n" for points in POINTS) + "0 0.6 0.6 0.1 0.1\n"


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
    text(folder / "annotations/notes.json", {"made": "today"})


def beside(folder, split):
    write(folder / f"{split}/1.jpg", photo())
    write(folder / f"{split}/1_mask.png", MASK)


def labelme(folder, split):
    write(folder / f"{split}.png", photo())
    text(folder / f"{split}.json", {"shapes": [{"label": "pv", "points": p.tolist()} for p in POINTS]})


def nested_masks(folder, split):
    write(folder / f"img_dir/{split}/1.png", photo())
    write(folder / f"ann_dir/{split}/1.png", MASK)


@pytest.mark.parametrize(
    "export", [yolo, roboflow_yolo, roboflow_coco, coco_splits, beside, labelme, nested_masks]
)
def test_an_export_opens_as_it_is_and_by_the_entry_that_is_printed(tmp_path, export):
    for split in ("train", "val"):
        export(tmp_path / "export", split)
    classes = None if export in (beside, nested_masks) else ["pv"]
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
