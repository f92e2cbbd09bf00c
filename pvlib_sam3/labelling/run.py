"""Label imagery on disk, or tiles in memory: a polygon for each box or click."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import geopandas
import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio.windows import Window
from tqdm import tqdm

from pvlib_sam3.data.ground import bounds_on, gsd_of, outline_in, part_of
from pvlib_sam3.data.labels.shapes import PolygonLabels
from pvlib_sam3.data.mosaic import Source, common_crs, read_mosaic
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.errors import StudyError
from pvlib_sam3.labelling.outlining import Backdrop, Outliner
from pvlib_sam3.labelling.prompts import Mark
from pvlib_sam3.tile import Tile


def label_marks(
    sources: Sequence[Source], marks: Sequence[Mark], outliner: Outliner, gsd_m: float | None
) -> geopandas.GeoDataFrame:
    """A row for each mark. Only the marks' windows are read, from the neighbouring sheets too."""
    crs = common_crs(sources)
    sheets = shapely.STRtree([shapely.Polygon(outline_in(source.grid, crs)) for source in sources])
    backdrops = {image: _backdrop(sources, image, sheets, gsd_m) for image in {mark.image for mark in marks}}
    for number, (image, place) in enumerate(marks, 1):  # now, and not an hour into the work
        centre = place.reshape(-1, 2).mean(axis=0)
        if not backdrops[image].read(Window(*(centre - 8).astype(int).tolist(), 16, 16), 16).any():
            raise StudyError(
                f"Prompt {number} lies on nodata or black in {sources[image].grid.path}. Remove it."
            )
    rows = []
    for image, place in tqdm(marks, "Labelling", unit=" prompts", delay=2, mininterval=2):
        grid, backdrop = sources[image].grid, backdrops[image]
        outline, doubt = outliner(backdrop, place)
        # Measured on the spot: in degrees or Web Mercator, pixels change size across a large image.
        pixel_m = grid.square(int(place[0]), int(place[1]), 1).gsd_m() or backdrop.gsd_m or math.nan
        placed = shapely.transform(outline, partial(grid.place, crs=crs), interleaved=False)
        kind = "box" if len(place) == 4 else "click"
        rows.append((outline.area * pixel_m**2, round(doubt, 3), kind, grid.path.name, placed))
    return geopandas.GeoDataFrame(rows, columns=["area_m2", "doubt", "prompt", "file", "geometry"], crs=crs)


def _backdrop(
    sources: Sequence[Source], image: int, sheets: shapely.STRtree, stated_m: float | None
) -> Backdrop:
    own = sources[image]
    grid, beside = own.grid, []
    if not grid.transform.is_identity:
        outline = sheets.geometries[image]
        near = sheets.query(outline, "dwithin", outline.length / (grid.width + grid.height))
        beside = [sources[index] for index in sorted(near) if index != image]
    edges = np.array([bounds_on(grid, source.grid) for source in (own, *beside)])

    def read(window: Window, at_most_px: int) -> np.ndarray:
        area, side = part_of(grid, window), min(window.width, at_most_px)
        reduced = area.transform @ Affine.scale(window.width / side)
        return read_mosaic([own, *beside], replace(area, width=side, height=side, transform=reduced))[0]

    left, top, right, bottom = np.r_[edges[:, :2].min(axis=0), edges[:, 2:].max(axis=0)].round()
    return Backdrop(read, (left, top, right, bottom), gsd_of(grid, stated_m) if grid.crs else stated_m)


def label_tile(tile: Tile, marks: np.ndarray, outliner: Outliner, gsd_m: float) -> Tile:
    """The tile with the labels that these (N, 4) boxes or (N, 2) clicks give, in place of its own."""
    image = Image.fromarray(tile.image)

    def read(window: Window, _: int) -> np.ndarray:
        column, row, side, _ = window.flatten()
        return np.array(image.crop((column, row, column + side, row + side)))

    backdrop = Backdrop(read, (0, 0, *image.size), gsd_m)
    outlines = [outliner(backdrop, mark).geometry for mark in marks]
    mask = PolygonLabels(outlines, []).read(Window(0, 0, *image.size))[0] & tile.valid
    return Tile(tile.name, tile.image, mask, tile.valid, object_boxes(mask))
