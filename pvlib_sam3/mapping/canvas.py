"""One grid of the model's pixels over each group of files that touch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine
from pyproj import Geod
from rasterio.windows import Window

from pvlib_sam3.data.ground import GSD_TOLERANCE, LON_LAT, Grid, bounds_on, gsd_of, part_of
from pvlib_sam3.data.mosaic import Source
from pvlib_sam3.data.objects import linked_groups
from pvlib_sam3.errors import StudyError

MAX_SIDE_PX = 1_000_000
MAX_ENLARGEMENT, MAX_REDUCTION = 5, 100
TOUCHING_DEGREES = 1e-4  # about 10 m


@dataclass(frozen=True)
class Canvas:
    grid: Grid  # along the axes of its finest file, whatever their CRS, rotation or direction
    gsd_m: float
    sources: tuple[Source, ...]


def lay_canvases(sources: Sequence[Source], model_m: float | None, stated_m: float | None) -> list[Canvas]:
    """`model_m` is the pixel size that the model wants, and `stated_m` that of files that carry none."""
    groups: dict[int, list[Source]] = {}
    for source, group in zip(sources, _touching([source.grid for source in sources]), strict=True):
        groups.setdefault(group, []).append(source)
    return [
        Canvas(*canvas_grid([source.grid for source in group], model_m, stated_m), tuple(group))
        for group in groups.values()
    ]


def _touching(grids: Sequence[Grid]) -> np.ndarray:
    first = grids[0]
    if first.transform.is_identity:
        return np.arange(len(grids))
    outlines = shapely.polygons([grid.corners(LON_LAT if grid.crs else None) for grid in grids])
    reach = TOUCHING_DEGREES if first.crs else math.sqrt(abs(first.transform.determinant))
    return linked_groups(len(grids), shapely.STRtree(outlines).query(outlines, "dwithin", reach).T)


def canvas_grid(grids: Sequence[Grid], model_m: float | None, stated_m: float | None) -> tuple[Grid, float]:
    """The grid that covers `grids` in the model's pixels, and their size in metres."""
    sizes_m = {grid: gsd_of(grid, stated_m) for grid in grids}
    finest, own_m = min(sizes_m.items(), key=lambda item: item[1])
    gsd_m = model_m or own_m
    for grid, size_m in sizes_m.items():
        if not gsd_m / MAX_REDUCTION <= size_m <= gsd_m * MAX_ENLARGEMENT:
            raise StudyError(
                f"{grid.path} has pixels of {size_m:g} m, and this model can map {gsd_m / MAX_REDUCTION:g} "
                f"to {gsd_m * MAX_ENLARGEMENT:g} m. Check the pixel size, or train on such imagery."
            )
    skew = math.sqrt(_aspect(finest))
    scales = [gsd_m / (own_m * skew), gsd_m / (own_m / skew)]
    if all(math.isclose(scale, 1, rel_tol=GSD_TOLERANCE) for scale in scales):
        scales, gsd_m = [1, 1], own_m  # resampling would only blur
    scaled = replace(finest, transform=finest.transform @ Affine.scale(*scales))
    bounds = np.rint([bounds_on(scaled, grid) for grid in sizes_m])
    start = bounds[:, :2].min(axis=0)
    width, height = np.maximum(bounds[:, 2:].max(axis=0) - start, 1)
    if not max(width, height) <= MAX_SIDE_PX:
        raise StudyError(
            f"The ground around {finest.path} is {width:,.0f} by {height:,.0f} px at {gsd_m:g} m, and the "
            f"limit is {MAX_SIDE_PX:,} px a side. Check the pixel size, or map it in parts."
        )
    return part_of(scaled, Window(*map(int, (*start, width, height)))), gsd_m


def _aspect(grid: Grid) -> float:
    """Width over height of the central pixel on the ground. In degrees, a square pixel is narrow."""
    if grid.crs is None:
        return 1.0
    corners = grid.square(grid.width // 2, grid.height // 2, 100).corners(LON_LAT)
    width_m, height_m = Geod(ellps="WGS84").line_lengths(*corners[:3].T)
    return width_m / height_m
