"""Where a raster lies, how large its pixels are, and how they fall on another raster's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Geod, Transformer
from pyproj.exceptions import CRSError
from rasterio.io import DatasetReader
from rasterio.warp import transform_bounds
from rasterio.windows import Window

from pvlib_sam3.data.rasters import orientation_of, swaps_axes
from pvlib_sam3.errors import StudyError

LON_LAT = "EPSG:4326"
GSD_TOLERANCE = 0.05

Bounds = tuple[float, float, float, float]  # least x, least y, greatest x, greatest y


@dataclass(frozen=True)
class Grid:
    path: Path
    width: int
    height: int
    transform: Affine  # pixel edges to map coordinates; the identity without a georeference
    crs: str | None
    orientation: int = 1  # EXIF's. The size and all pixel coordinates are those of the upright image

    def was_stored_as(self, width: int, height: int) -> bool:
        """Whether this is the size of a photograph before EXIF turned it on its side."""
        return swaps_axes(self.orientation) and (height, width) == (self.width, self.height)

    def square(self, column: int, row: int, size_px: int) -> "Grid":
        shifted = self.transform @ Affine.translation(column, row)
        return replace(self, width=size_px, height=size_px, transform=shifted)

    def corners(self, crs: str | None = None) -> np.ndarray:
        """(4, 2) x and y of the outline, in `crs` or else in the grid's own coordinates."""
        columns, rows = np.array([[0, self.width, self.width, 0], [0, 0, self.height, self.height]])
        return np.column_stack(self.place(columns, rows, crs))

    def place(self, columns: Any, rows: Any, crs: str | None = None) -> Any:
        """x and y of pixel coordinates, in `crs` or else in the grid's own."""
        x, y = self.transform @ (columns, rows)
        return _transformer(self.crs, crs).transform(x, y) if crs and crs != self.crs else (x, y)

    def gsd_m(self) -> float | None:
        """The side of a square with the ground area of the central pixel."""
        if self.crs is None:
            return None
        span_px = 100  # one pixel is too small for an exact geodesic area
        patch = self.square((self.width - span_px) // 2, (self.height - span_px) // 2, span_px)
        area_m2, _ = Geod(ellps="WGS84").polygon_area_perimeter(*patch.corners(LON_LAT).T)
        measured = math.sqrt(abs(area_m2)) / span_px
        if not measured > 0:
            raise StudyError(f"{self.path} lies outside the range of its CRS. Correct its georeference.")
        nominal = math.sqrt(abs(self.transform.determinant)) * _unit_m(self.crs)
        # Keep the round figure of a survey grid such as UTM, whose scale is all but true.
        return round(nominal, 6) if math.isclose(nominal, measured, rel_tol=0.002) else round(measured, 5)

    def utm_crs(self) -> str:
        lon, lat = self.corners(LON_LAT).mean(axis=0)
        return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60}"


def grid_of(raster: DatasetReader, default_crs: str | None = None) -> Grid:
    crs = None
    if not raster.transform.is_identity:
        crs = _on_earth(raster.crs.to_wkt() if raster.crs else None) or _on_earth(default_crs)
    orientation = orientation_of(raster)
    width, height = raster.shape if swaps_axes(orientation) else raster.shape[::-1]
    return Grid(Path(raster.name), width, height, raster.transform, crs, orientation)


def gsd_of(grid: Grid, stated_m: float | None) -> float:
    """The pixel size by the georeference, or else the stated one. Where there are both, they must agree."""
    if (gsd_m := grid.gsd_m() or stated_m) is None:
        raise StudyError(
            f"{grid.path} has no georeference, so its pixel size is unknown. "
            "Give it in metres, with --gsd or with `gsd_m` in the settings."
        )
    if stated_m and not math.isclose(gsd_m, stated_m, rel_tol=GSD_TOLERANCE):
        raise StudyError(
            f"By its georeference, {grid.path} has pixels of {gsd_m:g} m and not {stated_m:g} m. "
            "Leave out --gsd or `gsd_m`, or correct the georeference."
        )
    return gsd_m


def transformed(geometries: np.ndarray, transform: Affine) -> np.ndarray:
    return shapely.transform(geometries, lambda points: np.column_stack(transform @ tuple(points.T)))


@cache
def _on_earth(crs: str | None) -> str | None:
    """The CRS as WKT, or None for a local one that cannot be placed on the globe."""
    try:
        return CRS(crs).to_wkt() if crs and CRS(crs).geodetic_crs else None
    except CRSError as error:
        raise StudyError(f"{crs!r} is not a CRS. Write one such as EPSG:32636.") from error


@cache
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


@cache
def _unit_m(crs: str) -> float:
    return CRS(crs).axis_info[0].unit_conversion_factor


def part_of(grid: Grid, window: Window) -> Grid:
    return replace(grid.square(window.col_off, window.row_off, 0), width=window.width, height=window.height)


def outline_in(grid: Grid, crs: str | None) -> np.ndarray:
    """(4, 2) x and y of a quadrilateral that holds the grid."""
    corners = grid.corners()
    if crs == grid.crs:
        return corners
    # Straight edges bend in another CRS, so the corners alone would cut some ground off.
    bounds = transform_bounds(grid.crs, crs, *corners.min(axis=0), *corners.max(axis=0))
    return shapely.get_coordinates(shapely.box(*bounds))[:4]


def bounds_on(grid: Grid, other: Grid) -> Bounds:
    """Where `other` lies, in the pixels of `grid`."""
    columns, rows = ~grid.transform @ tuple(outline_in(other, grid.crs).T)
    return columns.min(), rows.min(), columns.max(), rows.max()


def window_on(grid: Grid, other: Grid, margin_px: int = 0) -> Window | None:
    """The pixels of `grid` that `other` reaches, if any."""
    left, top, right, bottom = np.round(bounds_on(grid, other), 3)
    column, row = (max(math.floor(edge) - margin_px, 0) for edge in (left, top))
    width = min(math.ceil(right) + margin_px, grid.width) - column
    height = min(math.ceil(bottom) + margin_px, grid.height) - row
    return Window(column, row, width, height) if min(width, height) > 0 else None


def sharing_ground(grids: Sequence[Grid], crs: str | None) -> np.ndarray:
    """(N, 2) indices of the grids that overlap by over a sliver: in both orders, and each with itself."""
    outlines = shapely.polygons([grid.corners(crs) for grid in grids])
    pixels = np.sqrt(shapely.area(outlines) / [grid.width * grid.height for grid in grids])
    inner = shapely.buffer(outlines, -0.4 * pixels)
    return shapely.STRtree(inner).query(inner, "intersects").T
