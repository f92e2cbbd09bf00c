"""Keeping users' names and phrases as plain text in Markdown, LaTeX and CSV."""

import re
from typing import Any

# Brackets and backslashes become entities, because Jupyter reads `\[` and `\\(` as mathematics.
_MARKDOWN = {ord(mark): f"\\{mark}" for mark in "`*_#|~$"} | {
    ord(mark): f"&#{ord(mark)};" for mark in "\\[]<>&"
}
_LATEX = {ord(mark): f"\\{mark}" for mark in "&%$#_{}"} | str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # A row that starts with one of these would be read as an argument of the `\\` before it.
        "[": "{[}",
        "*": "{*}",
        "−": "$-$",
    }
)


def inert(text: Any) -> str:
    """Markdown that shows `text` as typed, on one line."""
    return " ".join(str(text).split()).translate(_MARKDOWN)


def latex(text: Any) -> str:
    return " ".join(str(text).split()).translate(_LATEX)


def csv_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
