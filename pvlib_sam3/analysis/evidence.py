"""A report's settings with their bootstrap, sorted into the groups that the analyses compare."""

from collections.abc import Mapping

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Bootstrap, Metric
from pvlib_sam3.results import TRAINED, Results
from pvlib_sam3.study import Design


class Evidence:
    """`settings` is the bootstrap's table with four more columns.

    `resolution_m` is the pixel size to the millimetre. `origin` is the real acquisition behind a setting,
    `derived` says that it was made from that one, and `altered` that haze, contrast or gamma was applied.
    """

    def __init__(self, results: Results, metrics: Mapping[str, Metric] | None = None) -> None:
        self.results, self.study = results, results.study
        self.backbone = self.study.backbone.name
        scores = [results.stage("training"), results.scores[results.scores.stage == "external"]]
        self.boot = Bootstrap(pd.concat(scores), metrics=metrics)
        settings = self.boot.settings
        lineage = [_lineage(self.study.design(row.dataset), row.acquisition) for row in settings.itertuples()]
        origin, altered = zip(*lineage, strict=True)
        self.settings = settings.assign(
            resolution_m=settings.gsd_m.round(3),
            origin=origin,
            derived=settings.acquisition != pd.Series(origin),
            altered=altered,
        )
        trained = self.settings[self.settings.regime.isin(TRAINED)]
        self.primary = trained[trained.stage == "training"]
        self.external = trained[trained.stage == "external"]


def independent(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.regime == "independent"]


def of_prompt(rows: pd.DataFrame, *prompts: str) -> pd.DataFrame:
    return rows[rows.prompt.isin(prompts)]


def common_sizes(rows: pd.DataFrame) -> pd.DataFrame:
    """The independent settings whose prompt and size were run on every acquisition in `rows`.

    Without this, an acquisition with a reduced grid would differ from the others in its training sizes too.
    """
    rows = independent(rows)
    count = len(rows[["dataset", "acquisition"]].drop_duplicates())
    return rows[rows.groupby(["prompt", "n_train"]).acquisition.transform("size") == count]


def _lineage(design: Design, acquisition: str) -> tuple[str, bool]:
    steps, altered = {step.name: step for step in design.derived}, False
    while step := steps.pop(acquisition, None):
        altered |= (step.haze, step.contrast, step.gamma) != (0, 1, 1)
        acquisition = step.source
    return acquisition, altered
