"""Content keys and all-or-nothing writes."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    partial = folder.with_name(f".{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.is_dir():
                shutil.rmtree(partial, ignore_errors=True)  # what a killed run left
                partial.mkdir()
                try:
                    build(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise StudyError(f"Cannot build {folder}: {error}. Free some space, or set work_dir.") from error
    return folder
