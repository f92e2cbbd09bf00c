"""The DATA of a command: a manifest name, a folder of images/ and masks/, or an orthophoto with labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict, Unpack

from pvlib_sam3.config import parse
from pvlib_sam3.data.listing import STEM, list_pairs
from pvlib_sam3.data.locate import locate
from pvlib_sam3.data.manifest import Acquisition, load_manifest
from pvlib_sam3.data.objects import ObjectCounter
from pvlib_sam3.data.reader import Reader
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Machine
from pvlib_sam3.tile import Tile


class Reading(TypedDict, total=False):
    """How to read DATA that the manifest does not describe. The keys are those of an acquisition."""

    labels: Path | None
    gsd_m: float | None
    classes: list[str] | None
    class_column: str | None
    layer: str | None


def open_tiles(
    data: str, machine: Machine, *, tile_px: int = 256, **reading: Unpack[Reading]
) -> Iterator[Tile]:
    """Every tile that holds data, with or without PV, one at a time. Nothing is split or stored."""
    readers = _readers(data, machine, tile_px, reading)
    return (cut.tile for reader in readers for cut in reader.cuts())


def inspect_data(
    data: str, machine: Machine, *, tile_px: int = 256, **reading: Unpack[Reading]
) -> dict[str, float | list[float]]:
    """What was understood of DATA. `gsd_m` is a list if its acquisitions differ in it.

    An object that lies across tiles of an orthophoto counts once.
    """
    readers = _readers(data, machine, tile_px, reading)
    sizes_m = list(dict.fromkeys(reader.gsd_m for reader in readers))
    objects = ObjectCounter()
    tiles = pv_px = valid_px = 0
    pv_area_m2 = 0.0
    for reader in readers:
        for cut in reader.cuts():
            objects.add(cut.tile.mask, cut.grid.path, cut.column, cut.row)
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
    }


def _readers(data: str, machine: Machine, tile_px: int, reading: Reading) -> list[Reader]:
    path, labels = Path(data).expanduser(), reading.get("labels")
    given = {name: value for name, value in reading.items() if value not in (None, [])}
    known = load_manifest(machine.manifest).datasets if machine.manifest.is_file() else {}
    if data in known and not labels:
        if given:
            raise StudyError(
                f"{data} is read as the manifest says. Set {' and '.join(given)} there, or write ./{data}."
            )
        return [Reader(pairs, entry, tile_px) for entry, pairs in locate(data, machine).acquisitions]
    if not path.exists():
        raise StudyError(
            f"{data} is no file, folder or data set of the manifest ({', '.join(known) or 'none found'})."
        )
    if labels and not labels.exists():
        raise StudyError(f"The labels {labels} do not exist.")
    if path.is_file() and not labels:
        raise StudyError(f"{data} is one image. Name its labels with --labels.")

    pattern = f"masks/{STEM}.*"
    if labels:
        pattern = str(labels.resolve() / f"{STEM}.*" if labels.is_dir() else labels.resolve())
    settings = given | {"name": "data", "images": ["images/*"], "labels": [pattern]}
    if path.is_file():
        settings |= {"images": [path.name], "kind": "orthophotos"}
    acquisition = parse(Acquisition, settings, path)
    pairs = list_pairs((path.parent if path.is_file() else path).resolve(), acquisition)
    if not pairs:
        raise StudyError(f"{data} holds no images. A folder needs images/ and masks/, with matching names.")
    return [Reader(pairs, acquisition, tile_px)]
