import re
from itertools import product

import numpy as np
import pytest
import shapely

from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.sources import inspect_data
from pvlib_sam3.errors import DataAbsent, StudyError
from pvlib_sam3.study import load_study
from pvlib_sam3.templates import init_project, set_notebooks_aside
from tests.data.support import NORTH_UP, UTM, on_map, write


def test_an_orthophoto_and_a_label_file_are_all_that_a_working_copy_needs(tmp_path):
    init_project(tmp_path)
    study = load_study(tmp_path / "studies" / "mine.yaml")
    with pytest.raises(DataAbsent, match="data/mine/images"):
        prepare(study, study.data)
    folder = tmp_path / "data" / "mine"
    write(folder / "images" / "Town 2024.tif", np.full((3, 1792, 1792), 90, np.uint8), NORTH_UP, UTM)
    corners = product(range(20, 1792, 128), repeat=2)
    on_map([shapely.box(x, y, x + 8, y + 8) for x, y in corners]).to_file(folder / "labels" / "panels.shp")
    assert inspect_data("mine", study)["objects"] == 14 * 14
    assert len(prepare(study, study.data)[0].table) == 80


def test_the_settings_that_are_commented_out_are_valid(tmp_path):
    init_project(tmp_path)
    path = tmp_path / "studies" / "mine.yaml"
    path.write_text(re.sub(r"(?m)^# (\w+:$|  \w+:)", r"\1", path.read_text()))
    study = load_study(path)
    assert study.selection and study.automatic


def test_a_working_copy_refers_only_to_itself(tmp_path):
    written = init_project(tmp_path)
    studies = [load_study(path) for path in written if path.parent.name == "studies"]
    assert {study.name for study in studies} >= {"demo", "pilot", "paper", "california_illustrated", "mine"}
    assert {study.manifest for study in studies} == {tmp_path / "data_manifest.yaml"}
    notebooks = "".join(path.read_text(encoding="utf-8") for path in written if path.suffix == ".ipynb")
    assert set(re.findall(r"\.\./reports/(\w+)", notebooks)) == {"demo"}


def test_nothing_is_overwritten(tmp_path):
    edited, deleted, *_ = init_project(tmp_path)
    edited.write_text("mine")
    deleted.unlink()
    assert init_project(tmp_path) == [deleted]
    assert edited.read_text() == "mine"
    with pytest.raises(StudyError, match="Name another folder"):
        init_project(edited)


def test_a_refresh_renews_the_notebooks_and_keeps_the_users(tmp_path):
    init_project(tmp_path)
    edited, own = tmp_path / "notebooks" / "03_training.ipynb", tmp_path / "notebooks" / "09_mine.ipynb"
    own.write_text("mine")
    for folder in "earlier", "earlier-2":
        edited.write_text(folder)
        assert set_notebooks_aside(tmp_path) == edited.with_name(folder) and init_project(tmp_path) == [
            edited
        ]
    assert (edited.with_name("earlier") / edited.name).read_text() == "earlier" and own.read_text() == "mine"
    assert set_notebooks_aside(tmp_path) is None
