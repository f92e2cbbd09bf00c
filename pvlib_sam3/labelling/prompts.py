"""A user's boxes and clicks, from any format, each placed on an image and checked."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.labels.drawn import Drawing, read_drawing, read_pages
from pvlib_sam3.data.labels.shapes import BOX, OUTLINE, Page, Shape
from pvlib_sam3.data.labels.vectors import VectorFile
from pvlib_sam3.data.labels.yolo import NAME_LISTS
from pvlib_sam3.data.listing import find, name_key
from pvlib_sam3.errors import StudyError

if TYPE_CHECKING:
    from pvlib_sam3.drawing import Sketch

MAX_PROMPTS = 1_000_000
LEAST_BOX_PX = 1.01  # on its longer side. Anything up to 1 is a share of the image, or degrees
_FORMATS = "a GIS file, COCO, YOLO, Pascal VOC, LabelMe or VIA"
_MOST_OUTSIDE = 0.25  # of a side of the image: a box may hang over its edge by this much


class Mark(NamedTuple):
    image: int
    place: np.ndarray  # x0, y0, x1, y1 or x, y, in that image's pixels


def read_marks(
    path: Path,
    grids: Sequence[Grid],
    classes: Sequence[str] = (),
    column: str | None = None,
    layer: str | None = None,
) -> list[Mark]:
    """In the order of a GIS file's features, or else image by image. A polygon stands for its bounds."""
    if not path.exists():
        raise StudyError(f"The prompts {path} do not exist. Name {_FORMATS}.")
    pages_of = cache(read_pages)  # asked for the format, for the images' names, and for the shapes
    is_gis = path.is_file() and path.suffix.lower() != ".txt" and pages_of(path) is None
    drawing, placed = _from_gis(path, grids, layer, column) if is_gis else _from_tool(path, grids, pages_of)
    column, pv, _ = drawing.classes(str(path), classes, column=column)
    marks = [
        Mark(image, _place(shape, path))
        for image, shape in placed
        if not pv or shape.attributes.get(column) in pv
    ]
    return _checked(marks, grids, str(path))


def drawn_marks(sketch: "Sketch", grids: Sequence[Grid]) -> list[Mark]:
    if len(grids) > 1:
        raise StudyError(f"A drawing is of one image, not {len(grids)}. Name the one that was drawn on.")
    return _checked(
        [Mark(0, np.array(place, float)) for place in (*sketch.boxes, *sketch.points)], grids, "The drawing"
    )


def _checked(marks: list[Mark], grids: Sequence[Grid], source: str) -> list[Mark]:
    if not 0 < len(marks) <= MAX_PROMPTS:
        raise StudyError(f"{source} holds {len(marks):,} boxes and clicks. Give 1 to {MAX_PROMPTS:,}.")
    for number, (image, place) in enumerate(marks, 1):
        grid, corners = grids[image], place.reshape(-1, 2)
        size, sides, centre = (
            np.array([grid.width, grid.height]),
            corners[-1] - corners[0],
            corners.mean(axis=0),
        )
        if len(corners) == 2 and sides.min() <= 0:
            fault = "is an empty box. Give x0, y0, x1, y1, the top left corner first"
        elif len(corners) == 2 and sides.max() < LEAST_BOX_PX:
            fault = "covers a pixel or less. Check its units"
        elif (centre < 0).any() or (centre > size).any():
            fault = "lies outside the image. Check its units"
        elif grid.transform.is_identity and (np.abs(corners / size - 0.5) > 0.5 + _MOST_OUTSIDE).any():
            fault = "reaches far outside the image. Check its units"
        else:
            continue
        raise StudyError(
            f"Prompt {number} of {source}, at {place.round(2).tolist()} px on {grid.path.name} "
            f"({grid.width} x {grid.height} px), {fault}."
        )
    if all(len(place) == 2 and place.max() <= 1 for _, place in marks):
        raise StudyError(f"All clicks of {source} lie in the image's first pixel. Give pixels, not shares.")
    return marks


def _from_gis(
    path: Path, grids: Sequence[Grid], layer: str | None, column: str | None
) -> tuple[Drawing, list[tuple[int, Shape]]]:
    vectors = VectorFile(path, layer, column)
    if vectors.empty:
        raise StudyError(
            f"Feature {vectors.empty[0] + 1} of {path} has no shape, or no area. Remove or redraw it."
        )
    if len(grids) > 1 and grids[0].transform.is_identity and not vectors.names_files:
        raise StudyError(
            f"The images have no georeference to place {path} by. Give COCO, YOLO, Pascal VOC or LabelMe."
        )
    placed: dict[int, tuple[int, Shape]] = {}
    for image, grid in enumerate(grids):
        frame = shapely.box(0, 0, grid.width, grid.height)
        for part, shape in vectors.parts_on(grid).items():
            if frame.intersects(shape.geometry.envelope.centroid):
                placed.setdefault(part, (image, shape))
    if lost := sorted(set(range(vectors.parts)) - placed.keys()):
        raise StudyError(
            f"{len(lost)} of the {vectors.parts} prompts in {path} lie outside the imagery, the first at "
            f"{vectors.centre_of(lost[0])}. Check the file's CRS, or remove them."
        )
    return Drawing(attributes=vectors.attributes), [placed[part] for part in vectors.in_order]


def _from_tool(
    path: Path, grids: Sequence[Grid], pages_of: Callable[[Path], list[Page] | None]
) -> tuple[Drawing, list[tuple[int, Shape]]]:
    by_name = {grid.path.name: grid for grid in grids}
    by_stem = {name_key(grid.path.stem): grid.path.name for grid in grids}
    found = find(path, "*", {".txt", ".json", ".xml"}) if path.is_dir() else [path]
    files, strangers = {}, []
    for file in found:
        if file.name in NAME_LISTS or file.name.lower().endswith(".aux.xml"):
            continue
        pages = [] if file.suffix.lower() == ".txt" else pages_of(file) or []
        if listed := [PureWindowsPath(page.image).stem for page in pages if page.image and page.shapes]:
            files[file] = list(by_name)
            strangers += [stem for stem in listed if name_key(stem) not in by_stem]
        elif name := by_stem.get(
            name_key(file.stem), grids[0].path.name if found == [path] and len(grids) == 1 else ""
        ):
            files[file] = [name]
        elif file.stat().st_size:
            strangers.append(file.stem)
    drawing = read_drawing(files, by_name, pages_of=pages_of)
    # One image may be picked from a larger set, but a folder should hold them all.
    if strangers and (len(grids) > 1 or not drawing.shapes):
        raise StudyError(
            f"{path} has prompts for {strangers[0]}, which is not among the images. Add it, or remove them."
        )
    return drawing, [
        (image, shape) for image, name in enumerate(by_name) for shape in drawing.shapes.get(name, [])
    ]


def _place(shape: Shape, path: Path) -> np.ndarray:
    corners = shapely.get_coordinates(shape.geometry)
    if shape.form in (BOX, OUTLINE):
        return np.r_[corners.min(axis=0), corners.max(axis=0)] if len(corners) else np.zeros(4)
    if len(corners) != 1:
        raise StudyError(
            f"{path} holds a line or a group of points. Mark each object with a box or one click."
        )
    return corners[0]
