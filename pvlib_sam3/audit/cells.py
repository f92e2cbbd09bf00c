"""Square cells over imagery, and how much PV each holds. Coordinates are metres in an equal-area CRS."""

from collections.abc import Sequence

import geopandas
import numpy as np
import pandas as pd
import shapely

from pvlib_sam3.data.ground import LON_LAT, Grid
from pvlib_sam3.data.objects import linked_groups
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.outlines import united

MAX_CELLS = 5_000_000  # 12,500 km² in cells of 50 m


def equal_area_crs(grid: Grid) -> str:
    lon, lat = grid.corners(LON_LAT).mean(axis=0)
    return f"+proj=laea +lat_0={lat:.6f} +lon_0={lon:.6f} +datum=WGS84 +units=m"


def lay_cells(grids: Sequence[Grid], crs: str, cell_m: float) -> np.ndarray:
    """Polygons that cover the imagery once, cut off at its edge."""
    sheets = [
        geopandas.GeoSeries([outline.segmentize(outline.length / 64)], crs=grid.crs).to_crs(crs)[0]
        for grid in grids
        for outline in [shapely.Polygon(grid.corners())]
    ]
    origin = shapely.total_bounds(sheets)[:2]
    spans = (shapely.bounds(sheets).reshape(-1, 2, 2) - origin) // cell_m
    if (count := (spans[:, 1] - spans[:, 0] + 1).prod(axis=1).sum()) > MAX_CELLS:
        raise StudyError(
            f"The imagery has {count:,.0f} cells of {cell_m:g} m, and the limit is {MAX_CELLS:,}. Use larger "
            "cells."
        )
    places = np.concatenate(
        [np.mgrid[x0 : x1 + 1, y0 : y1 + 1].reshape(2, -1).T for (x0, y0), (x1, y1) in spans]
    )
    corners = origin + np.unique(places, axis=0) * cell_m
    cells, ground = shapely.box(*corners.T, *(corners + cell_m).T), shapely.union_all(sheets)
    shapely.prepare(ground)
    at_edge = ~shapely.contains(ground, cells)
    cells[at_edge] = shapely.intersection(cells[at_edge], ground)
    return cells[shapely.area(cells) > 0]


def installations_of(parts: np.ndarray, features: np.ndarray) -> np.ndarray:
    """A feature's parts are one installation, and so are any that overlap or touch, as in a map."""
    siblings = np.flatnonzero(np.diff(features) == 0)
    links = np.vstack([shapely.STRtree(parts).query(parts, "intersects").T, np.c_[siblings, siblings + 1]])
    return united(parts, linked_groups(len(parts), links))


def tally(cells: np.ndarray, installations: np.ndarray) -> pd.DataFrame:
    """A row a cell: the `area_m2` inside it, and its `count`. One across cells is shared out by area."""
    which, cell = shapely.STRtree(cells).query(installations, "intersects")
    area_m2 = shapely.area(shapely.intersection(installations[which], cells[cell]))
    parts = {"area_m2": area_m2, "count": area_m2 / shapely.area(installations[which])}
    return pd.DataFrame(
        {name: np.bincount(cell, each, len(cells)).astype(float) for name, each in parts.items()}
    )
