"""COCO: polygons, run lengths and boxes, for many images in one file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pvlib_sam3.data.labels.shapes import BOX, Page, Shape, class_key, polygon, rectangle, stated_size

MAX_RUNS_SIDE_PX = 65_535


def recognises(document: dict[str, Any]) -> bool:
    return "annotations" in document and "images" in document


def read(path: Path, document: dict[str, Any]) -> list[Page]:
    """An image that is listed twice has the annotations of both entries."""
    kinds = _by_id(document["categories"], "name", "categories")
    names = _by_id(document["images"], "file_name", "images")
    drawn: dict[str, list[Shape]] = {name: [] for name in names.values()}
    sizes: dict[str, tuple[int, int]] = {}

    def agree(name: str, size: tuple[int, int] | None) -> None:
        if size and sizes.setdefault(name, size) != size:
            raise ValueError("{} is both {} x {} and {} x {} px".format(name, *sizes[name], *size))

    for image in document["images"]:
        agree(image["file_name"], stated_size(image.get("width"), image.get("height")))
    for annotation in document["annotations"]:
        name, attributes = (
            _named(names, annotation, "image_id"),
            {"class": class_key(_named(kinds, annotation, "category_id"))},
        )
        segmentation = annotation.get("segmentation")
        if isinstance(segmentation, dict) and segmentation:
            agree(name, stated_size(*segmentation["size"][::-1]))
            shape = Shape(attributes, shapely.GeometryCollection(list(_runs(segmentation))))
        elif segmentation and any(segmentation):
            rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
            shape = Shape(attributes, shapely.GeometryCollection([polygon(ring) for ring in rings]))
        elif annotation.get("bbox"):
            shape = Shape(attributes, rectangle(*annotation["bbox"]), BOX)
        else:
            raise ValueError(f"an annotation of {name} has no segmentation and no bbox")
        drawn[name].append(shape)
    # No object is one pixel in the corner, so such a file is scaled from 0 to 1.
    edges = shapely.bounds(
        np.array([shape.geometry for shapes in drawn.values() for shape in shapes], object)
    )
    in_shares = not (edges > 1.5).any()
    return [Page(path, shapes, name, sizes.get(name), in_shares) for name, shapes in drawn.items()]


def _by_id(entries: list[dict[str, Any]], field: str, what: str) -> dict[str, str]:
    """Ids are compared as text, since some tools quote them in one place only."""
    found: dict[str, str] = {}
    for entry in entries:
        if (other := found.setdefault(class_key(entry["id"]), entry[field])) != entry[field]:
            raise ValueError(f"the {what} {other} and {entry[field]} share the id {entry['id']}")
    return found


def _named(names: dict[str, str], annotation: dict[str, Any], field: str) -> str:
    if (key := class_key(annotation[field])) not in names:
        raise ValueError(f"an annotation has the {field} {key}, which is not listed")
    return names[key]


def _runs(encoded: dict[str, Any]) -> Iterator[shapely.Polygon]:
    """A run-length mask as strips one pixel wide. Runs go down the columns, background first."""
    (height, width), counts = encoded["size"], encoded["counts"]
    if not 0 < min(height, width) <= max(height, width) <= MAX_RUNS_SIDE_PX:
        raise ValueError(f"a mask is {width} x {height} px, and the limit is {MAX_RUNS_SIDE_PX:,} a side")
    counts = _unpacked(counts) if isinstance(counts, str) else counts
    if min(counts) < 0 or sum(counts) != height * width:
        raise ValueError("the runs of a mask do not add up to its size")
    ends = np.cumsum(counts).tolist()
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
        if (shift := shift + 5) > 64:
            raise ValueError("a run is longer than any image")
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
