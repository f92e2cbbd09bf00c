"""From the pixels of one grid to those of another."""

import math
from dataclasses import replace

import numpy as np
import shapely
from rasterio.warp import transform_bounds
from rasterio.windows import Window

from pvlib_sam3.data.ground import Grid

Bounds = tuple[float, float, float, float]  # least x, least y, greatest x, greatest y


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
