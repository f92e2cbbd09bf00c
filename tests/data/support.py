"""Small rasters, label files and studies for the data tests."""

import json
import warnings
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import yaml
from affine import Affine

from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.sources import inspect_data, open_tiles
from pvlib_sam3.study import Machine, Study

REPO = Path(__file__).parents[2]
MANIFEST = REPO / "data_manifest.yaml"
UTM = "EPSG:32636"
NORTH_UP = Affine(0.25, 0, 600_000, 0, -0.25, 3_400_000)
DRIVERS = {".tif": "GTiff", ".png": "PNG", ".jpg": "JPEG", ".bmp": "BMP", ".jp2": "JP2OpenJPEG"}

# On 96 px cut into 32 px tiles: one array on a four-tile corner, and two inside tiles.
BOXES = [(26, 28, 38, 36), (70, 6, 80, 14), (8, 72, 24, 88)]
OUTLINES = [shapely.box(*box) for box in BOXES]
POINTS = [shapely.get_coordinates(outline)[:-1] for outline in OUTLINES]
MASK = np.zeros((96, 96), bool)
for x0, y0, x1, y1 in BOXES:
    MASK[y0:y1, x0:x1] = True


def real_data(name):
    folder = REPO.parent / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the real {name} imagery is not beside the repository")
    return folder


def photo(size=96, seed=0):
    return np.random.default_rng(seed).integers(20, 236, (3, size, size), np.uint8)


def write(path, bands, transform=None, crs=None, tags=None, palette=None, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = bands[None] if bands.ndim == 2 else bands
    bands = bands.astype(np.uint8) if bands.dtype == bool else bands
    profile = {"driver": DRIVERS[path.suffix.lower()], "transform": transform, "crs": crs} | profile
    profile |= dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(path, "w", dtype=bands.dtype, **profile) as raster,
    ):
        if tags:
            raster.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags]
        raster.write(bands)
        if palette:
            raster.write_colormap(1, palette)
    return path


def on_map(outlines=OUTLINES, transform=NORTH_UP, crs=UTM, **columns):
    geometry = geopandas.GeoSeries(outlines, crs=crs).affine_transform(transform.to_shapely())
    return geopandas.GeoDataFrame(columns, geometry=geometry)


def machine(folder, /, **entry):
    """Settings whose manifest holds one data set, `mine`, in `folder`."""
    manifest = folder / "manifest.yaml"
    manifest.write_text(yaml.safe_dump({"datasets": {"mine": {"folder": "."} | entry}}))
    return Machine(manifest=manifest, work_dir=folder / ".work")


def one_acquisition(folder, **settings):
    return machine(folder, acquisitions=[{"name": "a", "kind": "tiles"} | settings])


def whole(folder, **settings):
    """The only image of a data set, as one tile."""
    [tile] = open_tiles("mine", one_acquisition(folder, **settings))
    return tile


def summary(image, labels=None, **options):
    found = inspect_data(str(image), Machine(manifest=MANIFEST), labels=labels, tile_px=32, **options)
    del found["manifest"]
    return found


def prepared(settings, name="mine", split=(4, 1, 2), selection=None, **design):
    def grid(sizes):
        return {"split": dict(zip(("train", "validation", "test"), sizes, strict=True)), "train_sizes": [1]}

    study = Study(
        **settings.model_dump(),
        name="test",
        backbone={"name": "sam2"},
        data={"name": name} | grid(split) | design,
        selection=selection and grid(selection),
    )
    return prepare(study, study.data)


def public(work_dir, **folders):
    return Machine(manifest=MANIFEST, work_dir=work_dir, folders=folders)


def write_pair(image, mask, seed=0, size=32, code=255):
    write(image, photo(size, seed))
    pixels = np.zeros((size, size), np.uint8)
    pixels[4:10, 6:14] = code
    write(mask, pixels)


def tile_folder(folder, count=12, **entry):
    """Ready-made tiles, two to a parent image."""
    for index in range(count):
        name = f"p{index // 2}-{index}.png"
        write_pair(folder / "images" / name, folder / "masks" / name, index)
    acquisition = {"name": "a", "images": "images/*", "labels": "masks/{stem}.*", "gsd_m": 0.3}
    return machine(
        folder, **{"blocks": {"pattern": r"(?P<block>\w+)-"}, "acquisitions": [acquisition]} | entry
    )


def save(path, document):
    path.write_text(json.dumps(document))
    return path.name


def coco(segmentations, size=96, name="photos\\A.tif"):
    return {
        "images": [{"id": 7, "file_name": name, "width": size, "height": size}],
        "categories": [{"id": 1, "name": "pv"}],
        "annotations": [{"image_id": 7, "category_id": 1, "segmentation": s} for s in segmentations],
    }
