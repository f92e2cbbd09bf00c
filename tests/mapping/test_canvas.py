import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine
from rasterio.features import rasterize

from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.overview import overview, width_m
from tests.mapping.scenes import NORTH_UP, blueness, mapped, network, panels, picture, write

# 30 m by 20 m in Fresno, in a projection that is true to scale there.
PANEL = geopandas.GeoSeries(
    [shapely.affinity.rotate(shapely.box(-15, -10, 15, 10), 20)],
    crs="+proj=aeqd +lat_0=36.8 +lon_0=-119.8 +datum=WGS84",
)
GRIDS = {
    "UTM": ("EPSG:32611", Affine.scale(0.25, -0.25)),
    "State Plane feet": ("EPSG:2228", Affine.scale(0.5, -0.5)),
    "degrees": ("EPSG:4326", Affine.scale(2e-6, -2e-6)),
    "Web Mercator": ("EPSG:3857", Affine.scale(0.2, -0.2)),
    "rotated": ("EPSG:32611", Affine.rotation(33) * Affine.scale(0.15, -0.15)),
    "south up and coarse": ("EPSG:32611", Affine.scale(0.5, 0.5)),
}


def scene(path, crs, pixel):
    [panel] = PANEL.to_crs(crs)
    transform = Affine.translation(*panel.centroid.coords[0]) * pixel * Affine.translation(-140, -150)
    return write(path, picture(rasterize([panel], (300, 300), transform=transform)), transform, crs)


@pytest.mark.parametrize("name", GRIDS)
def test_area_place_and_shape_agree_in_every_grid(tmp_path, name):
    seen = []

    def watching(images):
        seen.extend(images)
        return blueness(images)

    raster = scene(tmp_path / "a.tif", *GRIDS[name])
    table, _ = mapped(raster, network(watching, gsd_m=1))  # one window holds the whole panel
    rows_columns = max((np.argwhere(image[..., 2] > 127) for image in seen), key=len)
    sides_px = np.sqrt(12 * np.linalg.eigvalsh(np.cov(rows_columns.T)))
    assert sides_px == pytest.approx([20, 30], rel=0.03)

    table, _ = mapped(raster)
    assert table.crs == GRIDS[name][0]
    assert table.area_m2.tolist() == pytest.approx([600], rel=0.005)
    assert table.to_crs(PANEL.crs).geometry[0].symmetric_difference(PANEL[0]).area < 20


@pytest.mark.parametrize("name", ["degrees", "rotated", "south up and coarse"])
def test_the_overview_lies_under_the_polygons(tmp_path, name):
    raster = scene(tmp_path / "a.tif", *GRIDS[name])
    image, (left, right, bottom, top) = overview(raster, 150)
    height, width, _ = image.shape
    transform = Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
    drawn, blue = (
        rasterize(mapped(raster)[0].geometry, (height, width), transform=transform),
        image[..., 2] > 127,
    )
    assert max(height, width) == 150 and top > bottom
    assert (drawn & blue).sum() / (drawn | blue).sum() > 0.9


def test_coarsening_averages_by_area_and_leaves_nodata_out(tmp_path, monkeypatch):
    monkeypatch.setattr("pvlib_sam3.data.mosaic.READ_PX", 50)
    bands = np.random.default_rng(0).integers(1, 256, (3, 160, 160), np.uint8)
    bands[:, :, 81:] = 0
    seen = []
    watching = network(lambda images: seen.extend(images) or blueness(images), gsd_m=0.625)
    mapped(write(tmp_path / "a.tif", bands, nodata=0), watching)
    halves = np.ma.masked_equal(bands, 0).repeat(2, 1).repeat(2, 2).reshape(3, 64, 5, 64, 5)
    [image] = seen
    assert np.abs(np.moveaxis(image, -1, 0) - halves.mean(axis=(2, 4)).filled(0)).max() <= 0.51


def test_tiles_without_georeference_are_each_on_their_own(tmp_path):
    for name, box in (("a.jpg", (64, 32, 128, 96)), ("b.JPG", (0, 32, 64, 96)), ("c.jpg", (0, 0, 0, 0))):
        bands = picture(panels(box, shape=(112, 128)))
        write(tmp_path / "tiles" / name, bands, None, None, "JPEG", quality=95)
    with pytest.raises(StudyError, match=r"a\.jpg.*--gsd"):
        mapped(tmp_path / "tiles")
    table, summary = mapped(tmp_path / "tiles", out=tmp_path / "found.gpkg", gsd_m=0.125)
    assert table.file.tolist() == ["a.jpg", "b.JPG"]
    assert table.area_m2.tolist() == [64, 64]
    assert table.crs is None and table.geometry[0].bounds == (64, 32, 128, 96)
    assert summary.mapped_km2 == pytest.approx(3 * 14 * 16 / 1e6)
    image, extent = overview(tmp_path / "tiles" / "a.jpg", 64)
    assert extent == (0, 128, 112, 0) and image[17, 40, 2] > 127 > image[50, 40, 2]
    with pytest.raises(StudyError, match="no CRS"):
        mapped(tmp_path / "tiles", out=tmp_path / "found.geojson", gsd_m=0.125)


def test_a_model_without_a_pixel_size_sees_the_rasters_own(tmp_path):
    raster = write(tmp_path / "a.tif", picture(panels((5, 5, 6, 6))), NORTH_UP * Affine.scale(0.4))
    assert mapped(raster, network(gsd_m=None))[0].area_m2.tolist() == pytest.approx([0.01])


def test_an_overviews_width_is_in_ground_metres():
    assert width_m((0, 1000, 8_399_000, 8_400_000), pyproj.CRS.from_epsg(3857), None) == pytest.approx(
        500, rel=0.01
    )
    assert width_m((0, 100, 100, 0), None, 0.3) == pytest.approx(30)
