"""A quantity with its replicates, and the interval that they give. docs/claims.md has the method in full."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from pvlib_sam3.metrics import MIN_EFFECTIVE_BLOCKS, effective_blocks

SMALLEST_SHARE = 0.05  # of the mean: a block with next to no PV must not stand for a whole kind of ground


class Interval(NamedTuple):
    estimate: float
    ci_low: float  # NaN with too few effective blocks
    ci_high: float
    blocks: int
    seeds: int  # the fewest behind any trained setting in it; 0 if nothing in it was trained
    effective_blocks: float = np.nan  # as many equal ones would weigh as the blocks do by their PV area
    per_tile: float = np.nan  # the estimate, had each score been a mean over tiles and not pooled

    def says(self, above: str, below: str, unclear: str) -> str:
        """The words for an interval that lies wholly above zero, wholly below it, or neither."""
        return above if self.ci_low > 0 else below if self.ci_high < 0 else unclear

    def __str__(self) -> str:
        bounds = (
            "no interval" if np.isnan(self.ci_low) else f"95% CI {self.ci_low:+z.3f} to {self.ci_high:+z.3f}"
        )
        return f"{self.estimate:+z.3f} ({bounds})".replace("-", "−")


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arithmetic acts on each replicate, so differences stay paired."""

    # The observed value; the same per tile; the value without each block in turn; and then seed shifts,
    # whose squares sum to the seed variance.
    values: np.ndarray
    area: np.ndarray  # (data set, block): the PV behind it
    seed_counts: frozenset[int] = frozenset()  # of the trained settings in it
    seed_df: float = np.inf
    empty_runs: frozenset[str] = frozenset()  # those in it that predict nothing at all
    is_difference: bool = False

    @property
    def value(self) -> float:
        return float(self.values[0])

    def __add__(self, other: "Estimate") -> "Estimate":
        return combine([self, other], np.sum)

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return replace(self + other * -1, is_difference=True)
        return replace(self, values=self.values - other)

    def __mul__(self, factor: float) -> "Estimate":
        return replace(self, values=self.values * factor)

    def __abs__(self) -> "Estimate":
        # The observed sign serves every replicate: folding each at zero would hide their spread.
        values = self.values * (-1 if self.value < 0 else 1)
        values[1] = abs(values[1])
        return replace(self, values=values)

    def interval(self, level: float = 0.95) -> Interval:
        """A t interval. Its degrees of freedom widen it when few blocks or seeds carry the variance."""
        left_out, shifts = np.split(self.values[2:] - self.value, [self.area.size])
        ground = [
            pair for pair in zip(left_out.reshape(self.area.shape), self.area, strict=True) if pair[1].any()
        ]
        blocks = min((np.count_nonzero(area) for _, area in ground), default=0)
        effective = min((effective_blocks(area) for _, area in ground), default=0.0)
        half = np.nan
        if effective >= MIN_EFFECTIVE_BLOCKS:
            between_blocks = sum(_ground_variance(*pair) for pair in ground)
            if self.is_difference:  # the test may lack a kind of ground that shows none of it
                between_blocks = max(between_blocks, (self.value / effective) ** 2)
            between_seeds = np.square(shifts).sum()
            half = np.sqrt(between_blocks + between_seeds)
            if half > 1e-12:
                df = half**4 / (between_blocks**2 / (effective - 1) + between_seeds**2 / self.seed_df)
                half *= stdtrit(df, (1 + level) / 2)
        bounds = float(self.value - half), float(self.value + half)
        seeds = min(self.seed_counts, default=0)
        return Interval(self.value, *bounds, int(blocks), seeds, effective, float(self.values[1]))


def combine(estimates: Sequence[Estimate], reduce: Callable[..., np.ndarray] = np.mean) -> Estimate:
    """Reduce several estimates to one, replicate by replicate."""
    return Estimate(
        reduce(np.array([each.values for each in estimates]), axis=0),
        np.sum([each.area for each in estimates], axis=0),
        frozenset().union(*(each.seed_counts for each in estimates)),
        min(each.seed_df for each in estimates),
        frozenset().union(*(each.empty_runs for each in estimates)),
        any(each.is_difference for each in estimates),
    )


def _ground_variance(changes: np.ndarray, area: np.ndarray) -> float:
    """The jackknife's, or more if the heaviest blocks happen to agree better than blocks in general do."""
    shares = area / area.sum()
    departures = changes * (1 - shares) / shares.clip(SMALLEST_SHARE / np.count_nonzero(area))
    typical = np.average(np.square(departures), weights=np.sqrt(shares))
    return max(np.square(changes).sum(), np.square(shares).sum() * typical)
