import errno
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import rasterio

from pvlib_sam3.data import prepare as preparing
from pvlib_sam3.data import splits, tile_files
from pvlib_sam3.data.derived import derive_tile
from pvlib_sam3.data.describe import describe, radiometry
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.data.sources import open_tiles
from pvlib_sam3.data.splits import check_no_leak
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import build_once
from pvlib_sam3.study import Derived
from pvlib_sam3.tile import Tile
from tests.data.support import UTM, machine, prepared, tile_folder, write

FLIGHTS = [{"name": "coarse", "gsd_m": 0.25}, {"name": "fine", "gsd_m": 0.15}]
DERIVED = [{"name": "half", "source": "fine", "gsd_m": 0.3}, {"name": "hazy", "source": "half", "haze": 0.4}]
DESIGN = {"split": (8, 2, 4), "tile_px": 64, "derived": DERIVED}


def scenes(folder):
    return machine(folder, generate={"sites": 10, "site_px": 128, "flights": FLIGHTS})


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def tilesets(settings):
    return prepared(settings, selection=(2, 1, 2), **DESIGN)


def plain(image, mask, valid=None):
    return Tile("t", image, mask, np.ones_like(mask) if valid is None else valid, object_boxes(mask))


def test_generated_and_derived_acquisitions_say_what_they_are(tilesets):
    assert [(t.acquisition, t.origin, t.gsd_m, t.tile_px) for t in tilesets] == [
        ("coarse", "coarse", 0.25, 64),
        ("fine", "fine", 0.15, 64),
        ("half", "fine", 0.3, 32),
        ("hazy", "fine", 0.3, 32),
    ]
    assert all(tileset.generated and "generated" in tileset.label for tileset in tilesets)


def test_generated_labels_lie_on_the_blue_panels(tilesets):
    tiles = [tilesets[1].read(name) for name in tilesets[1].names("train")]
    red, _, blue = np.vstack([tile.image[tile.mask] for tile in tiles]).T.astype(int)
    assert np.mean(blue - red > 25) > 0.85


def test_a_fresh_build_is_identical(tilesets, tmp_path):
    for one, other in zip(tilesets, prepared(scenes(tmp_path), selection=(2, 1, 2), **DESIGN), strict=True):
        assert one.table.equals(other.table)


def test_tiles_of_format_1_keep_their_split_wherever_their_files_have_moved(tmp_path, monkeypatch):
    with monkeypatch.context() as format_1:
        format_1.setattr(preparing, "draw_splits", partial(splits.draw_splits, compact=True))
        [stored] = prepared(tile_folder(tmp_path / "before", 40))
    header = json.loads((stored.folder / "tileset.json").read_bytes())
    del header["format"]
    (stored.folder / "tileset.json").write_text(json.dumps(header))
    fresh = tile_folder(tmp_path / "after", 40)
    moved = fresh.model_copy(update={"work_dir": tmp_path / "before" / ".work"})
    assert prepared(moved)[0].table.equals(stored.table) and not prepared(fresh)[0].table.equals(stored.table)
    assert prepared(moved, split_seed=1)[0].table.equals(prepared(fresh, split_seed=1)[0].table)


def test_subsets_are_nested_seeded_and_shared_with_derived_acquisitions(tilesets):
    _, fine, half, _ = tilesets
    assert fine.subset("train", 3, 0) == half.subset("train", 8, 0)[:3] != fine.subset("train", 3, 1)
    with pytest.raises(StudyError, match="8 train tiles, not 9"):
        fine.subset("train", 9, 0)


def test_stored_tiles_keep_their_pixels_and_place(settings, tilesets):
    fine = tilesets[1]
    name = fine.names("test")[0]
    assert fine.read(name).digest in {tile.digest for tile in open_tiles("mine", settings, tile_px=64)}
    site, row, column = name.split("_")
    with rasterio.open(next(settings.work_dir.glob(f"generated/*/fine/images/{site}.tif"))) as source:
        left, top = source.transform @ (int(column), int(row))
    bounds = (left, top - 64 * 0.15, left + 64 * 0.15, top)
    for path in (fine.folder / "test/images", fine.folder / "test/masks"):
        with rasterio.open(path / f"{name}.tif") as stored:
            assert stored.crs == UTM and tuple(stored.bounds) == pytest.approx(bounds, abs=1e-6)


