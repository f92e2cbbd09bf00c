"""What more training tiles add."""

from itertools import pairwise

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Bootstrap, Estimate
from pvlib_sam3.analysis.evidence import independent

FEW_HUNDRED = (200, 400)  # training sizes that count as "a few hundred tiles"


def remaining_gain(boot: Bootstrap, rows: pd.DataFrame) -> Estimate:
    """IoU at the largest size minus IoU at a few hundred tiles. NaN unless the design has both."""
    rows = independent(rows)
    knee, largest = rows.n_train[rows.n_train.between(*FEW_HUNDRED)].max(), rows.n_train.max()
    if not largest > FEW_HUNDRED[1] or pd.isna(knee):
        return boot.mean(rows.head(0))
    return boot.difference(rows, "n_train", largest, knee)


def gain_by_step(boot: Bootstrap, rows: pd.DataFrame) -> pd.DataFrame:
    """For each prompt, the IoU added by each step up in training size."""
    rows = independent(rows)
    sizes = sorted(rows.n_train.unique())
    steps = [
        boot.differences(rows, "n_train", more, fewer, ["prompt"]).assign(tiles=f"{fewer} to {more}")
        for fewer, more in pairwise(sizes)
    ]
    return pd.concat(steps).set_index(["prompt", "tiles"]).reset_index() if steps else pd.DataFrame()
