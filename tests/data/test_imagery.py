import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.sources import open_tiles
from pvlib_sam3.errors import StudyError
from tests.data.support import (
    MASK,
    NORTH_UP,
    UTM,
    on_map,
    one_acquisition,
    photo,
    real_data,
    summary,
    whole,
    write,
)
from tests.mapping.scenes import write_vrt

RGBA = ("red", "green", "blue", "alpha")


def read(folder, name="a.tif", **settings):
    write(folder / "mask.png", MASK)
    return whole(folder, images=name, labels="mask.png", **settings)


def rgb(tile):
    return np.moveaxis(tile.image, -1, 0)


@pytest.mark.parametrize("name", ["a.tif", "cog.tif", "a.vrt", "a.jp2", "a.png", "a.jpg", "a.bmp", "É b.TIF"])
def test_every_image_format_gives_the_same_objects_and_area(tmp_path, name):
    source = write(tmp_path / "source.tif", photo(), NORTH_UP, UTM)
    if name in ("cog.tif", "a.vrt"):
        rasterio.shutil.copy(source, tmp_path / name, driver="COG" if name == "cog.tif" else "VRT")
    else:
        write(tmp_path / name, photo(), NORTH_UP, UTM)
    on_map().to_file(tmp_path / "pv.gpkg")
    assert summary(tmp_path / name, tmp_path / "pv.gpkg") == {
        "tiles": 9,
        "objects": 3,
        "pv_area_m2": MASK.sum() / 16,
        "gsd_m": 0.25,
        "foreground_fraction": MASK.mean(),
    }


def test_a_world_file_places_an_image_but_gives_no_unit(tmp_path):
    image = write(tmp_path / "a.png", photo())
    (tmp_path / "a.pgw").write_text("0.25\n0\n0\n-0.25\n600000.125\n3399999.875\n")
    on_map().to_file(tmp_path / "pv.gpkg")
    with pytest.raises(StudyError, match="pixel size is unknown"):
        summary(image, tmp_path / "pv.gpkg")
    assert summary(image, tmp_path / "pv.gpkg", gsd_m=0.25)["pv_area_m2"] == MASK.sum() / 16
    on_map().to_crs(4326).to_file(tmp_path / "pv.geojson")
    assert (whole(tmp_path, images="a.png", labels="pv.geojson", crs=UTM).mask == MASK).all()


@pytest.mark.parametrize(
    ("crs", "transform", "gsd_m"),
    [
        ("EPSG:2263", Affine(0.5, 0, 1_020_000, 0, -0.5, 200_000), 0.1524),
        ("EPSG:3857", Affine(0.2, 0, 1_253_651, 0, -0.2, 5_831_990), 0.138),
        ("EPSG:4326", Affine(2e-6, 0, 10, 0, -1e-6, 60), 0.1115),
        (UTM, NORTH_UP @ Affine.rotation(30), 0.25),
        (UTM, NORTH_UP @ Affine.scale(1, -1), 0.25),
    ],
    ids=["feet", "web mercator", "degrees", "rotated", "south up"],
)
def test_areas_are_ground_metres_on_any_grid(tmp_path, crs, transform, gsd_m):
    image = write(tmp_path / "a.tif", photo(), transform, crs)
    on_map(transform=transform, crs=crs).to_crs(4326).to_file(tmp_path / "pv.gpkg")
    assert summary(image, tmp_path / "pv.gpkg")["pv_area_m2"] == pytest.approx(
        MASK.sum() * gsd_m**2, rel=0.005
    )
    assert (whole(tmp_path, images="a.tif", labels="pv.gpkg").mask == MASK).all()


def test_a_stated_pixel_size_must_agree_with_the_georeference(tmp_path):
    image = write(tmp_path / "a.tif", photo(), NORTH_UP, UTM)
    with pytest.raises(StudyError, match=r"pixels of 0\.25 m"):
        summary(image, write(tmp_path / "mask.png", MASK), gsd_m=0.5)


