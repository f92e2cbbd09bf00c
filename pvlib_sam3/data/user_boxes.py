"""A user's own boxes on prepared tiles, from any format of drawn labels."""

from pathlib import Path

import numpy as np
import shapely

from pvlib_sam3.data.labels.drawn import read_drawing
from pvlib_sam3.data.labels.shapes import Shape, polygon_parts
from pvlib_sam3.data.listing import VECTOR_SUFFIXES, find, name_key
from pvlib_sam3.data.tile_files import read_grid
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError


def read_boxes(path: Path, tiles: TileSet, names: list[str]) -> dict[str, np.ndarray]:
    """For each named tile, (N, 4) float32 x0, y0, x1, y1 in its pixels, clipped to it."""
    if not path.exists():
        raise StudyError(f"The boxes {path} do not exist. Name a COCO or vector file, or a YOLO folder.")
    splits = tiles.table.set_index("tile").split
    grids = {name: read_grid(tiles.folder / splits[name], name) for name in names}
    files = {path: names}
    if path.is_dir():
        keys = {name_key(name): name for name in names}
        found = find(path, "**/*", {".txt", ".json"})
        files = {file: [keys[key]] for file in found if (key := name_key(file.stem)) in keys}
    elif path.suffix.lower() in VECTOR_SUFFIXES and any(grid.crs is None for grid in grids.values()):
        raise StudyError(f"The tiles have no georeference to place {path} by. Give COCO or YOLO boxes.")
    drawing = read_drawing(files, grids)
    if names and not drawing.shapes:
        raise StudyError(
            f"{path} matches none of the {len(names)} tiles, such as {names[0]}. Give boxes for the images "
            f"in {tiles.folder / splits[names[0]] / 'images'}, by their names or by their place."
        )
    if len(kinds := drawing.values().get(drawing.class_column() or "", ())) > 1:
        raise StudyError(f"{path} has the classes {', '.join(sorted(kinds)[:10])}. Keep only the PV boxes.")
    return {name: _bounds(drawing.shapes.get(name, []), tiles.tile_px) for name in names}


def _bounds(shapes: list[Shape], tile_px: int) -> np.ndarray:
    parts, owners = polygon_parts([shape.geometry for shape in shapes])
    inside = shapely.intersection(parts, shapely.box(0, 0, tile_px, tile_px))
    # Reprojection leaves slivers where a box only touches the tile.
    kept = shapely.area(inside) > 1e-3
    boxes = [shapely.total_bounds(inside[kept & (owners == owner)]) for owner in np.unique(owners[kept])]
    return np.array(boxes, np.float32).reshape(-1, 4)
