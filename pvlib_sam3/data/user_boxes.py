"""A user's own boxes on prepared tiles, from COCO, YOLO detection or vector files."""

from pathlib import Path

import numpy as np
import shapely

from pvlib_sam3.data.annotations import Shape, read_coco_boxes, read_json, read_yolo_boxes
from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.listing import find, name_key
from pvlib_sam3.data.tile_files import read_grid
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.data.vectors import VectorFile
from pvlib_sam3.errors import StudyError


def read_boxes(path: Path, tiles: TileSet, names: list[str]) -> dict[str, np.ndarray]:
    """For each named tile, (N, 4) float32 x0, y0, x1, y1 in its pixels, clipped to it."""
    if not path.exists():
        raise StudyError(f"The boxes {path} do not exist. Name a COCO or vector file, or a YOLO folder.")
    splits = tiles.table.set_index("tile").split
    shapes = _read_shapes(path, {name: read_grid(tiles.folder / splits[name], name) for name in names})
    if names and not shapes:
        raise StudyError(
            f"{path} matches none of the {len(names)} tiles, such as {names[0]}. Give boxes for the images "
            f"in {tiles.folder / splits[names[0]] / 'images'}, by their names or by their place."
        )
    if len(kinds := {kind for drawn in shapes.values() for kind, _ in drawn}) > 1:
        raise StudyError(f"{path} has the classes {', '.join(sorted(kinds)[:10])}. Keep only the PV boxes.")
    return {name: _bounds(shapes.get(name, []), tiles.tile_px) for name in names}


def _read_shapes(path: Path, grids: dict[str, Grid]) -> dict[str, list[Shape]]:
    """The shapes of the tiles that `path` speaks of."""
    if path.is_dir():
        files = {name_key(file.stem): file for file in find(path, "**/*", {".txt"})}
        return {
            name: read_yolo_boxes(file, grid)
            for name, grid in grids.items()
            if (file := files.get(name_key(name)))
        }
    if path.suffix.lower() == ".json" and "annotations" in (document := read_json(path)):
        return read_coco_boxes(path, document, grids)
    vectors = VectorFile(path)
    if any(grid.crs is None for grid in grids.values()):
        raise StudyError(f"The tiles have no georeference to place {path} by. Give COCO or YOLO boxes.")
    return {name: shapes for name, grid in grids.items() if (shapes := vectors.shapes_on(grid))}


def _bounds(shapes: list[Shape], tile_px: int) -> np.ndarray:
    outlines = shapely.make_valid(np.array([outline for _, outline in shapes], object))
    inside = shapely.intersection(outlines, shapely.box(0, 0, tile_px, tile_px))
    # Reprojection leaves slivers where a box only touches the tile.
    return shapely.bounds(inside[shapely.area(inside) > 1e-3]).astype(np.float32)
