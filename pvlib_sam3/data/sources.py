"""The DATA of a command: a manifest name, an exported folder, or an orthophoto with labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pvlib_sam3.config import parse
from pvlib_sam3.data.layout import detect
from pvlib_sam3.data.listing import STEM, list_pairs
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.manifest import Acquisition, Dataset, load_manifest
from pvlib_sam3.data.objects import ObjectCounter
from pvlib_sam3.data.reader import Cut, Reader, open_readers
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Machine
from pvlib_sam3.tile import Tile

_ENTRY = {"folder", "acquisitions", "blocks", "generate"}


class Reading(TypedDict, total=False):
    """How to read DATA that the manifest does not describe. The keys are those of an acquisition."""

    labels: str | Path | None
    gsd_m: float | None
    classes: list[str] | None
    class_column: str | None
    layer: str | None
    crs: str | None
    bands: tuple[int, int, int] | None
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
            _count_objects(objects, reader, cut)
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
    acquisition = parse(Acquisition, given | {"name": "data"} | layout, path)
    if not (pairs := list_pairs(folder, acquisition)):
        raise StudyError(f"{data} holds no images besides its labels.")
    return Located(Dataset(folder=folder, acquisitions=[acquisition]), folder, [(acquisition, pairs)])


def _count_objects(objects: ObjectCounter, reader: Reader, cut: Cut) -> None:
    if not reader.on_one_ground:
        objects.add(cut.tile, cut.grid.path, lambda x, y: (x + cut.column, y + cut.row))
        return
    first = reader.grids[0]
    objects.add(
        cut.tile, reader.acquisition.name, lambda x, y: ~first.transform @ cut.grid.place(x, y, first.crs)
    )
