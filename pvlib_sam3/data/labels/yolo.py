"""YOLO: one text file an image, with the class names in a file of the export."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pvlib_sam3.config import read_yaml
from pvlib_sam3.data.labels.shapes import (
    BOX,
    Page,
    Shape,
    class_key,
    naming,
    polygon,
    read_limited,
    rectangle,
)

NAME_LISTS = ("classes.txt", "obj.names", "darknet.labels")
LEVELS = 3  # the names lie at most this far up: labels/train/a.txt, beside labels/


def read(path: Path, names: Mapping[str, str]) -> Page:
    shapes = []
    with naming(path, "YOLO"):
        for word, *words in filter(None, map(str.split, _lines(path))):
            code, numbers = str(int(float(word))), np.array(words, float)
            if not (np.abs(numbers) < 2).all():
                raise ValueError("coordinates must be scaled from 0 to 1")
            if names and code not in names:
                raise ValueError(f"the export names no class {code}")
            attributes = {"class": names.get(code, code), "number": code}
            if len(numbers) in (4, 5):  # the fifth is a score
                shapes.append(
                    Shape(attributes, rectangle(*numbers[:2] - numbers[2:4] / 2, *numbers[2:4]), BOX)
                )
            elif len(numbers) < 6 or len(numbers) % 2:
                raise ValueError("each line needs a class, and a box or at least three whole points")
            else:
                shapes.append(Shape(attributes, polygon(numbers)))
    return Page(path, shapes, in_shares=True)


def names_file(folder: Path) -> Path | None:
    """The file that names the classes of the labels in `folder`."""
    for above in [folder, *folder.parents][:LEVELS]:
        for path in sorted(above.glob("[!.]*.y*ml")):
            if b"\nnames:" in b"\n" + path.read_bytes().removeprefix(b"\xef\xbb\xbf"):
                return path
        for name in NAME_LISTS:
            if (above / name).is_file():
                return above / name
    return None


def class_names(folder: Path) -> dict[str, str]:
    """Each class number's name, or nothing if the export has none."""
    if not (path := names_file(folder)):
        return {}
    with naming(path, "class names"):
        names = list(filter(str.strip, _lines(path))) if path.name in NAME_LISTS else read_yaml(path)["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {str(number): class_key(name) for number, name in numbered}


def _lines(path: Path) -> list[str]:
    return read_limited(path).decode("utf-8-sig").splitlines()
