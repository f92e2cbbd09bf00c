"""Errors that a user can act on. The command line prints them as one line, with no traceback."""

from collections.abc import Collection, Sequence
from pathlib import Path


class StudyError(Exception):
    """Something is wrong with the settings, data or weights. The message names the cause and the remedy."""


class DataAbsent(StudyError):
    """A data set is not on this machine. The message says how to get it."""


class CheckpointAbsent(StudyError):
    """The weights are not on this machine, and could not or may not be fetched."""


class NotCalledFor(StudyError):
    """The study has nothing for this notebook to do. The batch skips it."""


def check_format(path: Path, found: object, *known: int) -> None:
    if str(found) in map(str, known):
        return
    if not str(found).isdecimal():
        raise StudyError(
            f"{path} was not written by pvlib-sam3, or has been saved by another program. Make it again."
        )
    raise StudyError(
        f"{path} has format {found}, and this version reads up to {max(known)}. Upgrade pvlib-sam3."
    )


def class_error(labels: str, found: Sequence[str], absent: Collection[str] = ()) -> StudyError:
    """For labels that have several classes and name none, or that lack the `absent` ones."""
    listed = ", ".join(found[:20]) + (f" and {len(found) - 20} more" if len(found) > 20 else "")
    if absent:
        cause = f"have no class {', '.join(sorted(absent))}. They have {listed or 'none'}"
    else:
        cause = f"have several classes ({listed})"
    return StudyError(
        f"{labels} {cause}. List those that mean PV, or `all`, in the manifest's `classes` or with --class."
    )
