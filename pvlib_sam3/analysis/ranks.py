"""The paper's rank tests: Friedman, then pairwise Wilcoxon with Holm's correction."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pingouin as pg
from statsmodels.stats.multitest import multipletests

from pvlib_sam3.errors import StudyError

ALPHA = 0.05
DECIMALS = 10  # rounding before ranking keeps float noise from breaking ties
TOO_FEW = "too few blocks"
BLOCK = ["dataset", "acquisition", "regime", "n_train"]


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


def holm(p_values: Sequence[float]) -> np.ndarray:
    return multipletests(p_values, method="holm")[1] if len(p_values) else np.array([])
