"""A small picture of a raster, to draw its installations over."""

import math
from pathlib import Path

import numpy as np
from affine import Affine
from pyproj import CRS, Geod, Transformer

from pvlib_sam3.data.ground import LON_LAT, Grid, outline_in
from pvlib_sam3.data.mosaic import common_crs, open_sources, read_mosaic
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.network import DEFAULTS, Options


def overview(
    raster: Path, side_px: int = 1500, options: Options = DEFAULTS
) -> tuple[np.ndarray, tuple[float, float, float, float]]:
    """(H, W, 3) uint8 RGB with north up, and its `extent` for `imshow`, in the CRS of the installations."""
    sources = open_sources(raster, options.bands, options.crs)
    in_pixels = sources[0].grid.transform.is_identity
    if in_pixels and len(sources) > 1:
        raise StudyError(f"The files in {raster} have no georeference to place them by. Name one of them.")
    crs = common_crs(sources)
    corners = np.concatenate([outline_in(source.grid, crs) for source in sources])
    (left, low), (right, high) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    bottom, top = (high, low) if in_pixels else (low, high)
    longest = max(right - left, high - low)
    width, height = (math.ceil(extent / longest * side_px) for extent in (right - left, high - low))
    transform = Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
    return read_mosaic(sources, Grid(raster, width, height, transform, crs))[0], (left, right, bottom, top)


def width_m(extent: tuple[float, float, float, float], crs: CRS | None, gsd_m: float | None) -> float:
    """The ground that an `overview` spans from left to right. With no `crs`, it is in pixels of `gsd_m`."""
    left, right, bottom, top = extent
    if crs is None:
        return (right - left) * (gsd_m or math.nan)
    lons, lats = Transformer.from_crs(crs, LON_LAT, always_xy=True).transform(
        [left, right], [(bottom + top) / 2] * 2
    )
    return Geod(ellps="WGS84").line_length(lons, lats)
