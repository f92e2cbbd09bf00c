import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.windows import Window

from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping import chunks
from tests.mapping.scenes import (
    NORTH_UP,
    UTM,
    Counting,
    blueness,
    mapped,
    network,
    panels,
    picture,
    write,
    write_vrt,
)

BANDS = picture(panels((100, 100, 140, 120)))


@pytest.mark.parametrize("name", ["cog.tif", "lossless.jp2", "mosaic.vrt", "infrared.tif", "deep.tif"])
def test_every_kind_of_raster_gives_the_same_polygon(tmp_path, name):
    plain, path = write(tmp_path / "plain.tif", BANDS), tmp_path / name
    if name == "cog.tif":
        rasterio.shutil.copy(plain, path, driver="COG")
    elif name == "lossless.jp2":
        write(path, BANDS, driver="JP2OpenJPEG", reversible=True, quality=100)
    elif name == "mosaic.vrt":
        write_vrt(path, 256, {"plain.tif": (0, 0, 256, 256)})
    elif name == "infrared.tif":
        infrared = np.random.default_rng(0).integers(0, 50, (1, 256, 256), np.uint8)
        write(path, np.concatenate([BANDS, infrared]), photometric="RGB", alpha="yes")
    else:
        write(path, BANDS.astype(np.uint16) * 16)
    [expected], [found] = mapped(plain)[0].geometry, mapped(path)[0].geometry
    assert found.equals(expected)


def test_the_training_stretch_applies_only_to_values_on_its_scale(tmp_path):
    trained = network(stretch=(0, 255 * 16))
    alike = mapped(write(tmp_path / "a.tif", BANDS.astype(np.uint16) * 16), trained)[0]
    other = mapped(write(tmp_path / "b.tif", BANDS.astype(np.float32) / 255), trained)[0]
    assert [*alike.confidence, *other.confidence] == pytest.approx([0.8, 1])


def test_nodata_is_neither_predicted_nor_counted(tmp_path):
    bands = np.full_like(BANDS, 255)  # as blue as can be
    bands[:, :30, :40] = picture(panels((20, 10, 40, 30), shape=(30, 40)))
    table, summary = mapped(write(tmp_path / "a.tif", bands, nodata=255), network(counting := Counting()))
    assert table.area_m2.tolist() == [25]
    assert summary.mapped_km2 == pytest.approx(75 / 1e6)
    assert counting.windows == 1


@pytest.mark.parametrize("kind", ["pixel", "band", "vrt"])
def test_the_empty_part_of_a_huge_raster_is_never_read(tmp_path, monkeypatch, kind):
    side_px, column, row = 50_000, 30_100, 41_000
    if kind == "vrt":
        write(tmp_path / "member.tif", BANDS)
        path = write_vrt(tmp_path / "a.vrt", side_px, {"member.tif": (column, row, 256, 256)})
    else:
        path, layout = tmp_path / "a.tif", {"tiled": True, "sparse_ok": True, "interleave": kind}
        with rasterio.open(path, "w", "GTiff", side_px, side_px, 3, UTM, NORTH_UP, "uint8", **layout) as file:
            file.write(BANDS[1:], [2, 3], window=Window(column, row, 256, 256))  # no red block is stored
    reads, read_mosaic = [], chunks.read_mosaic

    def reading(sources, grid):
        reads.append(grid)
        assert len(reads) <= 4
        return read_mosaic(sources, grid)

    monkeypatch.setattr(chunks, "read_mosaic", reading)
    [panel] = mapped(path, chunk_px=1536)[0].geometry
    assert panel.centroid.coords[0] == NORTH_UP * (column + 120, row + 110)


@pytest.mark.parametrize("suffix", [".gpkg", ".GeoJSON", ".parquet"])
def test_every_format_holds_the_result_and_an_empty_one(tmp_path, suffix):
    out = tmp_path / "new folder" / f"found{suffix}"
    table, _ = mapped(write(tmp_path / "a.tif", BANDS), out=out)
    assert table.crs == ("EPSG:4326" if suffix == ".GeoJSON" else UTM)
    assert table.to_crs(UTM).area.tolist() == pytest.approx(table.area_m2.tolist()) == [50]
    assert table.geometry[0].exterior.is_ccw
    empty, summary = mapped(write(tmp_path / "b.tif", picture(panels())), out=out)
    assert empty.empty and list(empty) == list(table) and empty.crs == table.crs
    assert (summary.installations, summary.area_m2) == (0, 0)
    assert list(out.parent.iterdir()) == [out]


