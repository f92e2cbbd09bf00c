"""A report's text, with users' names and phrases kept inert in Markdown, HTML, LaTeX and CSV."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pvlib_sam3.files import atomic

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
    escaped = " ".join(str(text).split()).translate(_MARKDOWN)
    return escaped.replace("://", "&#58;//")  # an address would become a link, escapes and all


def latex(text: Any) -> str:
    return " ".join(str(text).split()).translate(_LATEX)


def csv_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def listed(items: Iterable[Any]) -> str:
    """As in "a, b and c"."""
    *first, last = [*map(str, items)] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, [":--"] * len(header), *rows])


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
