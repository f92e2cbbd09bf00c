"""Effects of resolution, and of the acquisition within a resolution."""

from itertools import combinations

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Bootstrap, Estimate, combine
from pvlib_sam3.analysis.evidence import common_sizes

REAL, DERIVED = "between separate acquisitions", "within derived acquisitions"


def resolution_series(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The settings that compare resolutions: among real acquisitions, then among resamplings of one."""
    real, unaltered = rows[~rows.derived], rows[~rows.altered]
    origins = unaltered[unaltered.derived].origin.head(1)
    series = {REAL: common_sizes(real), DERIVED: common_sizes(unaltered[unaltered.origin.isin(origins)])}
    return {design: rows for design, rows in series.items() if rows.resolution_m.nunique() > 1}


def resolution_gain(boot: Bootstrap, series: pd.DataFrame, metric: str = "iou") -> Estimate:
    """The score at the finest resolution minus that at the coarsest."""
    fine = series[series.resolution_m == series.resolution_m.min()]
    coarse = series[series.resolution_m == series.resolution_m.max()]
    both = pd.concat([fine, coarse])
    defined = both[
        both.groupby(["prompt", "n_train"])[metric].transform(lambda s: s.notna().all()).astype(bool)
    ]
    fine, coarse = (defined[defined.index.isin(end.index)] for end in (fine, coarse))
    return boot.mean(fine, metric) - boot.mean(coarse, metric)


def condition_groups(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The settings of acquisitions that share a resolution: real ones, then versions of one image."""
    found = {}
    for design, pool, by in ((REAL, rows[~rows.derived], []), (DERIVED, rows, ["origin"])):
        groups = [common_sizes(group) for _, group in pool.groupby(["resolution_m", *by])]
        shared = {group.resolution_m.iloc[0]: group for group in groups if group.acquisition.nunique() > 1}
        if shared:
            found[design] = pd.concat(shared.values())
    return found


def acquisition_effect(boot: Bootstrap, group: pd.DataFrame) -> Estimate:
    """The absolute IoU difference between two acquisitions, averaged over their pairs and over prompts."""
    gaps = []
    for _, rows in group.groupby("prompt"):
        means = [boot.mean(each) for _, each in rows.groupby("acquisition")]
        gaps += [abs(a - b) for a, b in combinations(means, 2)]
    return combine(gaps) if gaps else boot.mean(group.head(0))
