"""Any grid's pixels, resampled from the files under it."""

from collections.abc import Sequence

import numpy as np
from affine import Affine
from rasterio.enums import Resampling
from rasterio.warp import reproject

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.imagery import Imagery
from pvlib_sam3.data.rasters import windows
from pvlib_sam3.mapping.pixels import bounds_on, part_of, window_on
from pvlib_sam3.mapping.sources import Source

READ_PX = 2048  # the side of one read, however fine the file is
_NODATA = 256
_ANY_CRS = "EPSG:3857"  # GDAL wants one even where nothing is reprojected


def read_mosaic(sources: Sequence[Source], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, 3) uint8 RGB, black on nodata, and (H, W) bool, True where there is data.

    Where files overlap, the first that is not black shows, so an untagged collar hides nothing.
    """
    image = np.zeros((grid.height, grid.width, 3), np.uint8)
    valid = np.zeros(image.shape[:2], bool)
    for source in sources:
        if not (reached := window_on(grid, source.grid)):
            continue
        area = part_of(grid, reached)
        left, top, right, bottom = bounds_on(source.grid, area)
        reduction = max((right - left) / area.width, (bottom - top) / area.height)
        with source.open() as imagery:
            for piece in windows(area.width, area.height, max(1, round(READ_PX / max(reduction, 1)))):
                pixels, shown = _resample(source, imagery, part_of(area, piece), reduction > 1)
                under, known = (array[reached.toslices()][piece.toslices()] for array in (image, valid))
                under[:] = (
                    np.where(under.any(axis=-1, keepdims=True), under, pixels) if known.any() else pixels
                )
                known |= shown
    return image, valid


def _resample(source: Source, imagery: Imagery, grid: Grid, coarsen: bool) -> tuple[np.ndarray, np.ndarray]:
    if (window := window_on(source.grid, grid)) and _same_pixels(part_of(source.grid, window), grid):
        return imagery.read(window, source.stretch)
    bands = np.full((3, grid.height, grid.width), _NODATA, np.uint16)
    if window := window_on(source.grid, grid, margin_px=2):
        pixels, valid = imagery.read(window, source.stretch)
        # rasterio takes an identity transform for a missing one, so both sides are moved off it.
        shift = Affine.identity() if grid.crs else Affine.translation(0.123, 0.123)
        reproject(
            np.where(valid, np.moveaxis(pixels, -1, 0), np.uint16(_NODATA)),
            bands,
            src_transform=shift @ part_of(source.grid, window).transform,
            src_crs=source.grid.crs or _ANY_CRS,
            src_nodata=_NODATA,
            dst_transform=shift @ grid.transform,
            dst_crs=grid.crs or _ANY_CRS,
            dst_nodata=_NODATA,
            resampling=Resampling.average if coarsen else Resampling.bilinear,
        )
    valid = bands[0] != _NODATA
    return np.moveaxis(bands * valid, 0, -1).astype(np.uint8), valid


def _same_pixels(one: Grid, other: Grid) -> bool:
    if (one.crs, one.width, one.height) != (other.crs, other.width, other.height):
        return False
    there, here = (~one.transform @ tuple(grid.corners().T) for grid in (other, one))
    return np.allclose(there, here, rtol=0, atol=1e-3)
