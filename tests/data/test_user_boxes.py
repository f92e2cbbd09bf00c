import json

import pytest
import shapely

from pvlib_sam3.data.user_boxes import read_boxes
from pvlib_sam3.errors import StudyError
from tests.data.support import NORTH_UP, UTM, machine, on_map, photo, prepared, tile_folder, write

NAMES = ["ortho_000000_000000", "ortho_000000_000032", "ortho_000032_000000"]
# The second box crosses from the first tile into the next.
EXPECTED = [[[4, 8, 12, 16], [24, 4, 32, 12]], [[0, 4, 8, 12]], []]


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    write(folder / "ortho.tif", photo(64), NORTH_UP, UTM)
    on_map([shapely.box(20, 20, 44, 44)]).to_file(folder / "pv.gpkg")
    entry = {"name": "a", "images": "ortho.tif", "labels": "pv.gpkg", "kind": "orthophotos"}
    return prepared(machine(folder, acquisitions=[entry]), split=(2, 1, 1), tile_px=32, block_m=8)[0]


def coco(folder, names=NAMES, side=32):
    boxes = [(0, [4, 8, 8, 8]), (0, [24, 4, 16, 8]), (1, [-8, 4, 16, 8])]
    document = {
        "categories": [{"id": 1, "name": "pv"}],
        "images": [
            {"id": index, "file_name": f"C:\\tiles\\{name.upper()}.jpg", "width": side, "height": side}
            for index, name in enumerate(names)
        ],
        "annotations": [{"image_id": image, "category_id": 1, "bbox": box} for image, box in boxes],
    }
    (folder / "boxes.json").write_text(json.dumps(document))
    return folder / "boxes.json"


def yolo(folder, names=NAMES):
    (folder / f"{names[0]}.txt").write_text("0 0.25 0.375 0.25 0.25\r\n\r\n0 1 0.25 0.5 0.25 0.93\r\n")
    (folder / f"{names[1]}.TXT").write_text("0 0 0.25 0.5 0.25")
    (folder / "classes.txt").write_text("pv\npool")
    return folder


def vector(folder, shift_px=0):
    outlines = [shapely.box(4, 8, 12, 16), shapely.box(24, 4, 40, 12)]
    frame = on_map([shapely.affinity.translate(outline, shift_px) for outline in outlines])
    frame.to_crs(4326).to_file(folder / "boxes.gpkg")
    return folder / "boxes.gpkg"


@pytest.mark.parametrize("form", [coco, yolo, vector])
def test_every_form_gives_the_same_clipped_boxes(tmp_path, tiles, form):
    boxes = read_boxes(form(tmp_path), tiles, NAMES)
    assert [boxes[name].round(3).tolist() for name in NAMES] == EXPECTED
    assert {(array.shape[1], array.dtype.name) for array in boxes.values()} == {(4, "float32")}


@pytest.mark.parametrize(("form", "elsewhere"), [(coco, "ab"), (yolo, "ab"), (vector, 1000)])
def test_boxes_of_other_images_are_refused(tmp_path, tiles, form, elsewhere):
    with pytest.raises(StudyError, match=r"matches none of the 3 tiles|lies on the imagery"):
        read_boxes(form(tmp_path, elsewhere), tiles, NAMES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1 0.5 0.5 0.1 0.1", "classes pool, pv"), ("0 4 8 12 16", "from 0 to 1"), ("0 0 0 1", "a box")],
)
def test_yolo_lines_that_are_not_pv_boxes_are_refused(tmp_path, tiles, text, cause):
    (yolo(tmp_path) / f"{NAMES[2]}.txt").write_text(text)
    with pytest.raises(StudyError, match=cause):
        read_boxes(tmp_path, tiles, NAMES)


def test_boxes_that_cannot_be_placed_are_refused(tmp_path, tiles):
    with pytest.raises(StudyError, match="drawn on 640 x 640"):
        read_boxes(coco(tmp_path, side=640), tiles, NAMES)
    [unplaced] = prepared(tile_folder(tmp_path))
    with pytest.raises(StudyError, match="no georeference"):
        read_boxes(vector(tmp_path), unplaced, unplaced.names("test"))
