"""Building a report beside the old one, and swapping it in only when it is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock

from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Study, load_study

GENERATED = (
    "study.yaml",
    "index.html",
    "README.md",
    "[0-9][0-9]_*.ipynb",
    "records",
    "tables",
    "figures",
    "html",
)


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
                    out, draft, ignore=lambda folder, names: _foreign(names) if Path(folder) == out else []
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
        for name in _foreign([path.name for path in old.iterdir()]):
            (old / name).rename(out / name)
        shutil.rmtree(old)


def _foreign(names: list[str]) -> list[str]:
    return [name for name in names if not any(fnmatch(name, pattern) for pattern in GENERATED)]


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
