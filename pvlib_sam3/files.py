"""Content keys, and writes that are whole or not at all and replace nothing of the user's."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from pvlib_sam3.errors import StudyError


def key_of(*parts: Any) -> str:
    """A short hash of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` on success, so no reader meets half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{key_of(path.name)}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """As `atomic`, for a folder that is absent or empty."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # what a killed run left
    partial.mkdir()
    try:
        yield partial
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def work_once(folder: Path, is_done: Callable[[], bool] = bool) -> Iterator[bool]:
    """Hold `folder` against other processes, clear what a kill left, and yield whether work is left."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if to_do := not is_done():
            remove_partials(folder)
        yield to_do


@contextmanager
def users_file(path: Path, work_dir: Path) -> Iterator[Path]:
    """As `atomic`, among the user's own files: it replaces only an untouched result of its own."""
    with work_once(work_dir / "outputs"):
        for left in path.parent.glob(f".{key_of(path.name)}.*.partial*"):
            left.unlink()
        with atomic(path) as partial:
            yield partial
            check_replaceable(path, work_dir)
            (work_dir / "outputs" / sha256(partial)).touch()


def check_replaceable(path: Path, work_dir: Path) -> None:
    for log in (path.with_name(path.name + ending) for ending in ("-wal", "-shm", "-journal")):
        if log.exists():
            raise StudyError(f"{path} is open in another program, as {log.name} shows. Choose another name.")
    if path.exists() and not (path.is_file() and (work_dir / "outputs" / sha256(path)).exists()):
        raise StudyError(
            f"{path} exists, and is not an untouched result of pvlib-sam3. Choose another name, or remove it."
        )


def unused(path: Path) -> Path:
    """`path`, or the first of NAME-2, NAME-3 and so on that does not exist."""
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not name.exists())


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left. The caller holds the lock that every writer in `folder` takes."""
    for partial in folder.rglob(".*.partial"):
        partial.unlink()


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value), encoding="utf-8")


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    """The JSON value in `path`. If that is absent or cut short, it is computed and written first."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    write_json(path, value := compute())
    return value


def build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Unless `folder` exists, have `build` fill a scratch folder and rename that. Other processes wait."""
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.is_dir():
                with atomic_folder(folder) as partial:
                    build(partial)
    except OSError as error:
        raise StudyError(f"Cannot build {folder}: {error}. Free some space, or set work_dir.") from error
    return folder


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_new(destination: Path) -> None:
    """Of a folder that a command is to make."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise StudyError(f"{destination} exists, and would be overwritten. Remove it, or name a new folder.")
    destination.parent.mkdir(parents=True, exist_ok=True)  # before anyone waits for a result with no home
