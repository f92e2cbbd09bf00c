"""Errors that a user can act on. The command line prints them as one line, with no traceback."""

from pathlib import Path


class StudyError(Exception):
    """Something is wrong with the settings, data or weights. The message names the cause and the remedy."""


class DataAbsent(StudyError):
    """A data set is not on this machine. The message says how to get it."""


class CheckpointAbsent(StudyError):
    """The weights are not on this machine, and could not or may not be fetched."""


def check_format(path: Path, found: object, *known: int) -> None:
    if str(found) not in map(str, known):
        raise StudyError(
            f"{path} has format {found}, and this version reads up to {max(known)}. Upgrade pvlib-sam3."
        )
