"""The paper's tests: Friedman, Wilcoxon with Holm's correction, and analyses of variance.

They count settings that share test tiles as independent.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pingouin as pg
from scipy.stats import ttest_ind, ttest_rel
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.multitest import multipletests

from pvlib_sam3.errors import StudyError

ALPHA = 0.05
DECIMALS = 10  # rounding before ranking keeps float noise from breaking ties
TOO_FEW = "too few blocks"
BLOCK = ["dataset", "acquisition", "regime", "n_train"]

COLUMNS = ["effect", "df1", "df2", "F", "p", "partial_eta2", "note"]


def block_table(
    settings: pd.DataFrame, within: str, metric: str, block: Sequence[str] = BLOCK
) -> pd.DataFrame:
    """A row a block and a column a level of `within`. Duplicates are refused, not averaged."""
    if settings.duplicated([*block, within]).any():
        raise StudyError(f"A block holds two rows for one {within}. Average the seeds, or narrow the rows.")
    table = settings.pivot(index=list(block), columns=within, values=metric)
    return table[list(settings[within].unique())].round(DECIMALS)


def friedman(table: pd.DataFrame) -> pd.DataFrame:
    """Friedman's test with Kendall's W over the complete rows of a block table; `dropped` counts the rest."""
    complete = table.dropna().round(DECIMALS)
    row = {"blocks": len(complete), "dropped": len(table) - len(complete), "df": max(table.shape[1] - 1, 0)}
    result = {"chi2": np.nan, "kendall_w": np.nan, "p": np.nan}
    if table.shape[1] < 3:
        note = "needs three levels"
    elif len(complete) < 3:  # two blocks in full agreement arise by chance one time in six
        note = TOO_FEW
    elif (complete.nunique(axis=1) == 1).all():
        note = "all tied"
    else:
        test = pg.friedman(pd.DataFrame(complete.to_numpy())).iloc[0]
        result, note = {"chi2": test["Q"], "kendall_w": test["W"], "p": test["p_unc"]}, ""
    return pd.DataFrame([row | result | {"note": note}])


def wilcoxon_holm(table: pd.DataFrame, pairs: Sequence[tuple[str, str]] | None = None) -> pd.DataFrame:
    """Two-sided tests of column `a` minus column `b`, by default for every pair, with Holm's correction."""
    if pairs is None:
        pairs = [(later, earlier) for earlier, later in combinations(table.columns, 2)]
    rows = []
    for a, b in pairs:
        differences = (table[a] - table[b]).dropna().round(DECIMALS)
        untied = differences[differences != 0].to_numpy()
        p, effect = 1.0, np.nan
        if len(untied) > 1:
            p, effect = pg.wilcoxon(untied).iloc[0][["p_val", "RBC"]]
        # With n blocks the smallest two-sided p is 2 / 2**n, and Holm multiplies it by the number of pairs.
        note = TOO_FEW if len(pairs) * 2.0 ** (1 - len(differences)) > ALPHA else ""
        rows.append((a, b, len(differences), differences.mean(), effect, p, note))
    tests = pd.DataFrame(rows, columns=["a", "b", "blocks", "difference", "rank_biserial", "p", "note"])
    tests.insert(6, "p_holm", holm(tests.p))
    tests.loc[tests.note == TOO_FEW, ["p", "p_holm"]] = np.nan
    return tests


def post_hoc(rows: pd.DataFrame, dv: str, factor: str, block: list[str], paired: bool) -> pd.DataFrame:
    """t tests of each level `a` of `factor` against each higher one `b`, with Holm's correction.

    They are paired within blocks, or else Welch's.
    """
    table = block_table(rows.sort_values(factor), factor, dv, block)
    tests = []
    for a, b in combinations(table.columns, 2):
        x, y = (table[[a, b]].dropna()[level] if paired else table[level].dropna() for level in (a, b))
        varies = (x - y).round(DECIMALS).nunique() > 1 if paired else min(x.nunique(), y.nunique()) > 1
        test = ttest_rel if paired else partial(ttest_ind, equal_var=False)
        tests.append((a, b, *(test(x, y) if varies else (np.nan, np.nan))))
    result = pd.DataFrame(tests, columns=["a", "b", "t", "p"])
    return result.assign(p_holm=pd.Series(holm(result.p.fillna(1))).where(result.p.notna()))


def holm(p_values: Sequence[float]) -> np.ndarray:
    return multipletests(p_values, method="holm")[1] if len(p_values) else np.array([])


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
