"""The VGG Image Annotator, versions 1 and 2: a saved project or its exported JSON."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pvlib_sam3.data.labels.shapes import BOX, Page, Shape, class_key, points, polygon, rectangle


def recognises(document: dict[str, Any]) -> bool:
    first = next(iter(document.values()), None)
    return "_via_img_metadata" in document or (isinstance(first, dict) and "regions" in first)


def read(path: Path, document: dict[str, Any]) -> list[Page]:
    pages = []
    for image in document.get("_via_img_metadata", document).values():
        regions = image["regions"].values() if isinstance(image["regions"], dict) else image["regions"]
        pages.append(Page(path, [_shape(region) for region in regions], image["filename"]))
    return pages


def _shape(region: dict[str, Any]) -> Shape:
    attributes = {
        # A group of check boxes is a dictionary of those that are ticked.
        name: class_key("+".join(sorted(filter(value.get, value))) if isinstance(value, dict) else value)
        for name, value in region.get("region_attributes", {}).items()
    }
    drawn = region["shape_attributes"]
    match form := drawn["name"]:
        case "polygon" | "polyline":
            corners = np.column_stack([drawn["all_points_x"], drawn["all_points_y"]])
            if form == "polygon" or (corners[0] == corners[-1]).all():
                return Shape(attributes, polygon(corners))
        case "rect":
            return Shape(attributes, rectangle(*(drawn[key] for key in ("x", "y", "width", "height"))), BOX)
        case "circle" | "ellipse":
            centre, radii = points(
                [drawn["cx"], drawn["cy"], *(drawn.get(r, drawn.get("r")) for r in ("rx", "ry"))]
            )
            disc = shapely.affinity.scale(shapely.Point(centre).buffer(1), *radii)
            return Shape(attributes, shapely.affinity.rotate(disc, drawn.get("theta", 0), use_radians=True))
        case "point":
            return Shape(attributes, shapely.Point(points([drawn["cx"], drawn["cy"]])[0]), form)
    return Shape(attributes, shapely.Point(), form)
