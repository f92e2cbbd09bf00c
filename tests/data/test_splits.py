import numpy as np
import pandas as pd
import pytest
from affine import Affine

from pvlib_sam3.data.splits import draw_splits, lacks_intervals
from pvlib_sam3.study import Design, Split
from tests.data.support import (
    NORTH_UP,
    UTM,
    machine,
    photo,
    prepared,
    tile_folder,
    write,
)


def test_no_ground_is_in_two_splits_even_on_other_grids(tmp_path):
    turned = NORTH_UP @ Affine.translation(37, 11) @ Affine.rotation(8) @ Affine.scale(0.8)
    for name, transform in (("a", NORTH_UP), ("b", turned)):
        write(tmp_path / f"{name}.tif", photo(320), transform, UTM)
    write(tmp_path / "mask.png", np.ones((320, 320), bool))
    entries = [{"name": n, "images": f"{n}.tif", "labels": "mask.png", "kind": "orthophotos"} for n in "ab"]
    a, b = prepared(machine(tmp_path, acquisitions=entries), split=(12, 4, 8), tile_px=32, block_m=25)
    for one in a.table.itertuples():
        t = b.table
        overlaps = (t.west < one.east) & (one.west < t.east) & (t.south < one.north) & (one.south < t.north)
        assert set(t.split[overlaps]) <= {one.split}


def test_an_orthophoto_without_georeference_is_split_in_metres(tmp_path):
    write(tmp_path / "a.png", photo(192))
    write(tmp_path / "mask.png", np.ones((192, 192), bool))
    entry = {"name": "a", "images": "a.png", "labels": "mask.png", "kind": "orthophotos", "gsd_m": 0.5}
    [tileset] = prepared(machine(tmp_path, acquisitions=[entry]), split=(20, 8, 8), tile_px=32, block_m=32)
    assert tileset.table.block.value_counts().tolist() == [4] * 9


def drawn(sizes, selection=None, seed=0, **split):
    blocks = np.repeat(np.arange(len(sizes)), sizes).astype(str)
    tiles = pd.DataFrame(
        {"acquisition": "a", "tile": np.arange(len(blocks)).astype(str), "has_pv": True, "block": blocks}
    )
    return draw_splits(
        tiles, ["a"], Design(name="d", split=split, train_sizes=[1], split_seed=seed), selection
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("selection", [None, Split(train=20, validation=5, test=15)])
def test_every_part_spreads_over_the_ground(seed, selection):
    sizes = np.random.default_rng(seed).integers(15, 70, 17)
    tiles = drawn(sizes, selection, seed, train=40, validation=10, test=30)
    assert tiles.split.value_counts()[["train", "validation", "test"]].tolist() == [40, 10, 30]
    assert tiles.block.nunique() == 17 and tiles.groupby("block").split.nunique().max() == 1
    test = tiles.block[tiles.split == "test"].value_counts()
    assert len(test) >= (3 if selection else 5) and test.max() - test.min() <= 1


def test_too_few_test_blocks_are_said_with_the_remedy(tmp_path):
    [few] = prepared(tile_folder(tmp_path / "8", 8))
    assert "count as 1.0" in lacks_intervals(few) and "block_m" in lacks_intervals(few)
    assert not lacks_intervals(prepared(tile_folder(tmp_path / "40", 40), split=(4, 1, 8))[0])


@pytest.mark.parametrize(
    ("crs", "transform", "rule"),
    [
        (UTM, NORTH_UP, None),
        (None, NORTH_UP, None),
        (None, None, None),
        (UTM, NORTH_UP, {"pattern": r"(?P<block>.)"}),
    ],
    ids=["with a CRS", "without", "with no place at all", "blocks by name"],
)
def test_overlapping_sheets_never_put_one_ground_in_two_splits(tmp_path, crs, transform, rule):
    for column, name in zip(range(0, 384, 64), "abcdef", strict=True):
        place = transform and transform @ Affine.translation(column, 0)
        write(tmp_path / f"{name}.tif", photo(512)[:, :128, column : column + 128], place, crs)
        write(tmp_path / f"{name}.png", np.ones((128, 128), bool))
    entry = {"name": "a", "images": "*.tif", "labels": "{stem}.png", "kind": "orthophotos", "gsd_m": 0.25}
    [tiles] = prepared(
        machine(tmp_path, acquisitions=[entry], blocks=rule), split=(16, 8, 16), tile_px=32, block_m=16
    )
    assert tiles.table.pixel_digest.is_unique
