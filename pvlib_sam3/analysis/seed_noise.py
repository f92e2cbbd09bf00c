"""How much a setting that was trained only once would vary on retraining, judged from its neighbours."""

import numpy as np
import pandas as pd

from pvlib_sam3.results import TRAINED


def borrowed_noise(settings: pd.DataFrame, score: np.ndarray, variance: np.ndarray) -> pd.DataFrame:
    """`variance` and its `df` for each of one data set's settings; 0 and infinity where none is borrowed.

    Takes each setting's score and its variance between seeds, which is NaN with fewer than two.
    """
    table = settings.assign(score=score, variance=variance)
    once = table.regime.isin(TRAINED) & (table.seeds == 1)
    # First choice: repeated settings of the same prompt, and of the same size if there are any.
    same_size = table.groupby(["prompt", "n_train"]).variance.transform("mean")
    lent = same_size.fillna(table.groupby("prompt").variance.transform("mean"))
    noise = pd.DataFrame({"variance": lent, "df": table.seeds[table.seeds > 1].min() - 1.0})[once]
    for _, rows in table[once & lent.isna()].groupby(["stage", "prompt", "regime"]):
        noise.loc[rows.index] = _scatter(rows)
    return noise.dropna().reindex(settings.index).fillna({"variance": 0.0, "df": np.inf})


def _scatter(rows: pd.DataFrame) -> tuple[float, float]:
    """The residual variance of learning curves that are taken to be parallel, and its degrees of freedom."""
    curves = rows.groupby(["acquisition", "phrase", "condition", "n_train"]).score.mean().unstack()
    scores = curves.dropna().to_numpy()
    if min(scores.shape) < 2:
        return np.nan, np.nan
    df = (scores.shape[0] - 1) * (scores.shape[1] - 1)
    residuals = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
    return np.square(residuals).sum() / df, df
