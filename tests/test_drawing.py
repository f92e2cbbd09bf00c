import numpy as np
import pytest
from PIL import Image

from pvlib_sam3.drawing import MAX_TILES, draw, save_sheet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.tile import Tile


def tile(name, pv):
    image, mask = np.full((32, 32, 3), 90, np.uint8), np.full((32, 32), pv)
    return Tile(name, image, mask, np.ones_like(mask), np.empty((0, 4), np.float32))


@pytest.mark.parametrize(("empty", "pv"), [(1, False), (4 * MAX_TILES, True)])
def test_the_one_tile_with_pv_is_shown_and_outlined(tmp_path, empty, pv):
    tiles = [*(tile(str(index), False) for index in range(empty)), tile("$_$", pv)]
    save_sheet(iter(tiles), tmp_path / "sheet.PNG", tmp_path)
    red, green, blue = np.asarray(Image.open(tmp_path / "sheet.PNG").convert("RGB"), int).T
    assert (np.minimum(red, green) - blue > 100).any() == pv


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(StudyError, match="png, jpg"):
        save_sheet([], tmp_path / "sheet.docx", tmp_path)


def test_a_sheet_replaces_only_an_earlier_sheet(tmp_path):
    for _ in range(2):
        save_sheet([tile("a", True)], tmp_path / "a.png", tmp_path)
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    with pytest.raises(StudyError, match="Choose another name"):
        save_sheet([tile("a", True)], tmp_path / "a.png", tmp_path)


def test_what_is_drawn_comes_back_in_the_images_pixels():
    sketch = draw(np.zeros((50, 64, 3), np.uint8), [[4, 6, 20, 30]], [[40, 9]])
    sketch.widget.bboxes += [
        {"x": 600, "y": 100, "width": 90, "height": 50},
        {"x": 99, "y": 199, "width": 2, "height": 2},
    ]
    assert sketch.boxes == [[4, 6, 20, 30], [60, 10, 64, 15]] and sketch.points == [[40, 9], [10, 20]]
