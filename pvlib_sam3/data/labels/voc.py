"""Pascal VOC: one XML file of boxes an image."""

from pathlib import Path
from xml.etree import ElementTree

from pvlib_sam3.data.labels.shapes import (
    BOX,
    Page,
    Shape,
    class_key,
    naming,
    read_limited,
    rectangle,
    stated_size,
)


def read(path: Path) -> Page:
    with naming(path, "Pascal VOC"):
        try:
            root = ElementTree.fromstring(read_limited(path))
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
        if root.tag != "annotation":
            raise ValueError("its root is not <annotation>")
        shapes = []
        for each in root.findall("object"):
            x0, y0, x1, y1 = (
                float(each.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
            )
            shapes.append(
                Shape(
                    {"class": class_key(each.findtext("name", ""))}, rectangle(x0, y0, x1 - x0, y1 - y0), BOX
                )
            )
        size = stated_size(*(float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")))
    return Page(path, shapes, size=size)
