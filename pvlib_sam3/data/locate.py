"""Where a data set's files are on this machine, and fetching those that are not."""

import shutil
import sys
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from pvlib_sam3.data.listing import Pair, list_pairs
from pvlib_sam3.data.manifest import Acquisition, Dataset, Download, Entry, Manifest, load_manifest
from pvlib_sam3.errors import DataAbsent, StudyError
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Imagery, Machine

ABSENT = "is not on this machine."

TIMEOUT_S = 60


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


def fetch(downloads: Sequence[Download], folder: Path, archives: Path) -> None:
    """Unpack every archive into `folder`. They wait in `archives` until all have, so a retry is short."""
    fetched = []
    for download in downloads:
        archive = _retrieve(download, archives)
        try:
            if download.size_bytes not in (None, size := archive.stat().st_size):
                raise zipfile.BadZipFile(f"it has {size} bytes, and the manifest says {download.size_bytes}")
            _unpack(archive, download, folder)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            archive.unlink()
            raise StudyError(
                f"{download.url} is not the expected zip archive: {error}. Try again."
            ) from error
        fetched.append(archive)
    for archive in fetched:
        archive.unlink()


def _retrieve(download: Download, archives: Path) -> Path:
    import pooch  # slow to import, and seldom needed
    import requests

    pooch.get_logger().setLevel("WARNING")  # its notices would put local paths into a report
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**20, timeout=TIMEOUT_S)
    try:
        return Path(
            pooch.retrieve(
                download.url, download.sha256, f"{key_of(download.url)}.zip", archives, None, downloader
            )
        )
    except requests.RequestException as error:
        raise StudyError(
            f"Cannot download {download.url}: {error}. Try again, or fetch it by hand."
        ) from error
    except ValueError as error:
        raise StudyError(
            f"{download.url} does not match the manifest's sha256. Try again, or check it."
        ) from error


def _unpack(archive: Path, download: Download, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        members = {}
        for member in opened.infolist():
            # The Windows reading is the stricter: it also splits at backslashes and knows drives.
            if PureWindowsPath(member.filename).anchor or ".." in PureWindowsPath(member.filename).parts:
                raise zipfile.BadZipFile(f"{member.filename} would be written outside its folder")
            name = PurePosixPath(member.filename)
            if name.is_relative_to(download.inside) and not member.is_dir():
                members[folder / name.relative_to(download.inside)] = member
        if not members:
            raise zipfile.BadZipFile(f"it has no files in {download.inside or 'it'}")
        size_bytes = sum(member.file_size for member in members.values())
        if size_bytes > shutil.disk_usage(folder).free:
            raise StudyError(
                f"{download.url} unpacks to {size_bytes / 1e9:.1f} GB. Free some space, or set work_dir."
            )
        for path, member in members.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with opened.open(member) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