def test_transfer_that_would_leak_is_refused(settings, tilesets, tmp_path):
    coarse, fine, half, _ = tilesets
    check_no_leak(coarse, half)
    with pytest.raises(StudyError, match="both come from the images of fine"):
        check_no_leak(half, fine)
    resplit = prepared(settings, split=(4, 4, 16), tile_px=64, split_seed=1)[0]
    with pytest.raises(StudyError, match="trains on the ground"):
        check_no_leak(fine, resplit)
    renamed = tmp_path / "manifest.yaml"
    renamed.write_text(settings.manifest.read_text().replace("mine:", "other:"))
    other = prepared(
        settings.model_copy(update={"manifest": renamed}), "other", (4, 4, 16), tile_px=64, split_seed=1
    )
    with pytest.raises(StudyError, match="trains on the ground"):
        check_no_leak(fine, other[0])


def test_a_share_of_tiles_can_be_empty(settings):
    [coarse, _] = prepared(settings, split=(4, 0, 2), tile_px=32, empty_share=0.5)
    assert coarse.table[coarse.table.pv_px == 0].split.value_counts().to_dict() == {"train": 2, "test": 1}


def test_too_little_data_is_reported_with_the_counts(tmp_path):
    settings = tile_folder(tmp_path, 6)
    with pytest.raises(StudyError, match=r"6 tiles with PV in 3 blocks and needs 4 \+ 1 \+ 2"):
        prepared(settings)
    with pytest.raises(StudyError, match="too few tiles or blocks for its split"):
        prepared(settings, split=(3, 1, 1))
    with pytest.raises(StudyError, match=r"prompt selection .* 0 tiles"):
        prepared(settings, split=(2, 2, 2), selection=(1, 0, 1))


def test_tiles_of_unknown_place_are_not_split_at_random(tmp_path):
    with pytest.raises(StudyError, match="`blocks` rule"):
        prepared(tile_folder(tmp_path, blocks=None))


def test_tiles_are_reused_until_a_file_or_setting_changes(tmp_path):
    settings = tile_folder(tmp_path)
    [first] = prepared(settings)
    assert prepared(settings, seeds=[3]) == [first] != prepared(settings, split_seed=1)
    name = first.names("test")[0]
    write(tmp_path / "masks" / f"{name}.png", np.ones((32, 32), bool))
    assert prepared(settings)[0].read(name).mask.all()


def test_a_full_disk_leaves_nothing_behind_and_the_rerun_works(tmp_path, monkeypatch):
    def fill_disk(folder, *_):
        (folder / "half").mkdir(parents=True)
        raise OSError(errno.ENOSPC, "No space left on device")

    settings = tile_folder(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(StudyError, match="No space left"):
        patch.setattr(tile_files, "write_tile", fill_disk)
        prepared(settings)
    assert not list(settings.work_dir.rglob("half"))
    assert len(prepared(settings)[0].table) == 7


def test_a_folder_is_built_once_and_not_from_what_a_killed_run_left(tmp_path):
    (tmp_path / ".out.partial").mkdir()
    (tmp_path / ".out.partial" / "stale").touch()
    builds = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: build_once(tmp_path / "out", builds.append), range(4)))
    assert len(builds) == 1 and not list((tmp_path / "out").iterdir())


def test_a_damaged_tile_is_noticed(tmp_path):
    [tileset] = prepared(tile_folder(tmp_path))
    name = tileset.names("train")[0]
    (tileset.folder / "train" / "boxes" / f"{name}.txt").write_text("")
    with pytest.raises(StudyError, match="Delete"):
        tileset.read(name)


def test_table_one_and_box_files_on_known_tiles(tmp_path):
    [tileset] = prepared(tile_folder(tmp_path))
    row = describe([tileset]).iloc[0]
    assert (row.tiles, row.objects, row.median_px) == (7, 7, 48)
    assert (row.median_m2, row.background_ratio) == pytest.approx((48 * 0.09, 976 / 48))
    assert row.mapped_area_km2 == pytest.approx(7 * 1024 * 0.09 / 1e6)
    assert np.loadtxt(next(tileset.folder.glob("test/boxes/*"))).tolist() == [6, 4, 14, 10, 10, 7]