def test_the_probability_map_is_a_cog_of_what_the_network_said(tmp_path):
    bands = np.random.default_rng(0).integers(1, 100, (3, 100, 600), np.uint8)
    bands[:, :, 400:] = 0
    raster, path = write(tmp_path / "a.tif", bands, nodata=0), tmp_path / "a.probability.tif"
    mapped(raster, probability=path)
    mapped(raster, network(counting := Counting()), out=tmp_path / "a.gpkg", probability=path)
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1)
        assert (file.crs, file.transform) == (UTM, NORTH_UP)
        np.testing.assert_allclose(file.read(1), np.where(bands[2], bands[2] / 255, np.nan), atol=6e-4)
    assert counting.windows == 0


@pytest.mark.parametrize(
    ("raster", "probability", "cause"),
    [
        ("in/a.tif", "in/a.tif", "taken for imagery"),
        ("in", "in/new.tif", "taken for imagery"),
        ("a.vrt", "in/a.tif", "not an untouched result"),
        ("in", "new.tif", "2 separate areas"),
        ("in/a.tif", "new.png", "GeoTIFF"),
    ],
)
def test_the_probability_map_never_replaces_imagery(tmp_path, raster, probability, cause):
    before = write(tmp_path / "in" / "a.tif", BANDS).read_bytes()
    write(tmp_path / "in" / "b.tif", BANDS, NORTH_UP * Affine.translation(9000, 0))
    write_vrt(tmp_path / "a.vrt", 256, {"in/a.tif": (0, 0, 256, 256)})
    with pytest.raises(StudyError, match=cause):
        mapped(tmp_path / raster, probability=tmp_path / probability)
    assert (tmp_path / "in" / "a.tif").read_bytes() == before


@pytest.mark.parametrize(
    ("raster", "options", "cause"),
    [
        ("absent.tif", {}, "does not exist"),
        ("empty", {}, "holds no"),
        ("mixed", {}, "separate folders"),
        ("black.tif", {}, "only nodata"),
        ("satellite.tif", {}, "pixels of 10 m"),
        ("country.vrt", {}, "limit is 1,000,000"),
        ("a.tif", {"gsd_m": 0.5}, "Leave out --gsd"),
        ("a.tif", {"overlap_px": 33}, "0 to 32"),
        ("a.tif", {"kwp_per_m2": float("nan")}, "above zero"),
    ],
)
def test_what_cannot_be_mapped_is_refused_before_the_network_runs(tmp_path, raster, options, cause):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "a.tif", BANDS)
    write(tmp_path / "mixed" / "a.tif", BANDS)
    write(tmp_path / "mixed" / "b.tif", BANDS, None, None)
    write(tmp_path / "black.tif", BANDS * 0)
    write(tmp_path / "satellite.tif", BANDS, NORTH_UP * Affine.scale(40))
    write_vrt(tmp_path / "country.vrt", 1_000_001, {"a.tif": (0, 0, 256, 256)})
    with pytest.raises(StudyError, match=cause):
        mapped(tmp_path / raster, network(counting := Counting()), **options)
    assert counting.windows == 0


@pytest.mark.parametrize("owner", ["other layers", "corrected by hand", "open in a GIS", "the imagery"])
def test_a_users_file_is_never_replaced(tmp_path, owner):
    raster, out = write(tmp_path / "a.tif", BANDS), tmp_path / "out.gpkg"
    if owner == "the imagery":
        rasterio.shutil.copy(raster, raster := out, driver="GPKG", tile_format="PNG")
    else:
        table, _ = mapped(raster, out=out)
    if owner == "open in a GIS":
        (tmp_path / "out.gpkg-wal").touch()
    elif owner != "the imagery":
        table.assign(kwp=1).to_file(out, layer="roofs" if owner == "other layers" else "installations")
    before = out.read_bytes()
    with pytest.raises(StudyError, match="Choose another name"):
        mapped(raster, network(counting := Counting(), "new"), out)
    assert out.read_bytes() == before and not counting.windows


def test_a_correction_made_while_mapping_is_kept(tmp_path):
    raster, out = write(tmp_path / "a.tif", BANDS), tmp_path / "out.gpkg"
    mapped(raster, out=out)
    with pytest.raises(StudyError, match="Choose another name"):
        mapped(raster, network(lambda images: out.write_text("mine") and blueness(images), "new"), out)
    assert out.read_text() == "mine"


def test_changed_imagery_in_a_geopackage_is_mapped_again(tmp_path):
    for bands, count in (BANDS, 1), (picture(panels()), 0):
        (tmp_path / "ortho.gpkg").unlink(missing_ok=True)
        rasterio.shutil.copy(
            write(tmp_path / "a.tif", bands), tmp_path / "ortho.gpkg", driver="GPKG", tile_format="PNG"
        )
        assert len(mapped(tmp_path / "ortho.gpkg")[0]) == count
