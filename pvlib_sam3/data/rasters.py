"""Reading and writing raster files, with errors that name them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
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
# By EXIF orientation, what turns the stored image upright: swap the axes, then mirror x, then mirror y.
_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def open_raster(path: Path) -> DatasetReader:
    with _naming(path), georeference_optional(), _strict_png():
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
    with _naming(raster.name), _strict_png() if raster.driver == "PNG" else nullcontext():
        return raster.read(bands, **options)


def orientation_of(raster: DatasetReader) -> int:
    """A photograph's EXIF orientation. A georeference places the stored pixels, so there it is 1."""
    if raster.driver != "JPEG" or not raster.transform.is_identity:
        return 1
    return {str(number): number for number in _TURNS}.get(raster.tags().get("EXIF_Orientation"), 1)


def swaps_axes(orientation: int) -> bool:
    return _TURNS[orientation][0]


def to_upright(orientation: int, width: int, height: int) -> Affine:
    """From the pixel coordinates of an image stored at this size to those of the upright one."""
    swap, mirror_x, mirror_y = _TURNS[orientation]
    width, height = (height, width) if swap else (width, height)
    mirror = Affine(1 - 2 * mirror_x, 0, width * mirror_x, 0, 1 - 2 * mirror_y, height * mirror_y)
    return mirror @ Affine(0, 1, 0, 1, 0, 0) if swap else mirror


def read_upright(
    read: Callable[[Window], np.ndarray], raster: DatasetReader, orientation: int, window: Window
) -> np.ndarray:
    """A window of the upright image, by a function that reads (bands, H, W) from the stored one."""
    if orientation == 1:
        return read(window)
    rows, columns = np.array(window.toranges())
    x, y = ~to_upright(orientation, raster.width, raster.height) @ (columns, rows)
    bands = read(Window.from_slices(*(sorted(np.rint(edges).astype(int).tolist()) for edges in (y, x))))
    swap, mirror_x, mirror_y = _TURNS[orientation]
    return (bands.swapaxes(1, 2) if swap else bands)[:, :: 1 - 2 * mirror_y, :: 1 - 2 * mirror_x]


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


def _strict_png() -> rasterio.Env:
    """GDAL's quick way with a PNG fills the rest of a cut file with whatever was in memory."""
    return rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM=False)


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        raise StudyError(f"Cannot use the raster {path}: {error.__cause__ or error}") from error
