import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.warp import Resampling, reproject, transform

from pvlib_sam3.data.objects import object_sizes_px
from pvlib_sam3.mapping.windows import spans
from tests.mapping.scenes import (
    GSD_M,
    NORTH_UP,
    UTM,
    blueness,
    mapped,
    network,
    panels,
    picture,
    speckle,
    write,
)

CUTS = [span.core_stop for span in spans(256, 64, 16)]


@pytest.mark.parametrize("overlap_px", [0, 7, 32])
def test_cores_cover_each_pixel_once_and_keep_off_window_edges(overlap_px):
    for size_px in range(1, 400):
        axis = spans(size_px, 64, overlap_px)
        assert [px for span in axis for px in range(span.core_start, span.core_stop)] == list(range(size_px))
        assert axis[0].start == 0 and axis[-1].start + 64 == max(size_px, 64)
        assert all(span.core_start - span.start >= overlap_px // 2 for span in axis[1:])
        assert all(span.start + 64 - span.core_stop >= overlap_px // 2 for span in axis[:-1])


@pytest.mark.parametrize("cut", CUTS[:2], ids=["four windows", "four chunks"])
def test_a_panel_on_a_corner_is_one_polygon(tmp_path, cut):
    mask = panels((cut - 10, cut - 6, cut + 10, cut + 6))
    table, summary = mapped(write(tmp_path / "a.tif", picture(mask)), kwp_per_m2=0.15)
    [panel] = table.itertuples()
    assert panel.geometry.equals(
        shapely.box(*NORTH_UP * (cut - 10, cut - 6), *NORTH_UP * (cut + 10, cut + 6))
    )
    assert (panel.area_m2, panel.kwp, panel.confidence) == pytest.approx((15, 2.25, 0.8))
    assert (summary.installations, summary.area_m2, summary.kwp) == (1, 15, 2.25)
    assert summary.mapped_km2 == pytest.approx(64**2 / 1e6)


def test_parts_that_meet_only_at_a_chunk_corner_are_one_with_confidence_by_area(tmp_path):
    cut = CUTS[1]
    bands = picture(panels((cut - 6, cut - 6, cut, cut)))
    bands[2, cut : cut + 2, cut : cut + 2] = 255
    table, _ = mapped(write(tmp_path / "a.tif", bands))
    assert table.confidence.tolist() == pytest.approx([(36 * 0.8 + 4) / 40])


@pytest.mark.parametrize(("seed", "chunk_px"), [(0, 1), (1, 96), (2, 4000)])
def test_polygons_are_the_objects_of_the_whole_mask(tmp_path, seed, chunk_px):
    def blind_at_the_rim(images):
        return np.pad(blueness(images)[:, 8:-8, 8:-8], ((0, 0), (8, 8), (8, 8)))

    mask = speckle(seed, (200, 280)) & panels((8, 8, 272, 192), shape=(200, 280))
    table, _ = mapped(
        write(tmp_path / "a.tif", picture(mask)),
        network(blind_at_the_rim),
        chunk_px=chunk_px,
        pixel_outlines=True,
    )
    assert sorted(table.area_m2) == sorted(object_sizes_px(mask) * GSD_M**2)
    assert table.is_valid.all()
    assert np.array_equal(rasterize(table.geometry, mask.shape, transform=NORTH_UP), mask)


def test_specks_are_dropped_only_after_their_parts_are_joined(tmp_path):
    cut = CUTS[1]
    mask = panels((cut - 3, cut - 3, cut + 3, cut + 3), (10, 10, 13, 13))
    table, _ = mapped(write(tmp_path / "a.tif", picture(mask)), min_area_m2=1)
    assert table.area_m2.tolist() == [2.25]


@pytest.mark.parametrize("model_m", [0.25, 0.4, 0.15])
def test_a_panel_on_four_files_is_one_polygon(tmp_path, model_m):
    bands = picture(panels((61, 55, 141, 135), (200, 200, 232, 232)))
    for row, rows in ((0, slice(95)), (95, slice(95, None))):
        for column, columns in ((0, slice(101)), (101, slice(101, None))):
            place = NORTH_UP * Affine.translation(column, row)
            write(tmp_path / "sheets" / f"Été {row} {column}.TIF", bands[:, rows, columns], place)
    (tmp_path / "sheets" / "Thumbs.db").write_text("x")
    table, summary = mapped(tmp_path / "sheets", network(gsd_m=model_m))
    assert table.area_m2.tolist() == pytest.approx([400, 64], rel=0.03)
    assert not any(polygon.interiors for polygon in table.geometry)
    assert table.file[1] == "Été 95 101.TIF"
    assert summary.mapped_km2 == pytest.approx(64**2 / 1e6, rel=0.01)


@pytest.mark.parametrize("fill", [0, 255])
@pytest.mark.parametrize("options", [{}, {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}])
def test_overlapping_files_count_once_and_a_collar_hides_nothing(tmp_path, fill, options):
    bands = picture(panels((110, 100, 150, 120)))
    left, right = bands[:, :, :192].copy(), bands[:, :, 64:].copy()
    left[:, :, 141:] = right[:, :, :19] = fill
    write(tmp_path / "sheets" / "a.tif", left, **options)
    write(tmp_path / "sheets" / "b.tif", right, NORTH_UP * Affine.translation(64, 0), **options)
    table, summary = mapped(tmp_path / "sheets")
    assert table.area_m2.tolist() == pytest.approx([50], rel=0.02 if options else 0)
    assert summary.mapped_km2 == pytest.approx(64**2 / 1e6)


def test_files_in_two_utm_zones_are_joined(tmp_path):
    bands = picture(panels((60, 100, 200, 160)))
    write(tmp_path / "sheets" / "a.tif", bands[:, :, :128])
    [x], [y] = transform(UTM, "EPSG:32610", *zip(NORTH_UP * (100, 0), strict=True))
    place, east = Affine(GSD_M, 0, x, 0, -GSD_M, y), np.zeros_like(bands)
    reproject(
        bands, east, NORTH_UP, None, None, UTM, None, place, "EPSG:32610", resampling=Resampling.bilinear
    )
    write(tmp_path / "sheets" / "b.tif", east, place, "EPSG:32610", nodata=0)
    table, _ = mapped(tmp_path / "sheets")
    assert table.area_m2.tolist() == pytest.approx([525], rel=0.01)
    assert table.crs == "EPSG:4326"
