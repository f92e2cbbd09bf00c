"""A table as CSV for programs, and as HTML and LaTeX with headers, units and rounding for readers."""

import re
from typing import Any

import pandas as pd

from pvlib_sam3.report.text import csv_cell, latex, sentence

_UNITS = {"m2": "m²", "km2": "km²", "m": "m", "px": "px"}
_WORDS = {
    "iou": "IoU",
    "f1": "F1",
    "q1": "lower quartile",
    "q3": "upper quartile",
    "std": "SD",
    "iqr": "IQR",
    "kwp": "kWp",
}
_HEADERS = {
    "a": "Prompt",
    "b": "Minus",
    "background_ratio": "Background pixels per PV pixel",
    "chi2": "Chi-squared",
    "dataset": "Data",
    "df": "df",
    "df1": "df of effect",
    "df2": "df of error",
    "foreground_fraction": "PV share of pixels",
    "gsd_m": "Pixel size (m)",
    "kendall_w": "Kendall's W",
    "kwp": "kWp",
    "mean_tile_iou": "Per-tile IoU",
    "n_train": "Training tiles",
    "p": "p",
    "p_holm": "p (Holm)",
    "partial_eta2": "Partial eta squared",
    "per_km2": "Per km²",
    "primary_gsd_m": "Primary pixel size (m)",
    "rank_biserial": "Rank-biserial r",
    "t": "t",
}
_ONLY_IN_CSV = ("blocks", "seeds")  # beside an interval
_PAGE_ROWS = 45


def as_csv(frame: pd.DataFrame) -> str:
    safe = frame.astype(object).map(csv_cell).rename(columns=csv_cell)
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def readable(frame: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """Every cell as it is printed, under its header. `X_low` and `X_high` become one interval."""
    columns = []
    for name, values in frame.items():
        stem, _, end = str(name).rpartition("_")
        is_bound = f"{stem}_low" in frame and f"{stem}_high" in frame and end in ("low", "high")
        if is_bound and end == "low":
            low, high = (_printed(frame[f"{stem}_{side}"], digits) for side in ("low", "high"))
            columns.append((low + " to " + high).where(values.notna(), "–").rename("95% interval"))
        elif not (is_bound or (name in _ONLY_IN_CSV and "effective_blocks" in frame) or values.eq("").all()):
            columns.append(_printed(values, digits).rename(header(str(name))))
    return pd.concat(columns, axis=1).reset_index(drop=True) if len(frame) else frame.rename(columns=header)


def header(name: str) -> str:
    if name in _HEADERS:
        return _HEADERS[name]
    *words, last = name.replace("mean_tile", "per-tile").split("_")
    unit = _UNITS.get(last) if words else None
    words = [_WORDS.get(word, word) for word in words + [last] * (not unit)]
    return sentence(" ".join(words)) + (f" ({unit})" if unit else "")


def as_html(printed: pd.DataFrame) -> str:
    return printed.to_html(index=False, border=0, justify="left")


def as_latex(printed: pd.DataFrame, caption: str) -> str:
    """A float that shrinks to the page's width, or a longtable. Needs booktabs, graphicx and longtable."""
    align = "".join(
        "r" if values.str.fullmatch(r"[-−–<\d., ]+( to .+)?").all() else "l"
        for _, values in printed.astype(str).items()
    )
    rows = [" & ".join(map(latex, row)) + r" \\" for row in (printed.columns, *printed.to_numpy())]
    head, title = [r"\toprule", rows[0], r"\midrule"], rf"\caption{{{latex(caption)}}}"
    if len(printed) > _PAGE_ROWS:
        start = [rf"{{\tiny\setlength{{\tabcolsep}}{{2pt}}\begin{{longtable}}{{{align}}}", title + r" \\"]
        lines = [
            *start,
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
            *rows[1:],
            r"\bottomrule",
            r"\end{longtable}}",
        ]
    else:
        fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        start = [r"\begin{table}", r"\centering", title, fit, rf"\begin{{tabular}}{{{align}}}"]
        lines = [*start, *head, *rows[1:], r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _printed(values: pd.Series, digits: int) -> pd.Series:
    """A missing value is a dash. Large quantities get fewer places, the same down a column."""
    name = str(values.name)
    if pd.api.types.is_float_dtype(values):
        largest = values.abs().max()
        digits = (
            0
            if largest >= 100
            else 1
            if largest >= 10 or name.endswith(("effective_blocks", "_m2"))
            else digits
        )

    def cell(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "–"
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return str(value)
        if name in ("p", "p_holm") and value < 10**-digits:
            return f"<{10**-digits:g}"
        number = f"{value:.3g}" if name.endswith("_m") else f"{value:z,.{digits}f}"
        return re.sub("^-", "−", number)

    return values.astype(object).map(cell)
