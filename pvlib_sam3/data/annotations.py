"""The files of annotation tools, in pixel coordinates: COCO, LabelMe and YOLO."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.listing import Pair, name_key
from pvlib_sam3.errors import StudyError

Shape = tuple[str, shapely.Geometry]  # the class as `name_key` gives it, and the outline in pixels


def read_json(path: Path) -> dict[str, Any]:
    with _naming(path, "JSON labels"):
        return dict(json.loads(path.read_bytes()))


def read_coco(
    path: Path, document: dict[str, Any], covered: Sequence[tuple[Pair, Grid]], unlisted_is_empty: bool
) -> dict[str, list[Shape]]:
    listed = _coco_shapes(path, document, {pair.name: grid for pair, grid in covered}, _coco_outlines)
    for pair, _ in covered:
        if pair.name not in listed and not (unlisted_is_empty and listed):
            raise StudyError(
                f"{path} does not list {pair.image}. Add it, or set `missing_labels: no_pv` in the "
                "manifest if only images without PV are left out."
            )
    return {pair.name: listed.get(pair.name, []) for pair, _ in covered}


def read_coco_boxes(path: Path, document: dict[str, Any], grids: dict[str, Grid]) -> dict[str, list[Shape]]:
    """The boxes on those of the named images that the file lists."""
    return _coco_shapes(path, document, grids, _coco_box)


def read_labelme(path: Path, document: dict[str, Any], grid: Grid) -> list[Shape]:
    with _naming(path, "LabelMe"):
        _check_size(path, document.get("imageWidth"), document.get("imageHeight"), grid)
        return [(name_key(shape["label"]), _labelme_outline(shape)) for shape in document["shapes"]]


def read_yolo(path: Path, grid: Grid) -> list[Shape]:
    shapes = []
    with _naming(path, "YOLO segmentation"):
        for kind, points in _yolo_lines(path):
            if len(points) < 6:
                raise ValueError("each line needs a class and at least three points")
            shapes.append((kind, _polygon(points.reshape(-1, 2) * (grid.width, grid.height))))
    return shapes


def read_yolo_boxes(path: Path, grid: Grid) -> list[Shape]:
    shapes = []
    with _naming(path, "YOLO detection"):
        for kind, numbers in _yolo_lines(path):
            if len(numbers) not in (4, 5):
                raise ValueError("each line needs a class, x, y, width and height, and may end in a score")
            centre, size = numbers[:4].reshape(2, 2) * (grid.width, grid.height)
            shapes.append((kind, shapely.box(*(centre - size / 2), *(centre + size / 2))))
    return shapes


def _yolo_lines(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    for kind, *words in filter(None, map(str.split, path.read_text(encoding="utf-8-sig").splitlines())):
        numbers = np.array(words, float)
        if not (np.abs(numbers) < 2).all():
            raise ValueError("coordinates must be scaled from 0 to 1")
        yield kind, numbers


def _coco_shapes(
    path: Path,
    document: dict[str, Any],
    grids: dict[str, Grid],
    outlines: Callable[[dict[str, Any]], Iterable[shapely.Geometry]],
) -> dict[str, list[Shape]]:
    with _naming(path, "COCO"):
        kinds = {category["id"]: name_key(category["name"]) for category in document["categories"]}
        # PureWindowsPath splits at both kinds of slash.
        images = {name_key(PureWindowsPath(image["file_name"]).stem): image for image in document["images"]}
        drawn: dict[Any, list[Shape]] = {image["id"]: [] for image in document["images"]}
        for annotation in document["annotations"]:
            kind = kinds[annotation["category_id"]]
            drawn[annotation["image_id"]] += [(kind, part) for part in outlines(annotation)]
        listed = {name: image for name in grids if (image := images.get(name_key(name)))}
        for name, image in listed.items():
            _check_size(path, image.get("width"), image.get("height"), grids[name])
        return {name: drawn[image["id"]] for name, image in listed.items()}


def _coco_outlines(annotation: dict[str, Any]) -> Iterable[shapely.Geometry]:
    if not (segmentation := annotation.get("segmentation")):
        raise ValueError("an annotation has no segmentation; boxes alone do not outline PV")
    return _runs(segmentation) if isinstance(segmentation, dict) else map(_polygon, segmentation)


def _coco_box(annotation: dict[str, Any]) -> Iterable[shapely.Geometry]:
    x, y, width, height = map(float, annotation["bbox"])
    return [shapely.box(x, y, x + width, y + height)]


def _polygon(coordinates: Any) -> shapely.Polygon:
    points = np.array(coordinates, float).reshape(-1, 2)
    return shapely.Polygon(points if len(points) > 2 else None)


def _labelme_outline(shape: dict[str, Any]) -> shapely.Geometry:
    kind, points = shape.get("shape_type") or "polygon", shape["points"]
    if kind == "rectangle":
        return shapely.MultiPoint(points).envelope
    if kind == "circle":
        return shapely.Point(points[0]).buffer(math.dist(*points))
    if kind != "polygon":
        raise ValueError(f"a {kind} is not an outline; draw polygons, rectangles or circles")
    return _polygon(points)


def _runs(encoded: dict[str, Any]) -> Iterator[shapely.Polygon]:
    """A run-length mask as strips one pixel wide. Runs go down the columns, background first."""
    height, counts = encoded["size"][0], encoded["counts"]
    ends = np.cumsum(_unpacked(counts) if isinstance(counts, str) else counts).tolist()
    if ends[-1] != height * encoded["size"][1]:
        raise ValueError("the runs of a mask do not add up to its size")
    for start, stop in zip(ends[::2], ends[1::2], strict=False):
        for column in range(start // height, -(-stop // height)):
            top = column * height
            yield shapely.box(column, max(start - top, 0), column + 1, min(stop - top, height))


def _unpacked(text: str) -> list[int]:
    """COCO's packed counts: signed, five bits a character, and from the fourth on relative to two before."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _check_size(path: Path, width: int | None, height: int | None, grid: Grid) -> None:
    if width and height and (int(width), int(height)) != (grid.width, grid.height):
        raise StudyError(
            f"{path} was drawn on {width} x {height} px, but {grid.path} is {grid.width} x {grid.height} px. "
            "Use the image that was labelled."
        )


@contextmanager
def _naming(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise StudyError(f"Cannot read {path} as {kind}: {cause}.") from error
