"""Finding an acquisition's image files and pairing each with its label files."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pvlib_sam3.data.manifest import Acquisition
from pvlib_sam3.errors import StudyError

RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg", ".bmp"}
PARQUET_SUFFIXES = {".parquet", ".geoparquet"}
VECTOR_SUFFIXES = {".gpkg", ".shp", ".zip", ".geojson"}
LABEL_SUFFIXES = RASTER_SUFFIXES | VECTOR_SUFFIXES | {".json", ".txt"}
STEM = "{stem}"
FORMATS = "COCO, LabelMe, VIA, YOLO, GeoPackage, shapefile, GeoJSON or mask images"
NO_PV = "set `missing_labels: no_pv` in the manifest or --missing-labels no_pv"
MAX_VRT_DEPTH = 30

LabelT = TypeVar("LabelT")


@dataclass(frozen=True)
class Pair:
    name: str
    image: Path
    # Each annotator's files that may label it: one, or an export's file for each split. None means no PV.
    labels: tuple[tuple[Path, ...], ...]


def find(folder: Path, pattern: str, suffixes: set[str]) -> list[Path]:
    """Files that match a `*` and `**` pattern in any letter case. Hidden files never match."""
    if (folder / pattern).is_file():
        return [folder / pattern]
    any_case = "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() or c == "[" else c for c in pattern)
    found = glob.glob(any_case, root_dir=folder, recursive=True)  # noqa: PTH207  (Path.glob finds hidden files)
    return [path for name in sorted(found) if (path := folder / name).suffix.lower() in suffixes]


def list_pairs(folder: Path, acquisition: Acquisition) -> list[Pair]:
    """The acquisition's images in order of name, or an empty list if it has none here."""
    annotators = [_label_files(folder, pattern) for pattern in acquisition.labels]
    found = {path for pattern in acquisition.images for path in find(folder, pattern, RASTER_SUFFIXES)}
    images = sorted(found - {path for files in annotators for _, path in files})
    images = [image for image in images if not acquisition.include or acquisition.include.match(image.stem)]
    names, labels = _image_names(images), []
    for pattern, files in zip(acquisition.labels, annotators, strict=True):
        matched: dict[Path, tuple[Path, ...]]
        if STEM in pattern:
            matched = pair_up(images, [(stem, path, (path,)) for stem, path in files])
        else:
            matched = dict.fromkeys(images, tuple(path for _, path in files))
        for image in images:
            # A pattern that matches nothing at all is a mistake, whatever a missing file means.
            if not matched.get(image) and (acquisition.missing_labels == "error" or not files):
                raise StudyError(
                    f"{image} has no labels at {pattern.replace(STEM, image.stem)}. Add them as {FORMATS}, "
                    f"or {NO_PV} if only images without PV lack them."
                )
        labels.append(matched)
    pairs = [Pair(names[image], image, tuple(each.get(image, ()) for each in labels)) for image in images]
    return sorted(pairs, key=lambda pair: name_key(pair.name))


def pair_up(images: Iterable[Path], labels: Iterable[tuple[str, Path, LabelT]]) -> dict[Path, LabelT]:
    """Give images their labels, each of which comes with the image's stem and its own place.

    Where a stem repeats, as in train/1.png and val/1.png, a label goes to the image with the likest path.
    """
    by_stem: dict[str, list[Path]] = {}
    for image in images:
        by_stem.setdefault(name_key(image.stem), []).append(image)
    offers: dict[Path, list[tuple[Path, LabelT]]] = {}
    for stem, place, label in labels:
        if namesakes := by_stem.get(name_key(stem)):
            offers.setdefault(namesakes[_most_alike(place, namesakes)], []).append((place, label))
    return {image: own[_most_alike(image, [place for place, _ in own])][1] for image, own in offers.items()}


def name_key(name: str) -> str:
    """A file name as it is compared: systems differ in letter case and in how they store accents."""
    return unicodedata.normalize("NFC", name).casefold()


def fingerprint(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Path, size and times of the files and of their side files, such as world files and `.prj`."""
    stems: dict[Path, set[str]] = {}
    for path in files:
        for member in _members(path):
            stems.setdefault(member.parent, set()).add(member.name.partition(".")[0])
    prints = []
    for folder, wanted in stems.items():
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.partition(".")[0] in wanted and entry.is_file():
                    stat = entry.stat()
                    prints.append((entry.path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return sorted(prints)


def _members(path: Path, within: tuple[Path, ...] = ()) -> list[Path]:
    if path.suffix.lower() != ".vrt":
        return [path]
    from pvlib_sam3.data.rasters import open_raster

    if path.resolve() in within or len(within) > MAX_VRT_DEPTH:
        raise StudyError(
            f"{within[0]} refers to itself, or is nested over {MAX_VRT_DEPTH} deep. Build it again."
        )
    within = (*within, path.resolve())
    with open_raster(path) as mosaic:
        sources = [Path(name) for name in mosaic.files[1:]]
    return [path, *(member for source in sources if source.is_file() for member in _members(source, within))]


def _label_files(folder: Path, pattern: str) -> list[tuple[str, Path]]:
    """One annotator's files, each with the stem of its image. A file for all images has none."""
    found = find(folder, pattern.replace(STEM, "*"), LABEL_SUFFIXES)
    if STEM not in pattern:
        if len(found) > 1 and any(path.suffix.lower() != ".json" for path in found):
            raise _same_image(*found[:2])
        return [("", path) for path in found]
    template = re.escape(Path(pattern).name).replace(re.escape(STEM), "(.+)").replace(r"\*", ".*")
    if "(.+)" not in template:
        raise StudyError(f"In the labels pattern {pattern}, {STEM} must be part of the file name.")
    matches = ((re.fullmatch(template, path.name, re.IGNORECASE), path) for path in found)
    return [(match[1], path) for match, path in matches if match]


def _image_names(images: Sequence[Path]) -> dict[Path, str]:
    """Each image's stem, with its folders in front where another image has that stem too."""
    stems = Counter(name_key(image.stem) for image in images)
    root = Path(os.path.commonpath([image.parent for image in images])) if images else Path()
    names, taken = {}, dict[str, Path]()
    for image in images:
        folders = image.parent.relative_to(root).parts if stems[name_key(image.stem)] > 1 else ()
        names[image] = unicodedata.normalize("NFC", "_".join([*folders, image.stem]))
        if (other := taken.setdefault(name_key(names[image]), image)) != image:
            raise _same_image(other, image)
    return names


def _most_alike(path: Path, others: Sequence[Path]) -> int:
    """The index of the one among `others` whose path shares the most words with `path`."""
    if len(others) == 1:
        return 0
    own, *words = (
        Counter(re.findall(r"[^\W_]+", name_key(str(each.with_suffix(""))))) for each in (path, *others)
    )
    shared = [(own & each).total() for each in words]
    first, *tied = (index for index, count in enumerate(shared) if count == max(shared))
    if tied:
        raise _same_image(others[first], others[tied[0]])
    return first


def _same_image(one: Path, other: Path) -> StudyError:
    return StudyError(
        f"{one} and {other} stand for the same image. Rename one, or narrow the manifest's pattern."
    )
