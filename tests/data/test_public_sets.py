"""The shipped manifest, on miniatures with each archive's layout and on real files where they are present."""

import numpy as np
import pandas as pd
import pytest
from affine import Affine

from pvlib_sam3.data.blocks import survey
from pvlib_sam3.data.locate import locate
from pvlib_sam3.data.manifest import load_manifest
from pvlib_sam3.data.reader import Reader
from pvlib_sam3.data.splits import draw_splits
from pvlib_sam3.errors import DataAbsent, StudyError
from pvlib_sam3.study import Design, Split
from tests.data.support import MANIFEST, MASK, on_map, photo, prepared, public, real_data, write, write_pair


@pytest.mark.parametrize(
    "name", ["california", "oxnard_modesto", "pv01", "pv01_134", "queens", "bdappv", "negev"]
)
@pytest.mark.parametrize("folder_exists", [False, True])
def test_an_absent_set_says_how_to_get_it_and_names_no_path(tmp_path, name, folder_exists):
    with pytest.raises(DataAbsent) as error:
        prepared(public(tmp_path, **({name: tmp_path} if folder_exists else {})), name)
    assert f"folders.{name.replace('oxnard_modesto', 'california').removesuffix('_134')}" in str(error.value)
    assert str(tmp_path) not in str(error.value)


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(StudyError, match="Did you mean queens"):
        load_manifest(MANIFEST).dataset("queen")


def test_california_cities_are_told_apart_by_name(tmp_path):
    fresno, others, stockton = (
        ["11ska475860"],
        ["10sfg735670", "10sfg825685", "618051917"],
        ["10sfg465970", "10sfh420075"],
    )
    for parent in fresno + others + stockton:
        write_pair(tmp_path / f"satellites/0/{parent}-x.png", tmp_path / f"masks/0/{parent}-x.png")
    for name, parents in (("california", fresno), ("oxnard_modesto", others)):
        [(_, pairs)] = locate(name, public(tmp_path, california=tmp_path)).acquisitions
        assert [pair.name for pair in pairs] == [f"{parent}-x" for parent in parents]


def test_real_fresno_splits_exactly_by_parent(tmp_path):
    [(_, pairs)] = locate("california", public(tmp_path, california=real_data("california"))).acquisitions
    tiles = pd.DataFrame({"acquisition": "a", "tile": [pair.name for pair in pairs], "has_pv": True})
    tiles["block"] = tiles.tile.str.split("-").str[0]
    drawn = draw_splits(tiles, ["a"], Design(name="california"), Split(train=150, validation=35, test=100))
    assert sorted(drawn.split.value_counts()) == [35, 100, 150, 200, 500, 700]
    assert drawn.groupby("block").split.nunique().max() == 1


def test_pv01_neighbours_form_one_site(tmp_path):
    places = ["325000_1204000", "325007_1204000", "325014_1204000", "325100_1204000", "325000_1204100"]
    for index, place in enumerate(places):
        stem = f"PV01/Rooftop {index % 2}/PV01_{place}"
        write_pair(tmp_path / f"{stem}.bmp", tmp_path / f"{stem}_label.bmp", index, code=211 + index % 3)
    located = locate("pv01", public(tmp_path, pv01=tmp_path))
    [(acquisition, pairs)] = located.acquisitions
    tiles = survey([Reader(pairs, acquisition, 256)], located.dataset.blocks, tmp_path, 500, empty=False)
    assert sorted(tiles.block.value_counts()) == [1, 1, 3]


def test_queens_is_read_in_feet_without_its_infrared(tmp_path):
    sheets = [Affine(0.5, 0, 1_020_000 + 2500 * index, 0, -0.5, 200_000) for index in range(3)]
    for index, transform in enumerate(sheets):
        bands = np.vstack([photo(), photo(seed=1)[:1] - 20])
        write(tmp_path / f"02717{index}.jp2", bands, transform, "EPSG:2263", reversible=True, quality=100)
    (tmp_path / "shapefile").mkdir()
    pd.concat([on_map(transform=sheet, crs="EPSG:2263") for sheet in sheets]).to_file(
        tmp_path / "shapefile/NYQ18-labels.shp"
    )
    [queens] = prepared(public(tmp_path / ".work", queens=tmp_path), "queens", (1, 1, 1), tile_px=96)
    tile = queens.read("027170_000000_000000")
    assert queens.gsd_m == 0.1524
    assert (
        (tile.mask == MASK).all() and tile.valid.all() and (np.moveaxis(tile.image, -1, 0) == photo()).all()
    )


@pytest.mark.parametrize(
    ("path", "separator", "header"),
    [
        ("metadata.csv", ",", "identifiant,departement"),
        ("bdappv/metadata.csv", ";", "\ufeffIdentifiant ;DEPARTEMENT"),
    ],
)
def test_bdappv_providers_share_one_split(tmp_path, path, separator, header):
    for provider in ("google", "ign"):
        folder = tmp_path / "bdappv" / provider
        for site in range(7):
            write_pair(folder / f"img/S{site}.png", folder / f"mask/S{site}.png", site)
        write(folder / "img/BARE.png", photo(32)[0], palette={value: (value, 0, 0) for value in range(256)})
    rows = [f"S{site}{separator}0{site // 2}" for site in range(6)]
    (tmp_path / path).write_text("\r\n".join([header, *rows, "", f"BARE{separator}00"]), encoding="utf-8")
    google, ign = prepared(public(tmp_path / ".work", bdappv=tmp_path), "bdappv", (2, 2, 2))
    assert (google.gsd_m, ign.gsd_m) == (0.1, 0.2)
    assert google.table.block.tolist() == ["00", "00", "01", "01", "02", "02"]
    assert google.table[["tile", "split"]].equals(ign.table[["tile", "split"]])
