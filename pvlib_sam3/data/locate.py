"""Where a data set's files are on this machine."""

from dataclasses import dataclass
from pathlib import Path

from pvlib_sam3.data.listing import Pair, list_pairs
from pvlib_sam3.data.manifest import Acquisition, Dataset, load_manifest
from pvlib_sam3.data.store import build_once
from pvlib_sam3.errors import DataAbsent
from pvlib_sam3.files import key_of
from pvlib_sam3.study import Machine


@dataclass(frozen=True)
class Located:
    dataset: Dataset
    folder: Path
    acquisitions: list[tuple[Acquisition, list[Pair]]]


def locate(name: str, machine: Machine) -> Located:
    """List a data set's files, generating or downloading them first where the settings say so."""
    manifest = load_manifest(machine.manifest)
    dataset = manifest.dataset(name)
    owner_name = dataset.files_of or name
    owner = manifest.dataset(owner_name)
    listed_folder = machine.manifest.parent / owner.folder.expanduser() if owner.folder else None
    acquisitions = dataset.acquisitions
    if dataset.generate:
        from pvlib_sam3.data.demo import generate

        folder, acquisitions = generate(name, dataset.generate, machine.work_dir)
    elif given := machine.folders.get(name) or machine.folders.get(owner_name):
        folder = given
    elif listed_folder and listed_folder.is_dir():
        folder = listed_folder
    else:
        archives = key_of([download.model_dump() for download in owner.downloads])
        folder = machine.work_dir / "downloads" / f"{owner_name}-{archives}"
        if machine.download and owner.downloads:
            from pvlib_sam3.data.download import fetch

            build_once(folder, lambda partial: fetch(owner.downloads, partial, folder.parent / "archives"))

    listed = [(acquisition, list_pairs(folder, acquisition)) for acquisition in acquisitions]
    for acquisition, pairs in listed:
        if not pairs:
            # Reports show this message, so it names no local path.
            cause = "is not on this machine."
            if folder.is_dir():
                patterns = " or ".join(
                    Path(p).name if Path(p).is_absolute() else p for p in acquisition.images
                )
                cause = f"has no images of {acquisition.name} in its folder (looked for {patterns})."
            download = ", or set download=true to fetch it" if owner.downloads else ""
            remedy = f"{owner.how_to_get} Set folders.{owner_name} to its folder{download}.".strip()
            raise DataAbsent(f"{dataset.display_name(name)} {cause} {remedy}")
    return Located(dataset, folder.resolve(), listed)
