"""Paired intervals over spatial blocks and seeds.

Runs that share a test set are not independent, and neither are neighbouring tiles. So each whole block is
left out in turn, from every run of a data set at once, and the variance between seeds is added to theirs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pvlib_sam3.analysis.estimate import Estimate, Interval
from pvlib_sam3.errors import StudyError
from pvlib_sam3.metrics import METRICS
from pvlib_sam3.metrics import metrics as standard_metrics
from pvlib_sam3.results import COUNTS, FILLED_BOXES, SETTING_COLUMNS, TRAINED

BORROWED_DRAWS = 200
INTERVAL_COLUMNS = list(Interval._fields)

Metric = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Bootstrap:
    """Replicates of every setting in per-tile `scores`.

    `settings` has a row a setting, with its metrics averaged over seeds. Select, sort or merge its rows,
    and pass them to the methods, which know them by their column `setting`. `metrics` names more of them,
    each a function of arrays `tp, fp, fn` that are pooled over the test tiles.
    """

    def __init__(
        self, scores: pd.DataFrame, seed: int = 0, metrics: Mapping[str, Metric] | None = None
    ) -> None:
        self._own_metrics = dict(metrics or {})
        if taken := self._own_metrics.keys() & {
            *METRICS,
            *SETTING_COLUMNS,
            "setting",
            "blocks",
            "seeds",
            "empty_runs",
            "mean_tile_iou",
        }:
            raise StudyError(
                f"{min(taken)} is already a column of the settings. Give the metric another name."
            )
        names = [*METRICS, *self._own_metrics]
        setting = scores.groupby(SETTING_COLUMNS, sort=False, dropna=False).ngroup().to_numpy()
        scores = scores.assign(setting=setting)
        self.settings = scores.drop_duplicates("setting")[SETTING_COLUMNS].reset_index(drop=True)
        counted = scores.groupby("setting")[["block", "seed"]].nunique()
        self.settings["blocks"] = counted.block.to_numpy()
        self.settings["seeds"] = np.where(
            self.settings.regime.isin(["no_model", "zero_shot"]), 0, counted.seed
        )

        found = (scores.tp + scores.fp).groupby([scores.setting, scores.seed]).sum()
        self.settings["empty_runs"] = (found == 0).groupby("setting").sum().to_numpy()

        seeds, datasets = np.unique(scores.seed), scores.groupby("dataset")
        self._area = np.zeros((len(self.settings), len(datasets), max(datasets.block.nunique(), default=0)))
        width = 2 + math.prod(self._area.shape[1:]) + len(seeds) + BORROWED_DRAWS
        self._values = {metric: np.empty((len(self.settings), width)) for metric in names}
        self._by_seed = {metric: np.empty((len(self.settings), len(seeds))) for metric in names}
        self._seed_numbers = seeds
        self._seed_df = {metric: np.empty(len(self.settings)) for metric in names}
        for place, (dataset, tiles) in enumerate(datasets):
            # Seeded by name, so that a data set's draws do not depend on which others are present.
            self._replicate(tiles, place, seeds, np.random.default_rng([seed, *str(dataset).encode()]))
        for metric in names:
            self.settings[metric] = self._values[metric][:, 0]
        self.settings["mean_tile_iou"] = self._values["iou"][:, 1]
        digests = pd.util.hash_pandas_object(self.settings[SETTING_COLUMNS], index=False)
        self.settings["setting"] = digests.map("{:016x}".format)
        self._positions = {name: position for position, name in enumerate(self.settings.setting)}
        self._seeds, self._empty_runs = self.settings.seeds.to_numpy(), self.settings.empty_runs.to_numpy()

    def mean(self, rows: pd.DataFrame, metric: str = "iou", reduce: Callable[..., Any] = np.mean) -> Estimate:
        """The mean, or another reduction, over the settings in `rows` that define the metric."""
        positions = self._locate(rows, metric)
        positions = positions[~np.isnan(self._values[metric][positions, 0])]
        if not len(positions):
            return Estimate(np.full(self._values[metric].shape[1], np.nan), np.zeros(self._area.shape[1:]))
        return Estimate(
            reduce(self._values[metric][positions], axis=0),
            self._area[positions].sum(axis=0),
            frozenset(self._seeds[positions].tolist()) - {0},
            self._seed_df[metric][positions].min(),
            frozenset(f"{each}/{run}" for each in positions for run in range(self._empty_runs[each])),
        )

    def difference(self, rows: pd.DataFrame, column: str, a: Any, b: Any, metric: str = "iou") -> Estimate:
        """Level `a` of `column` minus level `b`, over the settings that have both."""
        positions = self._locate(rows, metric)
        rows = matched(rows[~np.isnan(self._values[metric][positions, 0])], column, [a, b])
        return self.mean(rows[rows[column] == a], metric) - self.mean(rows[rows[column] == b], metric)

    def means(self, rows: pd.DataFrame, by: Sequence[str], metric: str = "iou") -> pd.DataFrame:
        """The mean of each group of settings, with its interval cut to 0..1 for the package's metrics."""
        table = intervals(rows, by, lambda group: self.mean(group, metric))
        if metric not in METRICS:
            return table
        return table.assign(ci_low=table.ci_low.clip(0, 1), ci_high=table.ci_high.clip(0, 1))

    def differences(
        self, rows: pd.DataFrame, column: str, a: Any, b: Any, by: Sequence[str], metric: str = "iou"
    ) -> pd.DataFrame:
        """`difference` within each group of settings that has a pair."""
        table = intervals(rows, by, lambda group: self.difference(group, column, a, b, metric))
        return table.dropna(subset="estimate").reset_index(drop=True)

    def by_seed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The runs behind these settings, a row each, with their `seed` and their own metrics."""
        positions, seeds = self._locate(rows, "iou"), self._seed_numbers
        scores = {metric: values[positions].ravel() for metric, values in self._by_seed.items()}
        runs = rows.iloc[np.arange(len(rows)).repeat(len(seeds))].assign(
            seed=np.tile(seeds, len(rows)), **scores
        )
        return runs.dropna(subset=list(scores), how="all").reset_index(drop=True)

    def filled_boxes(self, rows: pd.DataFrame) -> pd.DataFrame:
        """For each of `rows`, the setting that fills the true boxes of the same test tiles with no model."""
        filled = self.settings[(self.settings.prompt == FILLED_BOXES) & (self.settings.condition == "")]
        ground = ["dataset", "acquisition"]
        return self.settings.loc[rows[ground].merge(filled[ground].reset_index())["index"]]

    def _locate(self, rows: pd.DataFrame, metric: str) -> np.ndarray:
        if metric not in self._values:
            raise StudyError(f"There is no metric {metric}. Add it with `metrics={{{metric!r}: function}}`.")
        try:
            return np.array([self._positions[name] for name in rows["setting"].tolist()], int)
        except KeyError:
            raise StudyError(
                "Pass rows of this bootstrap's `settings`, with their column `setting`."
            ) from None

    def _replicate(
        self, tiles: pd.DataFrame, place: int, seeds: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Fill in the replicates of the settings of one data set, which has this `place` among them."""
        setting, index = pd.factorize(tiles.setting)
        seed, block = np.searchsorted(seeds, tiles.seed), pd.factorize(tiles.block, sort=True)[0]
        per_tile = tiles[COUNTS].to_numpy(float)
        counts = np.zeros((len(index), len(seeds), *self._area.shape[1:], 3))
        np.add.at(counts, (setting, seed, place, block), per_tile)
        area = (counts[..., 0] + counts[..., 2]).sum(axis=1)
        self._area[index] = area / area.sum(axis=(1, 2), keepdims=True).clip(1)
        noise = rng.standard_normal((len(index), BORROWED_DRAWS)) / np.sqrt(BORROWED_DRAWS)

        counts = counts.reshape(len(index), len(seeds), -1, 3)
        whole = counts.sum(axis=2, keepdims=True)
        pooled = self._score(np.concatenate([whole, whole - counts], axis=2))
        with_pv = per_tile[:, 0] + per_tile[:, 2] > 0
        tile_means = (
            pd.DataFrame(self._score(per_tile[with_pv])).groupby([setting[with_pv], seed[with_pv]]).mean()
        )
        tile_means = tile_means.groupby(level=0).mean().reindex(range(len(index)))
        was_run = np.zeros((len(index), len(seeds), 1), bool)
        was_run[setting, seed] = True
        for metric, runs in pooled.items():
            observed = np.where(was_run, runs[..., :1], np.nan)  # (setting, seed, 1); NaN also for 0/0
            runs = np.where(np.isnan(runs + observed), observed, runs)
            self._by_seed[metric][index] = observed[..., 0]
            n = np.isfinite(observed).sum(axis=1)
            with np.errstate(invalid="ignore"):
                value, left_out = np.hsplit(np.nansum(runs, axis=1) / n, [1])
                shifts = np.nan_to_num((observed[..., 0] - value) / np.sqrt(n * (n - 1)))
            variance = np.where(n[:, 0] > 1, np.square(shifts).sum(axis=1) * n[:, 0], np.nan)
            lent = borrowed_noise(self.settings.loc[index], value[:, 0], variance)
            borrowed = noise * np.sqrt(lent[["variance"]].to_numpy())
            self._values[metric][index] = np.hstack(
                [value, tile_means[[metric]], left_out, value + shifts, value + borrowed]
            )
            self._seed_df[metric][index] = np.where(n[:, 0] > 1, n[:, 0] - 1, lent.df)

    def _score(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Every metric of (..., 3) counts, with NaN where it is undefined."""
        tp, fp, fn = np.moveaxis(counts, -1, 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            own = {name: metric(tp, fp, fn) for name, metric in self._own_metrics.items()}
        return standard_metrics(tp, fp, fn) | {
            name: np.where(np.isfinite(each), each, np.nan) for name, each in own.items()
        }


def matched(rows: pd.DataFrame, column: str, levels: Sequence[Any]) -> pd.DataFrame:
    """The settings that were run at every one of `levels` of `column`, all else being equal."""
    rows = rows[rows[column].isin(levels)]
    # Some columns follow from the one compared: a box run has no phrase, and only transfer has a source.
    follows = {
        "prompt": ["phrase"],
        "regime": ["source"],
        "condition": ["phrase"],
        "acquisition": ["gsd_m", "source"],
    }
    equal = [name for name in SETTING_COLUMNS if name not in (column, *follows.get(column, []))]
    return rows[rows.groupby(equal, dropna=False)[column].transform("nunique") == len(set(levels))]


def intervals(
    rows: pd.DataFrame, by: Sequence[str], estimate: Callable[[pd.DataFrame], Estimate]
) -> pd.DataFrame:
    """A tidy table of `estimate` for each group of settings."""
    groups = rows.groupby(list(by), sort=False, dropna=False)
    table = [(*key, *estimate(group).interval()) for key, group in groups]
    return pd.DataFrame(table, columns=[*by, *INTERVAL_COLUMNS])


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
