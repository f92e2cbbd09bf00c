"""A report's text and tables, with users' names and phrases kept inert in Markdown, HTML, LaTeX and CSV."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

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


def as_text(frame: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """Every cell as it is printed. A missing value is a dash, and a tiny one keeps its exponent."""

    def cell(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "–"
        if not isinstance(value, float):
            return str(value)
        return f"{value:.0e}" if 0 < abs(value) < 0.5 * 10**-digits else f"{value:.{digits}f}"

    return frame.astype(object).map(cell)


def as_csv(frame: pd.DataFrame) -> str:
    safe = frame.astype(object).map(csv_cell).rename(columns=csv_cell)
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def as_latex(frame: pd.DataFrame, caption: str, digits: int = 3) -> str:
    """A `table` environment. It needs the booktabs package."""
    align = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in frame.dtypes)
    cells = as_text(frame, digits).map(latex).rename(columns=latex).reset_index(drop=True)
    return cells.style.hide().to_latex(
        column_format=align, caption=latex(caption), position_float="centering", hrules=True
    )


def as_html(frame: pd.DataFrame, digits: int = 3) -> str:
    return as_text(frame, digits).to_html(index=False, border=0, justify="left")
