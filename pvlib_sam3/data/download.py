"""Fetching, checking and unpacking a data set's archives."""

import shutil
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

import pooch
import requests

from pvlib_sam3.data.manifest import Download
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of

TIMEOUT_S = 60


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
