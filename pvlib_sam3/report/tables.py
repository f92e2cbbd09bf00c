"""One table as CSV, LaTeX and HTML."""

from html import escape
from typing import Any

import pandas as pd

from pvlib_sam3.report.text import csv_cell, latex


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
    rows = [frame.columns, *as_text(frame, digits).to_numpy()]
    head, *body = (" & ".join(map(latex, row)) + r" \\" for row in rows)
    lines = [
        *(
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(caption)}}}",
            rf"\begin{{tabular}}{{{align}}}",
        ),
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def as_html(frame: pd.DataFrame, digits: int = 3) -> str:
    head = "".join(f"<th>{escape(str(column))}</th>" for column in frame.columns)
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in as_text(frame, digits).to_numpy())
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
