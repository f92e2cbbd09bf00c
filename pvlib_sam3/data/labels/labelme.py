"""LabelMe: one JSON file an image."""

import math
from pathlib import Path
from typing import Any

import shapely

from pvlib_sam3.data.labels.shapes import BOX, Page, Shape, class_key, points, polygon, stated_size


def recognises(document: dict[str, Any]) -> bool:
    return "shapes" in document


def read(path: Path, document: dict[str, Any]) -> list[Page]:
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    return [Page(path, [_shape(shape) for shape in document["shapes"]], size=size)]


def _shape(shape: dict[str, Any]) -> Shape:
    attributes, corners = {"class": class_key(shape["label"])}, points(shape["points"])
    match form := shape.get("shape_type") or "polygon":
        case "polygon":
            return Shape(attributes, polygon(corners))
        case "circle":
            return Shape(attributes, shapely.Point(corners[0]).buffer(math.dist(*corners)))
        case "rectangle":
            return Shape(attributes, shapely.MultiPoint(corners).envelope, BOX)
        case "rotation" | "oriented_rectangle":
            return Shape(attributes, polygon(corners), BOX)
    return Shape(attributes, shapely.MultiPoint(corners), form)
