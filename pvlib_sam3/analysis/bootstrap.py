"""Paired intervals over spatial blocks and seeds.

Runs that share a test set are not independent, and neither are neighbouring tiles. So whole blocks are
resampled, the same draw for every run of a data set, and the variance between seeds is added to theirs.
docs/claims.md gives the method in full.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pvlib_sam3.errors import StudyError
from pvlib_sam3.metrics import METRICS, MIN_TEST_BLOCKS
from pvlib_sam3.metrics import metrics as standard_metrics
from pvlib_sam3.results import COUNTS, FILLED_BOXES, SETTING_COLUMNS, TRAINED

DRAWS = 1000
BORROWED_DRAWS = 200
INTERVAL_COLUMNS = ["estimate", "ci_low", "ci_high", "blocks", "seeds"]

Metric = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Interval(NamedTuple):
    estimate: float
    ci_low: float  # NaN with too few spatial blocks
    ci_high: float
    blocks: int
    seeds: int  # the fewest behind any trained setting in it; 0 if nothing in it was trained

    def __str__(self) -> str:
        bounds = (
            "no interval" if np.isnan(self.ci_low) else f"95% CI {self.ci_low:+.3f} to {self.ci_high:+.3f}"
        )
        return f"{self.estimate:+.3f} ({bounds})"


@dataclass(frozen=True, eq=False)
class Estimate:
    """A quantity with its replicates. Arithmetic acts on each replicate, so differences stay paired."""

    # The observed value, `DRAWS` block resamples, then seed shifts whose squares sum to the seed variance.
    values: np.ndarray
    blocks: int
    seed_counts: frozenset[int]  # of the trained settings in it
    seed_df: float

    @property
    def value(self) -> float:
        return float(self.values[0])

    def __add__(self, other: "Estimate") -> "Estimate":
        return combine([self, other], np.sum)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.values * factor, self.blocks, self.seed_counts, self.seed_df)

    def __abs__(self) -> "Estimate":
        # The observed sign serves every replicate: folding each at zero would hide their spread.
        return self * (-1 if self.value < 0 else 1)

    def interval(self, level: float = 0.95) -> Interval:
        """A t interval. Satterthwaite's degrees of freedom widen it when few seeds carry the variance."""
        half = np.nan
        if self.blocks >= MIN_TEST_BLOCKS:
            ground = self.values[1 : 1 + DRAWS].var(ddof=1) * self.blocks / (self.blocks - 1)
            training = np.square(self.values[1 + DRAWS :] - self.value).sum()
            half = np.sqrt(ground + training)
            if half > 1e-12:
                df = half**4 / (ground**2 / (self.blocks - 1) + training**2 / self.seed_df)
                half *= stdtrit(df, (1 + level) / 2)
        seeds = min(self.seed_counts, default=0)
        return Interval(self.value, float(self.value - half), float(self.value + half), self.blocks, seeds)


def combine(estimates: Sequence[Estimate], reduce: Callable[..., np.ndarray] = np.mean) -> Estimate:
    """Reduce several estimates to one, replicate by replicate."""
    return Estimate(
        reduce(np.array([each.values for each in estimates]), axis=0),
        min(each.blocks for each in estimates),
        frozenset().union(*(each.seed_counts for each in estimates)),
        min(each.seed_df for each in estimates),
    )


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
        if taken := self._own_metrics.keys() & {*METRICS, *SETTING_COLUMNS, "setting", "blocks", "seeds"}:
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

        seeds = np.unique(scores.seed)
        width = 1 + DRAWS + len(seeds) + BORROWED_DRAWS
        self._values = {metric: np.empty((len(self.settings), width)) for metric in names}
        self._seed_df = {metric: np.empty(len(self.settings)) for metric in names}
        for dataset, tiles in scores.groupby("dataset", sort=False):
            # Seeded by name, so that a data set's draws do not depend on which others are present.
            self._resample(tiles, seeds, np.random.default_rng([seed, *str(dataset).encode()]))
        for metric in names:
            self.settings[metric] = self._values[metric][:, 0]
        digests = pd.util.hash_pandas_object(self.settings[SETTING_COLUMNS], index=False)
        self.settings["setting"] = digests.map("{:016x}".format)
        self._positions = {name: position for position, name in enumerate(self.settings.setting)}
        self._blocks, self._seeds = self.settings.blocks.to_numpy(), self.settings.seeds.to_numpy()

    def mean(self, rows: pd.DataFrame, metric: str = "iou", reduce: Callable[..., Any] = np.mean) -> Estimate:
        """The mean, or another reduction, over the settings in `rows` that define the metric."""
        positions = self._locate(rows, metric)
        positions = positions[~np.isnan(self._values[metric][positions, 0])]
        if not len(positions):
            return Estimate(np.full(self._values[metric].shape[1], np.nan), 0, frozenset(), np.inf)
        values = reduce(self._values[metric][positions], axis=0)
        seed_df = self._seed_df[metric][positions].min()
        return Estimate(
            values,
            int(self._blocks[positions].min()),
            frozenset(self._seeds[positions].tolist()) - {0},
            seed_df,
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

    def _resample(self, tiles: pd.DataFrame, seeds: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in the replicates of one data set's settings."""
        setting, index = pd.factorize(tiles.setting)
        block, blocks = pd.factorize(tiles.block, sort=True)
        counts = np.zeros((len(index), len(seeds), len(blocks), 3))
        np.add.at(counts, (setting, np.searchsorted(seeds, tiles.seed), block), tiles[COUNTS].to_numpy(float))
        drawn = rng.multinomial(len(blocks), np.full(len(blocks), 1 / len(blocks)), DRAWS)
        weights = np.vstack([np.ones(len(blocks)), drawn])
        noise = rng.standard_normal((len(index), BORROWED_DRAWS)) / np.sqrt(BORROWED_DRAWS)
        settings = self.settings.loc[index]

        pooled = np.tensordot(counts, weights, (2, 1)).transpose(2, 0, 1, 3)
        scored = standard_metrics(*pooled)
        was_run = np.zeros((len(index), len(seeds), 1), bool)
        was_run[setting, np.searchsorted(seeds, tiles.seed)] = True
        for name, own_metric in self._own_metrics.items():
            with np.errstate(invalid="ignore", divide="ignore"):
                values = own_metric(*pooled)
            scored[name] = np.where(was_run & np.isfinite(values), values, np.nan)
        for metric, runs in scored.items():
            observed = runs[..., :1]  # (setting, seed, 1); NaN where the seed was not run or the score is 0/0
            runs = np.where(np.isnan(runs), observed, runs)
            n = np.isfinite(observed).sum(axis=1)
            with np.errstate(invalid="ignore"):
                ground = np.nansum(runs, axis=1) / n
                shifts = np.nan_to_num((observed[..., 0] - ground[:, :1]) / np.sqrt(n * (n - 1)))
            variance = np.where(n[:, 0] > 1, np.square(shifts).sum(axis=1) * n[:, 0], np.nan)
            lent = borrowed_noise(settings, ground[:, 0], variance)
            borrowed = noise * np.sqrt(lent[["variance"]].to_numpy())
            self._values[metric][index] = np.hstack([ground, ground[:, :1] + np.hstack([shifts, borrowed])])
            self._seed_df[metric][index] = np.where(n[:, 0] > 1, n[:, 0] - 1, lent.df)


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
