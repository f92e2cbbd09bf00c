"""The DATA of a command: a manifest name, an exported folder, or an orthophoto with labels."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import Any, TypedDict, Unpack

from pvlib_sam3.config import parse
from pvlib_sam3.data.labels.drawn import UnknownFormat, read_pages
from pvlib_sam3.data.listing import FORMATS, LABEL_SUFFIXES, RASTER_SUFFIXES, STEM, find, list_pairs, name_key
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.manifest import Acquisition, Dataset, load_manifest
from pvlib_sam3.data.objects import ObjectCounter
from pvlib_sam3.data.reader import open_readers
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Machine
from pvlib_sam3.tile import Tile

_ENTRY = {"folder", "acquisitions", "blocks", "generate"}

MASK_FOLDER = re.compile(
    r"(?i)(.*[ _-])?(masks?|labels?|annotations?|ann|gt|ground.?truth|segmentation\w*)(_dir)?"
)
MASK_AFFIX = re.compile(r"(?i)[ ._-](masks?|labels?|gt|seg)$|^(mask|label|gt)[ _-]")


class Reading(TypedDict, total=False):
    """How to read DATA that the manifest does not describe. The keys are those of an acquisition."""

    labels: str | Path | None
    gsd_m: float | None
    classes: list[str] | None
    class_column: str | None
    layer: str | None
    crs: str | None
    bands: tuple[int, int, int] | None
    missing_labels: str | None
    boxes_are_outlines: bool


def open_tiles(
    data: str, machine: Machine, *, tile_px: int = 256, **reading: Unpack[Reading]
) -> Iterator[Tile]:
    """Every tile that holds data, with or without PV, one at a time. Nothing is split or stored."""
    readers = open_readers(find_data(data, machine, reading).acquisitions, tile_px)
    return (cut.tile for reader in readers for cut in reader.cuts())


def inspect_data(
    data: str, machine: Machine, *, tile_px: int = 256, **reading: Unpack[Reading]
) -> dict[str, Any]:
    """What was understood of DATA. `gsd_m` is a list if its acquisitions differ in it.

    Ground and objects count once, however tiles and images divide or repeat them.
    """
    located = find_data(data, machine, reading)
    readers = open_readers(located.acquisitions, tile_px)
    sizes_m = list(dict.fromkeys(reader.gsd_m for reader in readers))
    objects = ObjectCounter()
    tiles = pv_px = valid_px = 0
    pv_area_m2 = 0.0
    for reader in readers:
        for cut in reader.cuts():
            objects.add(cut.tile, *reader.ground_of(cut))
            tiles += 1
            pv_px += (tile_pv_px := int(cut.tile.mask.sum()))
            valid_px += int(cut.tile.valid.sum())
            pv_area_m2 += tile_pv_px * reader.gsd_m**2
    if not tiles:
        raise StudyError(f"{data} holds only nodata. Check the nodata value and alpha band of its files.")
    return {
        "tiles": tiles,
        "objects": objects.count(),
        "pv_area_m2": round(pv_area_m2, 3),
        "gsd_m": sizes_m if len(sizes_m) > 1 else sizes_m[0],
        "foreground_fraction": pv_px / valid_px,
        "manifest": located.dataset.model_dump(mode="json", include=_ENTRY, exclude_defaults=True),
    }


def find_data(data: str, machine: Machine, reading: Reading) -> Located:
    path, named = Path(data).expanduser(), reading.get("labels")
    labels = Path(named).expanduser() if named else None
    given = {name: value for name, value in reading.items() if value not in (None, []) and value is not False}
    known = load_manifest(machine.manifest).datasets if machine.manifest.is_file() else {}
    if data in known and not labels:
        if given:
            raise StudyError(
                f"{data} is read as the manifest says. Set {' and '.join(given)} there, or write ./{data}."
            )
        return locate(data, machine)
    if not path.exists():
        raise StudyError(
            f"{data} is no file, folder or data set of the manifest ({', '.join(known) or 'none found'})."
        )
    if labels and not labels.exists():
        raise StudyError(f"The labels {labels} do not exist.")
    labels, folder = labels and labels.resolve(), (path if path.is_dir() else path.parent).resolve()
    if path.is_dir():
        layout = detect(folder, labels)
    elif labels:
        pattern = str(labels / f"{STEM}.*" if labels.is_dir() else labels)
        layout = {"images": [path.name], "labels": [pattern], "kind": "orthophotos"}
    else:
        raise StudyError(f"{data} is one image. Name its labels with --labels.")
    acquisition = parse(
        Acquisition, layout | {key: given[key] for key in given if key != "labels"} | {"name": "data"}, path
    )
    if not (pairs := list_pairs(folder, acquisition)):
        raise StudyError(f"{data} holds no images besides its labels.")
    return Located(Dataset(folder=folder, acquisitions=[acquisition]), folder, [(acquisition, pairs)])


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
        if MASK_AFFIX.search(path.stem)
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
        stem = path.stem if name_key(path.stem) in stems else MASK_AFFIX.sub("", path.stem)
        if name_key(stem) in stems:
            is_mask = path.suffix.lower() in RASTER_SUFFIXES and stem != path.stem
            name = (
                path.stem.replace(stem, STEM, 1)
                if path.stem.startswith(stem)
                else path.stem[: -len(stem)] + STEM
            )
            name = name.lower() + (".*" if is_mask else path.suffix.lower())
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
        with suppress(UnknownFormat):  # other JSON files lie beside an export's labels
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
    return {"labels": [_pattern(folder, chosen)]}, labelled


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
