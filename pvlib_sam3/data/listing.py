"""Finding an acquisition's image files and pairing each with its label files."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pvlib_sam3.data.manifest import Acquisition
from pvlib_sam3.errors import StudyError

RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg", ".bmp"}
VECTOR_SUFFIXES = {".gpkg", ".shp", ".zip", ".geojson"}
LABEL_SUFFIXES = RASTER_SUFFIXES | VECTOR_SUFFIXES | {".json", ".txt"}
STEM = "{stem}"


@dataclass(frozen=True)
class Pair:
    name: str
    image: Path
    labels: tuple[Path | None, ...]  # one per annotator; None where the manifest says that means no PV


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
    label_files = {path for files in annotators for path in files.values()}
    found = {path for pattern in acquisition.images for path in find(folder, pattern, RASTER_SUFFIXES)}
    images = _by_name((path.stem, path) for path in found - label_files)
    pairs = []
    for key, image in sorted(images.items()):
        if acquisition.include and not acquisition.include.match(image.stem):
            continue
        labels = tuple(files.get(key) or files.get("") for files in annotators)
        for pattern, files, label in zip(acquisition.labels, annotators, labels, strict=True):
            # A pattern that matches nothing at all is a mistake, whatever a missing file means.
            if label is None and (acquisition.missing_labels == "error" or not files):
                raise StudyError(
                    f"{image} has no labels at {pattern.replace(STEM, image.stem)}. Add them, or set "
                    "`missing_labels: no_pv` in the manifest if only images without PV lack them."
                )
        pairs.append(Pair(unicodedata.normalize("NFC", image.stem), image, labels))
    return pairs


def name_key(name: str) -> str:
    """A file name as it is compared: systems differ in letter case and in how they store accents."""
    return unicodedata.normalize("NFC", name).casefold()


def fingerprint(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Path, size and time of the files and of their side files, such as world files and `.prj`."""
    stems: dict[Path, set[str]] = {}
    for path in files:
        for member in _members(path):
            stems.setdefault(member.parent, set()).add(member.name.partition(".")[0])
    prints = []
    for folder, wanted in stems.items():
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.partition(".")[0] in wanted and entry.is_file():
                    prints.append((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
    return sorted(prints)


def _members(path: Path) -> list[Path]:
    if path.suffix.lower() != ".vrt":
        return [path]
    from pvlib_sam3.data.rasters import open_raster

    with open_raster(path) as mosaic:
        sources = [Path(name) for name in mosaic.files[1:]]
    return [path, *(member for source in sources if source.is_file() for member in _members(source))]


def _label_files(folder: Path, pattern: str) -> dict[str, Path]:
    """One annotator's files by image name. A file for all images has the empty name."""
    found = find(folder, pattern.replace(STEM, "*"), LABEL_SUFFIXES)
    if STEM not in pattern:
        return _by_name(("", path) for path in found)
    template = re.escape(Path(pattern).name).replace(re.escape(STEM), "(.+)").replace(r"\*", ".*")
    if "(.+)" not in template:
        raise StudyError(f"In the labels pattern {pattern}, {STEM} must be part of the file name.")
    matches = ((re.fullmatch(template, path.name, re.IGNORECASE), path) for path in found)
    return _by_name((match[1], path) for match, path in matches if match)


def _by_name(files: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for name, path in files:
        if (other := named.setdefault(name_key(name), path)) != path:
            raise StudyError(
                f"{other} and {path} stand for the same image. Rename one, or narrow the manifest's pattern."
            )
    return named
