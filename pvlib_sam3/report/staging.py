"""Building a report beside the old one, and swapping it in only when it is whole."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of, unused
from pvlib_sam3.study import Study, load_study

GENERATED = ("study.yaml", "index.html", "README.md", "records", "tables", "figures", "html")
STAMP = "pvlib_sam3"  # the key of an executed notebook's metadata that tells it from the user's


@contextmanager
def staged(out: Path, study: Study, keep_earlier: bool) -> Iterator[Path]:
    """Yield the folder to write into. With `keep_earlier` it starts as a copy of the report in `out`.

    Whatever else the user has put in `out` is carried over.
    """
    out = out.resolve()
    draft, old, lock = (out.with_name(f".{out.name}.{kind}") for kind in ("draft", "old", "lock"))
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):
        _finish_swap(old, out)
        _check_replaceable(out, study, keep_earlier)
        shutil.rmtree(draft, ignore_errors=True)
        try:
            if keep_earlier and out.exists():
                shutil.copytree(
                    out, draft, ignore=lambda folder, names: _users(out) if Path(folder) == out else []
                )
            draft.mkdir(exist_ok=True)
            (draft / "study.yaml").write_text(study.public_yaml(), encoding="utf-8")
            yield draft
            if out.exists():
                out.rename(old)
            draft.rename(out)
            _finish_swap(old, out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _finish_swap(old: Path, out: Path) -> None:
    """Also mends a swap that was killed halfway."""
    if old.exists() and not out.exists():
        old.rename(out)
    elif old.exists():
        for name in _users(old):
            place = out / name
            (old / name).rename(unused(place.with_stem(f"{place.stem}-edited")) if place.exists() else place)
        shutil.rmtree(old)


def stamped(notebook: nbformat.NotebookNode, name: str) -> nbformat.NotebookNode:
    notebook.metadata[STAMP] = _stamp(notebook, name)
    return notebook


def _stamp(notebook: dict[str, Any], name: str) -> str:
    return key_of(name, ["".join(cell["source"]) for cell in notebook["cells"]])


def _users(report: Path) -> list[str]:
    """What the user has put at the top of a report, or changed there."""
    return [path.name for path in report.iterdir() if path.name not in GENERATED and not _is_executed(path)]


def _is_executed(path: Path) -> bool:
    """Whether this is a notebook as the batch left it."""
    page = path.parent / "html" / f"{path.stem}.html"
    if path.suffix == ".ipynb" and page.exists():
        with suppress(OSError, ValueError, LookupError, TypeError):
            notebook = json.loads(path.read_bytes())
            if STAMP in notebook["metadata"]:
                return notebook["metadata"][STAMP] == _stamp(notebook, path.name)
            return path.stat().st_mtime <= page.stat().st_mtime  # a stored report may have no stamps
    return False


def _check_replaceable(out: Path, study: Study, keep_earlier: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not ((out / "study.yaml").exists() and (out / "records").is_dir()):
        raise StudyError(f"{out} holds something other than a report. Give --out a new or empty folder.")
    if keep_earlier and load_study(out / "study.yaml").public_yaml() != study.public_yaml():
        raise StudyError(
            f"The report in {out} was made with other settings, so --only would mix two studies. "
            "Run all the notebooks (finished runs are reused), or choose another --out."
        )
