"""Which cells to review, and what their corrections say of the whole: a difference estimator.

A map's errors are rare and some are large, so a sample often misses them and a normal interval is too short.
What the map misses and what it invents each get Fay and Feuer's gamma interval, which allows for one more
error than was seen, and the two are joined by Zou and Donner's recovery of variances.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

LEVEL = 0.95
MIN_CELLS = 20
EMPTY_SHARE = 0.5  # the most of a sample that goes to cells with no mapped PV
_POWER = 0.75  # errors grow with a cell's mapped area, but more slowly


class Total(NamedTuple):
    estimate: float
    ci_low: float
    ci_high: float


def chances(mapped_m2: np.ndarray, cells: int, ground: np.ndarray | float = 1.0) -> np.ndarray:
    """Each cell's chance to be among `cells`. `ground` is the share of it that has imagery. None is zero."""
    has_pv = mapped_m2 > 0
    typical_m2 = np.median(mapped_m2[has_pv]) if has_pv.any() else 1
    sizes = np.where(has_pv, 1 + (mapped_m2 / typical_m2) ** _POWER, ground)
    if has_pv.any() and not has_pv.all():
        sizes[~has_pv] *= min(sizes[has_pv].sum() / sizes[~has_pv].sum() * EMPTY_SHARE / (1 - EMPTY_SHARE), 1)
    chance = np.zeros(len(sizes))
    while (unsure := chance < 1).any():  # the largest cells are certain, and the others share what is left
        chance[unsure] = sizes[unsure] / sizes[unsure].sum() * (cells - np.count_nonzero(~unsure))
        if not (chance > 1).any():
            break
        chance = chance.clip(max=1)
    return chance


def draw(chance: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The indices of a sample with exactly those chances: systematic, in a random order."""
    order = generator.permutation(len(chance))
    steps = generator.random() + np.arange(round(chance.sum()))
    return np.sort(order[np.searchsorted(chance[order].cumsum(), steps, "right").clip(max=len(order) - 1)])


class Map(NamedTuple):
    """What an audit needs to know of the whole map, for area or for count."""

    total: float
    # What one error more would say of the cells that are not drawn, were it a miss, or a false alarm.
    one_missed: float
    one_false: float

    @classmethod
    def of(
        cls, mapped: np.ndarray, chance: np.ndarray, usual: float, ground: np.ndarray | float = 1.0
    ) -> "Map":
        """Of every cell's amount and chance. `usual` is an amount to go by where none is mapped."""
        others, held = (1 / chance - 1).clip(0), mapped[mapped > 0]
        # A miss is taken to be as large as what is found, with the large finds weighing as in a variance.
        missed = math.sqrt(np.mean(held**2)) if len(held) else usual
        return cls(
            float(mapped.sum()), float(missed * (others * ground).max()), float((mapped * others).max())
        )


def total(whole: Map, mapped: np.ndarray, true: np.ndarray, chance: np.ndarray) -> Total:
    """The arrays are of the sampled cells."""
    errors = (true - mapped) / chance
    estimate, unseen = whole.total + errors.sum(), errors * (1 - chance)
    (missed_down, missed_up), (false_down, false_up) = (
        _reach(part[part > 0], 1 - chance[part > 0], one_more)
        for part, one_more in ((unseen, whole.one_missed), (-unseen, whole.one_false))
    )
    low, high = estimate - math.hypot(missed_down, false_up), estimate + math.hypot(missed_up, false_down)
    return Total(*(float(max(each, true.sum())) for each in (estimate, low, high)))  # that much was seen


def _reach(weights: np.ndarray, unsampled: np.ndarray, one_more: float) -> tuple[float, float]:
    """How far below and above the sum of these weighted errors the interval goes."""
    tail = (1 - LEVEL) / 2
    mean, variance = weights.sum(), (weights**2 / unsampled).sum()
    low = stats.gamma.ppf(tail, mean**2 / variance, scale=variance / mean) if mean else 0
    extra = max(one_more, weights.max(initial=0))
    if not extra:
        return 0, 0
    more, spread = mean + extra, variance + extra**2
    return mean - low, stats.gamma.ppf(1 - tail, more**2 / spread, scale=spread / more) - mean


def rehearse(
    mapped_m2: np.ndarray, mapped: np.ndarray, true: np.ndarray, cells: int, repeats: int = 2000
) -> pd.DataFrame:
    """Audit cells whose truth is known, many times. A row a method: how often its interval holds the truth.

    `mapped` and `true` are each cell's area or count. Bias and the median width are shares of the true total.
    """
    generator, size = np.random.default_rng(0), len(true)
    chance, cells = chances(mapped_m2, cells), min(cells, size)
    whole = Map.of(mapped, chance, true.max())
    score = stats.t.ppf((1 + LEVEL) / 2, cells - 1)

    def normal(estimate: float, expanded: np.ndarray, unsampled: np.ndarray) -> Total:
        deviations = expanded - np.average(expanded, weights=unsampled + 1e-12)
        reach = score * math.sqrt((unsampled * deviations**2).sum() * cells / (cells - 1))
        return Total(estimate, estimate - reach, estimate + reach)

    totals: dict[str, list[Total]] = {
        "audit": [],
        "audit, normal interval": [],
        "no map, normal interval": [],
    }
    for _ in range(repeats):
        drawn, plain = (
            draw(chance, generator),
            true[generator.choice(size, cells, replace=False)] * size / cells,
        )
        own = total(whole, mapped[drawn], true[drawn], chance[drawn])
        others = (
            normal(own.estimate, (true - mapped)[drawn] / chance[drawn], 1 - chance[drawn]),
            normal(plain.sum(), plain, np.full(cells, 1 - cells / size)),
        )
        for kept, each in zip(totals.values(), (own, *others), strict=True):
            kept.append(each)
    rows = {}
    for method, kept in totals.items():
        estimate, low, high = np.transpose(kept) / true.sum()
        covers = (low <= 1 + 1e-9) & (high >= 1 - 1e-9)
        rows[method] = {
            "coverage": covers.mean(),
            "width": np.median(high - low),
            "bias": estimate.mean() - 1,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
