"""Drawn labels in any format: which format a file has, and which of its classes mean PV."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.labels import coco, labelme, via, voc, yolo
from pvlib_sam3.data.labels.shapes import Attributes, Page, Shape, class_key, naming, read_json
from pvlib_sam3.data.labels.vectors import VectorFile
from pvlib_sam3.data.listing import FORMATS, PARQUET_SUFFIXES, STEM, VECTOR_SUFFIXES, pair_up
from pvlib_sam3.data.manifest import ALL_CLASSES
from pvlib_sam3.errors import StudyError, class_error

JSON_FORMATS = {"COCO": coco, "LabelMe": labelme, "VIA": via}
CLASS_WORDS = {"class", "classes", "classname", "classid", "cls", "category", "type", "label", "kind"}
DESCRIBING_WORDS = {"panel", "module", "roof", "mount", "pv"}  # `roof_type` holds no classes
PV_TERM = re.compile(r"((pv|solar|[fp]h?otovolta\w*|rooftop)[ _-]?)+(panel|module|array|anlage|system)?s?")


class UnknownFormat(StudyError):
    """A file is whole, but holds no labels that are read."""


@dataclass
class Drawing:
    """What one annotator's files draw."""

    shapes: dict[str, list[Shape]] = field(default_factory=dict)  # of each image that a file speaks of
    files: dict[str, Path] = field(default_factory=dict)  # which file that is
    attributes: list[Attributes] = field(default_factory=list)  # of every shape, on these images or not

    def values(self) -> dict[str, set[str]]:
        """Each attribute's values, without blanks."""
        found: dict[str, set[str]] = {}
        for attributes in self.attributes:
            for name, value in attributes.items():
                found.setdefault(name, set()).add(value)
        return {name: values - {""} for name, values in found.items()}

    def class_column(self, named: Collection[str] = ()) -> str | None:
        """The attribute that holds the `named` classes, or else the one that looks most like classes."""
        values = self.values()
        likely = [name for name in values if _holds_classes(name, values[name], len(self.attributes))]
        likely.sort(key=lambda name: (len(values[name]) < 2, not any(map(PV_TERM.fullmatch, values[name]))))
        holding = [name for name in dict.fromkeys([*likely, *values]) if values[name] & set(named)]
        if len(holding) > 1 and holding[0] not in likely:
            raise StudyError(
                f"The attributes {' and '.join(holding)} both hold such a class. "
                "Name one with `class_column` in the manifest, or with --class-column."
            )
        return next(iter(holding or likely), None)

    def classes(
        self, source: str, named: Sequence[str], holes: Sequence[str] = (), column: str | None = None
    ) -> tuple[str, set[str], set[str]]:
        """The attribute that holds the classes, those that mean PV (none: all do), and those of holes."""
        values, cut = self.values(), set(map(class_key, holes))
        pv = set(map(class_key, named)) - {ALL_CLASSES}
        if column and self.attributes and column not in values:
            raise StudyError(f"{source} has no attribute {column}; it has {', '.join(values) or 'none'}.")
        column = column or self.class_column(pv | cut) or ""
        found = values.get(column, set())
        where = f"The labels at {source}" + (
            f", by their attribute {column}," if column not in ("", "class") else ""
        )
        if (self.attributes and not found & pv) if pv else (not named and len(found - cut) > 1):
            raise class_error(where, sorted(found - cut or set().union(*values.values())), pv)
        return column, pv, cut


def read_pages(path: Path) -> list[Page] | None:
    """The pages of an annotation tool's JSON or XML file, or None for a GIS file."""
    if path.suffix.lower() == ".xml":
        return [voc.read(path)]
    if path.suffix.lower() in VECTOR_SUFFIXES | PARQUET_SUFFIXES:
        return None
    if path.suffix.lower() == ".json" and isinstance(document := read_json(path), dict):
        for name, reader in JSON_FORMATS.items():
            if reader.recognises(document):
                with naming(path, name):
                    return reader.read(path, document)
        if "features" in document or "coordinates" in document or "geometry" in document:
            return None
    raise UnknownFormat(f"{path} is in no format that is read. Export the labels as {FORMATS}.")


def read_drawing(
    files: Mapping[Path, Sequence[str]],
    grids: Mapping[str, Grid],
    layer: str | None = None,
    column: str | None = None,
    pages_of: Callable[[Path], list[Page] | None] = read_pages,
) -> Drawing:
    """`files` gives each label file the names, among `grids`, of the images that it may speak of."""
    drawing, class_names = Drawing(), cache(yolo.class_names)
    listed: dict[tuple[str, ...], list[Page]] = {}
    for path, names in files.items():
        content = (
            [yolo.read(path, class_names(path.parent))] if path.suffix.lower() == ".txt" else pages_of(path)
        )
        if content is None:
            vectors = VectorFile(path, layer, column)
            drawing.attributes += vectors.attributes
            shapes = {name: vectors.shapes_on(grids[name]) for name in names}
            if vectors.attributes and not any(shapes.values()):
                raise StudyError(
                    f"None of the {len(vectors.attributes)} polygons in {path} lies on the imagery "
                    f"({grids[names[0]].path}). Check that both state the right CRS and cover the same place."
                )
            _add(drawing, path, shapes)
            continue
        drawing.attributes += [shape.attributes for page in content for shape in page.shapes]
        if all(page.image for page in content):
            listed.setdefault(tuple(names), []).extend(content)
        elif len(names) > 1:
            raise StudyError(f"{path} labels one image, not {len(names)}. Put {STEM} in `labels`.")
        else:
            _add(drawing, path, {names[0]: content[0].shapes_on(grids[names[0]])})
    for covered, pages in listed.items():
        entries = [(Path(page.image.replace("\\", "/")), page) for page in pages]
        by_image = pair_up(
            [grids[name].path for name in covered],
            [(image.stem, page.path / image.relative_to(image.anchor), page) for image, page in entries],
        )
        for name in covered:
            if page := by_image.get(grids[name].path):
                _add(drawing, page.path, {name: page.shapes_on(grids[name])})
    return drawing


def side_files(labels: Iterable[Path]) -> set[Path]:
    """The other files that decide what these label files mean."""
    folders = {path.parent for path in labels if path.suffix.lower() == ".txt"}
    return set(filter(None, map(yolo.names_file, folders)))


def _add(drawing: Drawing, path: Path, shapes: Mapping[str, list[Shape]]) -> None:
    for name, drawn in shapes.items():
        if (other := drawing.files.setdefault(name, path)) != path:
            raise StudyError(f"{other} and {path} both label {name}. Remove one, or narrow `labels`.")
        drawing.shapes[name] = drawn


def _holds_classes(name: str, values: set[str], shapes: int) -> bool:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if len(values) == shapes > 1:  # "roof 1", "roof 2" and so on name objects
        stems = {re.sub(r"\d+", "", value) for value in values}
        if shapes > 10 or (len(stems) == 1 and stems != {""}):
            return False
    if CLASS_WORDS & words and not DESCRIBING_WORDS & words:
        return bool(values)
    # Under any other name, it must call some objects just PV. Notes and names only mention it.
    plain_pv = {value for value in values if PV_TERM.fullmatch(value)}
    return bool(plain_pv) and (len(values) == 1 or plain_pv != values)
