"""The manifest entry that reads a folder as an annotation tool exported it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any

from pvlib_sam3.data.labels.drawn import read_pages
from pvlib_sam3.data.listing import FORMATS, LABEL_SUFFIXES, RASTER_SUFFIXES, STEM, find, name_key
from pvlib_sam3.errors import StudyError

MASK_FOLDER = re.compile(
    r"(?i)(.*[ _-])?(masks?|labels?|annotations?|ann|gt|ground.?truth|segmentation\w*)(_dir)?"
)
MASK_ENDING = re.compile(r"(?i)[ ._-](masks?|labels?|gt|seg)$")


def detect(folder: Path, labels: Path | None = None) -> dict[str, Any]:
    """`images`, `labels` and what else the layout implies. `labels` is a file or folder to look in alone."""
    plain_images = find(folder, "images/*", RASTER_SUFFIXES)
    plain_masks = {name_key(path.stem) for path in find(folder, "masks/*", LABEL_SUFFIXES)}
    if not labels and any(name_key(image.stem) in plain_masks for image in plain_images):
        return {"images": ["images/*"], "labels": [f"masks/{STEM}.*"]}
    if labels and labels.is_file() and plain_images:
        return {"images": ["images/*"], "labels": [str(labels)]}
    files = find(folder, "**/*", LABEL_SUFFIXES)
    candidates = (
        files if not labels else [labels] if labels.is_file() else find(labels, "**/*", LABEL_SUFFIXES)
    )
    rasters = [path for path in files if path.suffix.lower() in RASTER_SUFFIXES]
    masks = _masks(folder, rasters) | set(candidates if labels and not folder.is_relative_to(labels) else ())
    if not (images := [path for path in rasters if path not in masks]):
        raise StudyError(f"{folder} holds no images ({', '.join(sorted(RASTER_SUFFIXES))}).")
    candidates = sorted(set(candidates) - set(images))
    shared = labels is not None and labels.is_file()
    entry, labelled = (not shared and _per_image(folder, images, candidates)) or _shared(
        folder, images, candidates, shared
    )
    # A split that comes with no labels at all is not ground without PV.
    homes = sorted({image.parent for image in labelled or images})
    return {"images": [(home.relative_to(folder) / "*").as_posix() for home in homes]} | entry


def _masks(folder: Path, rasters: Sequence[Path]) -> set[Path]:
    photographs = {path.with_suffix("") for path in rasters if path.suffix.lower() in (".jpg", ".jpeg")}
    return {
        path
        for path in rasters
        if MASK_ENDING.search(path.stem)
        or any(map(MASK_FOLDER.fullmatch, path.relative_to(folder).parent.parts))
        or (path.suffix.lower() == ".png" and path.with_suffix("") in photographs)
    }


def _per_image(
    folder: Path, images: list[Path], files: list[Path]
) -> tuple[dict[str, Any], list[Path]] | None:
    """The entry for label files that are named after their images, and the images that have one."""
    stems = {name_key(image.stem) for image in images}
    kinds: dict[str, dict[Path, str]] = {}
    for path in files:
        stem = path.stem if name_key(path.stem) in stems else MASK_ENDING.sub("", path.stem)
        if name_key(stem) in stems:
            name = STEM + path.name[len(stem) :].lower()
            kinds.setdefault(name, {})[path] = name_key(stem)
    if not kinds:
        return None
    if len(kinds) > 1:
        one, other, *_ = (next(iter(paths)) for paths in kinds.values())
        raise StudyError(
            f"{folder} has labels of two kinds, as in {one} and {other}. Keep one, or name it in a manifest."
        )
    [(name, paths)] = kinds.items()
    entry: dict[str, Any] = {
        "labels": [f"{_pattern(folder, [path.parent for path in paths])}/{name}".removeprefix("./")]
    }
    if name.endswith(".txt"):  # YOLO writes no file for an image without objects
        entry["missing_labels"] = "no_pv"
    labelled = set(paths.values())
    return entry, [image for image in images if name_key(image.stem) in labelled]


def _shared(
    folder: Path, images: list[Path], files: list[Path], given: bool
) -> tuple[dict[str, Any], list[Path]]:
    """The entry for files that label many images, and the images that they list."""
    listing, vectors, listed = [], [], set()
    for path in files:
        if path.suffix.lower() in RASTER_SUFFIXES | {".txt"}:
            continue
        # Beside an export's labels lie other JSON files. What is read is checked again, with its errors.
        with suppress(StudyError):
            if (pages := read_pages(path)) is None:
                vectors.append(path)
                continue
            listed |= {name_key(PureWindowsPath(page.image).stem) for page in pages}
            listing.append(path)
    json_files = [path for path in files if path.suffix.lower() == ".json"]
    if not (chosen := files if given else listing or vectors or json_files):
        raise StudyError(
            f"{folder} holds no labels for its images. Add them as {FORMATS}, or name them with --labels."
        )
    labelled = [image for image in images if name_key(image.stem) in listed]
    return {"labels": [_pattern(folder, chosen)]}, labelled if set(json_files) <= set(listing) else []


def _pattern(folder: Path, paths: Sequence[Path]) -> str:
    """One pattern for `paths`, relative to `folder` if they lie in it."""
    parts = {(path.relative_to(folder) if path.is_relative_to(folder) else path).parts for path in paths}
    if len({len(each) for each in parts}) > 1:
        last = {each[-1] for each in parts} if paths[0].is_file() else set()
        return Path(*_common_start(parts), "**", *[_wildcard(last)] * bool(last)).as_posix()
    return Path(*(_wildcard(set(names)) for names in zip(*parts, strict=True))).as_posix()


def _wildcard(names: set[str]) -> str:
    if len(names) == 1:
        return min(names)
    start = "".join(_common_start(names))
    return f"{start}*{''.join(_common_start(name[len(start) :][::-1] for name in names))[::-1]}"


def _common_start(sequences: Iterable[Sequence[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))]
