"""The paper's analyses of variance. Settings that share test tiles count here as independent."""

import numpy as np
import pandas as pd
import pingouin as pg
from statsmodels.stats.anova import AnovaRM

from pvlib_sam3.analysis.ranks import TOO_FEW, block_table

COLUMNS = ["effect", "df1", "df2", "F", "p", "partial_eta2", "note"]


def mixed(rows: pd.DataFrame, dv: str, within: str, between: str, block: list[str]) -> pd.DataFrame:
    """`between` varies across blocks and `within` inside each. Incomplete blocks are left out."""
    table = block_table(rows, within, dv, [between, *block]).dropna()
    groups = table.index.get_level_values(between)
    if table.shape[1] < 2 or groups.nunique() < 2 or groups.value_counts().min() < 2:
        return _untested(TOO_FEW)
    long = table.set_axis(pd.MultiIndex.from_arrays([range(len(table)), groups], names=["block", between]))
    long = long.stack().rename("score").reset_index()
    if long.groupby([between, within]).score.nunique().max() == 1:
        return _untested("no variation")
    with np.errstate(all="ignore"):
        result = pg.mixed_anova(long, "score", within, "block", between, correction=False)
    result = result.replace({"Source": {"Interaction": f"{between} * {within}"}})
    return _tidy(result.rename(columns={"DF1": "ddof1", "DF2": "ddof2"}))


def repeated(rows: pd.DataFrame, dv: str, within: list[str], block: list[str]) -> pd.DataFrame:
    """One or two factors that both vary inside each block. Incomplete blocks are left out."""
    cells = rows.assign(cell=rows.groupby(within).ngroup())
    table = block_table(cells, "cell", dv, block).dropna()
    levels = rows[within].nunique()
    if len(table) < 2 or levels.min() < 2 or table.shape[1] < levels.prod():
        return _untested(TOO_FEW)
    if table.nunique().max() == 1:
        return _untested("no variation")
    long = table.reset_index(drop=True).rename_axis("block").stack().rename("score").reset_index()
    long = long.merge(cells[["cell", *within]].drop_duplicates())
    result = AnovaRM(long, "score", "block", within).fit().anova_table
    result.columns = ["F", "ddof1", "ddof2", "p_unc"]
    explained = result.F * result.ddof1
    return _tidy(
        result.assign(Source=result.index.str.replace(":", " * "), np2=explained / (explained + result.ddof2))
    )


def _tidy(result: pd.DataFrame) -> pd.DataFrame:
    table = (
        result[["Source", "ddof1", "ddof2", "F", "p_unc", "np2"]].assign(note="").set_axis(COLUMNS, axis=1)
    )
    return table.astype({"df1": "Int64", "df2": "Int64"}).reset_index(drop=True)


def _untested(note: str) -> pd.DataFrame:
    return _tidy(
        pd.DataFrame([{"Source": "all"} | dict.fromkeys(["ddof1", "ddof2", "F", "p_unc", "np2"], np.nan)])
    ).assign(note=note)
