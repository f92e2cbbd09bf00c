import pytest

from pvlib_sam3.data.locate import locate, locate_imagery
from pvlib_sam3.errors import DataAbsent, StudyError
from pvlib_sam3.study import Imagery
from tests.data.support import public, tile_folder


def test_unlabelled_imagery_comes_with_its_credit(tmp_path):
    (tmp_path / "no_pv").mkdir()
    settings = public(tmp_path, south_tyrol=tmp_path)
    path, label, _ = locate_imagery(Imagery(source="south_tyrol", path="no_pv"), settings)
    assert path == tmp_path / "no_pv"
    assert label == "South Tyrol (Orthofoto 2023, Autonome Provinz Bozen)"


@pytest.mark.parametrize("has_folder", [False, True])
def test_absent_imagery_says_how_to_get_it_and_names_no_local_path(tmp_path, has_folder):
    settings = public(tmp_path, **({"south_tyrol": tmp_path} if has_folder else {}))
    with pytest.raises(DataAbsent, match=r"no_pv/.*folders\.south_tyrol") as absent:
        locate_imagery(Imagery(source="south_tyrol", path=str(tmp_path / "village.tif")), settings)
    assert str(tmp_path) not in str(absent.value)
    with pytest.raises(StudyError, match="Did you mean south_tyrol"):
        locate_imagery(Imagery(source="south_tirol"), settings)


def test_a_data_set_gives_its_first_image_or_the_part_named(tmp_path):
    settings = tile_folder(tmp_path, 2)
    assert locate_imagery(Imagery(source="mine"), settings)[:2] == (tmp_path / "images" / "p0-0.png", "mine")
    assert locate_imagery(Imagery(source="mine", path="images"), settings)[0] == tmp_path / "images"


def test_a_mistyped_folder_setting_does_not_pass_for_absent_data(tmp_path):
    with pytest.raises(StudyError, match="Did you mean queens"):
        locate("queens", public(tmp_path, Queens=tmp_path))
