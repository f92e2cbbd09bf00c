"""Where a data set's files are on this machine."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pvlib_sam3.data.listing import Pair, list_pairs
from pvlib_sam3.data.manifest import Acquisition, Dataset, Entry, Manifest, load_manifest
from pvlib_sam3.errors import DataAbsent
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Imagery, Machine

ABSENT = "is not on this machine."


@dataclass(frozen=True)
class Located:
    dataset: Dataset
    folder: Path
    acquisitions: list[tuple[Acquisition, list[Pair]]]

    @cached_property
    def files(self) -> set[Path]:
        """Every image and label file."""
        pairs = [pair for _, own in self.acquisitions for pair in own]
        return {pair.image for pair in pairs} | {
            path for pair in pairs for files in pair.labels for path in files
        }


class Scene(NamedTuple):
    """Imagery to map."""

    path: Path  # a file or a folder
    label: str  # with its credit
    gsd_m: float | None


def locate(name: str, machine: Machine) -> Located:
    """List a data set's files, generating or downloading them first where the settings say so."""
    manifest = _manifest(machine)
    dataset = manifest.dataset(name)
    owner_name = dataset.files_of or name
    owner = manifest.dataset(owner_name)
    acquisitions = dataset.acquisitions
    if dataset.generate:
        from pvlib_sam3.data.demo import generate

        folder, acquisitions = generate(name, dataset.generate, machine.work_dir)
    elif given := machine.folders.get(name) or _own_folder(owner_name, owner, machine):
        folder = given
    else:
        archives = key_of([download.model_dump() for download in owner.downloads])
        folder = machine.work_dir / "downloads" / f"{owner_name}-{archives}"
        if machine.download and owner.downloads:
            from pvlib_sam3.data.download import fetch

            build_once(folder, lambda partial: fetch(owner.downloads, partial, folder.parent / "archives"))

    listed = [(acquisition, list_pairs(folder, acquisition)) for acquisition in acquisitions]
    for acquisition, pairs in listed:
        if not pairs:
            cause = ABSENT
            if folder.is_dir():
                patterns = " or ".join(map(_public, acquisition.images))
                cause = f"has no images of {acquisition.name} in its folder (looked for {patterns})."
            download = ", or set download=true to fetch it" if owner.downloads else ""
            raise DataAbsent(f"{dataset.display_name(name)} {cause} {_remedy(owner_name, owner)}{download}.")
    return Located(dataset, folder.resolve(), listed)


def locate_imagery(imagery: Imagery, machine: Machine) -> Scene:
    """A whole data set gives its first image."""
    name = imagery.source
    entry = _manifest(machine).entry(name)
    label = entry.display_name(name) + (f" ({entry.credit})" if entry.credit else "")
    if isinstance(entry, Dataset):
        located = locate(name, machine)
        if imagery.path == ".":
            _, pairs = located.acquisitions[0]
            return Scene(pairs[0].image.resolve(), label, imagery.gsd_m)
        folder: Path | None = located.folder
    else:
        folder = _own_folder(name, entry, machine)
    if folder and (folder / imagery.path).exists():
        return Scene((folder / imagery.path).resolve(), label, imagery.gsd_m)
    cause = "lacks the `path` that the study names." if folder and folder.is_dir() else ABSENT
    raise DataAbsent(f"{entry.display_name(name)} {cause} {_remedy(name, entry)}.")


def _manifest(machine: Machine) -> Manifest:
    manifest = load_manifest(machine.manifest)
    for name in machine.folders:
        manifest.entry(name)  # a mistyped name would pass for absent data
    return manifest


def _own_folder(name: str, entry: Entry, machine: Machine) -> Path | None:
    """The folder that the settings give, or else the manifest's, if it exists."""
    listed = machine.manifest.parent / entry.folder.expanduser() if entry.folder else None
    return machine.folders.get(name) or (listed if listed and listed.is_dir() else None)


def _remedy(name: str, entry: Entry) -> str:
    return f"{entry.how_to_get} Set folders.{name} to its folder".strip()


def _public(path: str) -> str:
    """Reports show why data is absent, so the message names no local path."""
    return Path(path).name if Path(path).is_absolute() else path
