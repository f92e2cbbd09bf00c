import unicodedata

import numpy as np
import pytest

from pvlib_sam3.data.sources import inspect_data
from pvlib_sam3.errors import StudyError
from tests.data.support import one_acquisition, photo, summary, tile_folder, write, write_pair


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
    with pytest.raises(StudyError, match="images/ and masks/"):
        summary(tmp_path)
