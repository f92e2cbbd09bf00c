"""Reading and writing raster files, with errors that name them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window

from pvlib_sam3.errors import StudyError

BLOCK_CACHE_BYTES = 128 * 2**20


def open_raster(path: Path) -> DatasetReader:
    with _naming(path), georeference_optional():
        return rasterio.open(path)


def write_geotiff(
    path: Path, bands: np.ndarray, transform: Affine, crs: str | None, valid: np.ndarray | None = None
) -> None:
    """Write (bands, H, W) pixels. They are encoded in memory, because GDAL can miss a full disk."""
    count, height, width = bands.shape
    profile = {"count": count, "height": height, "width": width, "transform": transform, "crs": crs}
    with georeference_optional(), rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), MemoryFile() as memory:
        with memory.open(
            driver="GTiff", dtype=bands.dtype, compress="deflate", zlevel=1, **profile
        ) as raster:
            raster.write(bands)
            if valid is not None and not valid.all():
                raster.write_mask(valid)
        path.write_bytes(memory.read())


def read_bands(raster: DatasetReader, bands: Any = None, **options: Any) -> np.ndarray:
    with _naming(raster.name):
        return raster.read(bands, **options)


def palette_of(raster: DatasetReader) -> np.ndarray | None:
    """(colours, 4) uint8 RGBA, if the first band holds indices into a colour table."""
    if raster.colorinterp[0].name != "palette":
        return None
    colours = raster.colormap(1)
    return np.array([colours.get(index, (0, 0, 0, 0)) for index in range(max(256, len(colours)))], np.uint8)


def windows(width: int, height: int, size_px: int) -> Iterator[Window]:
    """Squares that cover a raster row by row, cut short at its right and bottom edges."""
    for row in range(0, height, size_px):
        for column in range(0, width, size_px):
            yield Window(column, row, min(size_px, width - column), min(size_px, height - row))


def small_block_cache() -> rasterio.Env:
    """By default GDAL keeps decoded blocks until they fill a twentieth of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=BLOCK_CACHE_BYTES)


def georeference_optional() -> warnings.catch_warnings:
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        raise StudyError(f"Cannot use the raster {path}: {error.__cause__ or error}") from error
