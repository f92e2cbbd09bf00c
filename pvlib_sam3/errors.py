"""Errors that a user can act on. The command line prints them as one line, with no traceback."""


class StudyError(Exception):
    """Something is wrong with the settings, data or weights. The message names the cause and the remedy."""


class DataAbsent(StudyError):
    """A data set is not on this machine. The message says how to get it."""