def test_radiometry_leaves_nodata_out():
    image = np.zeros((12, 12, 3), np.uint8)
    image[:4], image[4:8] = 51, 153
    valid = image.any(axis=-1)
    assert radiometry([plain(image, valid, valid)], gsd_m=4.5) == pytest.approx(
        {
            "brightness": 0.4,
            "contrast": 0.2,
            "dynamic_range": 0.4,
            "saturation": 0,
            "entropy_bits": 1,
            "haze": 0.4,
        }
    )


@pytest.mark.parametrize("size_px", [149, 112])
def test_resampling_keeps_area_and_tone(size_px):
    rng = np.random.default_rng(0)
    mask = np.zeros((224, 224), bool)
    for y in range(0, 200, 20):
        for x in range(0, 200, 20):
            top, left, height, width = rng.integers(4, 10, 4)
            mask[y + top : y + top + height, x + left : x + left + width] = True
    valid = np.ones_like(mask)
    valid[:, 221:] = False
    image = np.dstack([valid * np.uint8(200)] * 3)
    coarse = derive_tile(plain(image, mask, valid), Derived(name="d", source="s"), size_px, 0.5)
    assert coarse.mask.mean() == pytest.approx(mask.mean(), rel=0.05)
    assert (coarse.image[coarse.valid] == 200).all() and not coarse.valid[:, -1].any()


@pytest.mark.parametrize(
    ("change", "value"), [({"haze": 0.5}, 153), ({"contrast": 0.5}, 89), ({"gamma": 2}, 10)]
)
def test_degradations_follow_their_formulas(change, value):
    tile = plain(np.full((16, 16, 3), 51, np.uint8), np.eye(16, dtype=bool))
    degraded = derive_tile(tile, Derived(name="d", source="s", **change), 16, 0.5)
    assert (degraded.image == value).all() and (degraded.mask == tile.mask).all()


@pytest.mark.parametrize(
    ("derived", "cause"),
    [
        ({"source": "b"}, "derives from 'b'"),
        ({"name": "a"}, "already has"),
        ({"gsd_m": 0.1}, "cannot have 0.1 m"),
    ],
)
def test_impossible_derivations_are_refused(tmp_path, derived, cause):
    with pytest.raises(StudyError, match=cause):
        prepared(tile_folder(tmp_path), derived=[{"name": "d", "source": "a"} | derived])


def test_planning_imports_no_geo_library():
    code = "import sys, pvlib_sam3.data.manifest, pvlib_sam3.data.splits; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"rasterio", "pyproj", "shapely", "geopandas", "scipy"} & set(loaded.split())


def test_blur_spreads_light_by_its_width_in_metres_and_not_from_nodata():
    image, valid = np.full((32, 32, 3), 100, np.uint8), np.ones((32, 32), bool)
    image[:, 10], image[:, 28:], valid[:, 28:] = 250, 0, False
    tile = plain(image, np.eye(32, dtype=bool) & valid, valid)
    blurred = derive_tile(tile, Derived(name="d", source="s", blur_m=1), 32, 0.5)
    line = blurred.image[5, :28, 0] - 100.0
    assert np.average((np.arange(28) - 10) ** 2, weights=line) ** 0.5 == pytest.approx(2, rel=0.05)
    assert (blurred.mask == tile.mask).all() and (line[20:] == 0).all()


def test_derived_tiles_are_not_written_and_stored_ones_still_serve(tmp_path):
    settings = tile_folder(tmp_path)
    steps = [{"name": "d", "source": "a", "haze": 0.2}, {"name": "e", "source": "d", "haze": 0.2}]
    source, hazy, hazier = prepared(settings, derived=steps)
    name = source.names("test")[0]
    assert source.read(name).image.mean() < hazy.read(name).image.mean() < hazier.read(name).image.mean()
    assert len({tiles.table.digest[0] for tiles in (source, hazy, hazier)}) == 3
    assert not hazy.folder.exists()

    shutil.copytree(source.folder, hazy.folder)
    assert prepared(settings, derived=steps)[1].read(name).digest == source.read(name).digest