@pytest.mark.parametrize(("dtype", "scale"), [("uint16", 257), ("uint16", 16), ("float32", 1 / 255)])
def test_deep_imagery_gets_one_stretch_that_ignores_nodata(tmp_path, dtype, scale):
    for name, pixels in (("dark", photo() // 2), ("light", photo() // 2 + 120)):
        pixels = (pixels * float(scale)).astype(dtype)
        pixels[:, :, :4] = 65535
        write(tmp_path / f"{name}.tif", pixels, nodata=65535)
    write(tmp_path / "masks" / "dark.png", MASK)
    write(tmp_path / "masks" / "light.png", MASK)
    dark, light = open_tiles("mine", one_acquisition(tmp_path, images="*.tif", labels="masks/{stem}.*"))
    assert dark.image[dark.valid].max() < 128 < light.image[light.valid].min()
    assert (dark.image[dark.valid].min(), light.image.max()) == (0, 255)


def test_infrared_tagged_as_alpha_hides_nothing(tmp_path):
    write(tmp_path / "a.tif", np.vstack([photo(), photo(seed=1)[:1] - 20]), tags=RGBA)
    tile = read(tmp_path)
    assert tile.valid.all() and (rgb(tile) == photo()).all()


def test_real_infrared_tagged_as_alpha_hides_nothing(tmp_path):
    write(tmp_path / "mask.png", np.zeros((100, 100), bool))
    for path in real_data("usgs_geotiff").glob("*.tif"):
        tile = whole(tmp_path, images=str(path), labels="mask.png")
        with rasterio.open(path) as raster:
            assert tile.valid.all() and (rgb(tile) == raster.read([1, 2, 3])).all()


@pytest.mark.parametrize("way", ["alpha", "nodata", "nan"])
def test_labels_on_nodata_are_left_out(tmp_path, way):
    valid = np.ones((96, 96), bool)
    valid[:, :30] = False
    pixels = photo()
    pixels[1:, 80:] = 0  # pure red is data, though two of its bands equal nodata
    if way == "alpha":
        write(tmp_path / "a.tif", np.vstack([pixels, valid[None] * np.uint8(255)]), tags=RGBA)
    elif way == "nodata":
        write(tmp_path / "a.tif", pixels * valid, nodata=0)
    else:
        write(tmp_path / "a.tif", np.where(valid, pixels, np.nan))
    tile = read(tmp_path)
    assert (tile.valid == valid).all() and (tile.mask == MASK & valid).all()
    assert tile.boxes.tolist() == [[70, 6, 80, 14], [30, 28, 38, 36]]


def test_bands_follow_colour_tags_or_the_manifest(tmp_path):
    write(tmp_path / "a.tif", photo()[::-1], tags=("blue", "green", "red"), photometric="minisblack")
    assert (rgb(read(tmp_path)) == photo()).all()
    write(tmp_path / "a.tif", np.vstack([photo(seed=1), photo()]))
    with pytest.raises(StudyError, match="6 bands"):
        read(tmp_path)
    assert (rgb(read(tmp_path, bands=[4, 5, 6])) == photo()).all()


def test_a_palette_is_expanded(tmp_path):
    index = photo()[0]
    write(tmp_path / "a.png", index, palette={value: (value, 255 - value, 7) for value in range(256)})
    assert (rgb(read(tmp_path, "a.png")) == [index, 255 - index, np.full_like(index, 7)]).all()


def test_black_padding_is_nodata_but_black_ground_is_not(tmp_path):
    pixels = photo()
    pixels[:, 90:] = pixels[:, :, 85:] = pixels[:, 40] = 0
    write(tmp_path / "a.tif", pixels)
    valid = read(tmp_path, black_padding=True).valid
    assert valid[:90, :85].all() and valid.sum() == 90 * 85


def test_a_raster_narrower_than_a_tile_is_padded_with_nodata(tmp_path):
    write(tmp_path / "a.tif", photo()[:, :, :30])
    write(tmp_path / "mask.png", MASK[:, :30])
    settings = one_acquisition(tmp_path, images="a.tif", labels="mask.png", kind="orthophotos")
    tiles = list(open_tiles("mine", settings, tile_px=64))
    assert [(tile.image.shape, tile.valid.sum()) for tile in tiles] == [
        ((64, 64, 3), 64 * 30),
        ((64, 64, 3), 32 * 30),
    ]


def test_a_raster_too_large_for_memory_is_streamed(tmp_path):
    profile = {"width": 100_000, "height": 100_000, "count": 3, "dtype": "uint8", "crs": UTM}
    with rasterio.open(tmp_path / "a.tif", "w", transform=NORTH_UP, tiled=True, sparse_ok=True, **profile):
        pass
    on_map().to_file(tmp_path / "pv.gpkg")
    settings = one_acquisition(tmp_path, images="a.tif", labels="pv.gpkg", kind="orthophotos")
    assert next(open_tiles("mine", settings, tile_px=1024)).mask.sum() == MASK.sum()


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.bmp", "a.jp2"])
def test_a_truncated_image_is_an_error_and_not_a_hole(tmp_path, name):
    path = write(tmp_path / name, photo())
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    with pytest.raises(StudyError, match=name):
        read(tmp_path, name)


@pytest.mark.parametrize(
    ("dtype", "fill", "noise"),
    [("uint16", 65535, 0), ("uint16", 65535, -300), ("uint16", 0, 3), ("float32", -9999, 0)],
)
def test_an_untagged_collar_does_not_change_the_stretch(tmp_path, dtype, fill, noise):
    pixels = (photo() * 8.0 + 2000).astype(dtype)
    write(tmp_path / "a.tif", pixels)
    clean = read(tmp_path).image[:, :70]
    pixels[:, :, 70:] = fill + noise * np.random.default_rng(0).random((3, 96, 26)).round(1)
    write(tmp_path / "a.tif", pixels)
    assert np.abs(read(tmp_path).image[:, :70].astype(int) - clean).max() <= 1


def test_band_names_count_before_tags(tmp_path):
    def named(pixels, *names):
        with rasterio.open(write(tmp_path / "a.tif", pixels, NORTH_UP, UTM), "r+") as raster:
            raster.descriptions = names

    named(photo()[[2, 1, 0, 1, 1]], "B2 (Blue)", "green", "RED", "Red edge", "Near-infrared")
    assert (rgb(read(tmp_path)) == photo()).all()
    named(photo(), "NIR", "Red", "Green")
    with pytest.raises(StudyError, match=r"NIR, Red, Green.*--bands"):
        read(tmp_path)


def test_a_vrt_that_holds_itself_is_named(tmp_path):
    with pytest.raises(StudyError, match=r"a\.vrt refers to itself"):
        fingerprint(
            [
                write_vrt(tmp_path / "a.vrt", 9, {"b.vrt": (0, 0, 9, 9)}),
                write_vrt(tmp_path / "b.vrt", 9, {"a.vrt": (0, 0, 9, 9)}),
            ]
        )


def test_an_untagged_hole_does_not_change_the_stretch(tmp_path):
    pixels = photo().astype("uint16") * 16
    pixels[:, 40:60, 40:60] = 65535
    write(tmp_path / "a.tif", pixels)
    assert read(tmp_path).image[:30].mean() == pytest.approx(127, abs=3)
