"""What a claim is, and the rules that turn its intervals into a verdict."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pvlib_sam3.analysis.bootstrap import INTERVAL_COLUMNS
from pvlib_sam3.analysis.effects import Evidence
from pvlib_sam3.analysis.estimate import Estimate, Interval
from pvlib_sam3.results import data_label

SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE = (
    "supported",
    "contradicted",
    "inconclusive",
    "not testable",
)
MARGIN_IOU = 0.02  # a smaller gain counts as little or none
_NONE = Interval(np.nan, np.nan, np.nan, 0, 0)


@dataclass(frozen=True)
class Part:
    """One thing that a claim says: an estimand lies above zero or, if `small`, below the margin."""

    estimand: str
    estimate: Estimate | None
    datasets: Sequence[str] = ()  # by default the primary one
    needs: str = "the study has no such runs"  # what the design lacks when there is no estimate
    small: bool = False
    barred: str = ""  # why the estimate says nothing about the claim, though it is shown
    native: Estimate | None = None  # the same on one real acquisition at its largest size; it decides nothing

    def judge(self, margin: float = MARGIN_IOU) -> tuple[str, str]:
        """The verdict, and the reason if the part is not testable."""
        if self.estimate is None or np.isnan(self.estimate.value):
            return NOT_TESTABLE, self.needs
        if self.barred:
            return NOT_TESTABLE, self.barred
        _, low, high, *_ = self.estimate.interval()
        if np.isnan(low):
            return NOT_TESTABLE, "the test ground has too few effective blocks for an interval"
        if self.small:
            low, high = margin - high, margin - low
        low, high = round(low, 10), round(high, 10)  # float noise around an exact tie decides nothing
        return SUPPORTED if low > 0 else CONTRADICTED if high < 0 else INCONCLUSIVE, ""


class Claim(NamedTuple):
    statement: str
    paper: str  # the paper's own figure or finding
    parts: Callable[[Evidence], Iterable[Part]]  # the headline first
    external: bool = False  # it is about the external sets
    evidence: tuple[str, ...] = ()  # the tables and figures that show it, as in "tables/pairwise"


def overall(verdicts: Sequence[str]) -> str:
    """A claim's verdict from those of its parts. The first is its headline, without which it is untested."""
    if verdicts[0] == NOT_TESTABLE:
        return NOT_TESTABLE
    if CONTRADICTED in verdicts:
        return CONTRADICTED
    mostly_untested = verdicts.count(NOT_TESTABLE) > len(verdicts) / 2
    return INCONCLUSIVE if INCONCLUSIVE in verdicts or mostly_untested else SUPPORTED


def judge_parts(evidence: Evidence, claims: Mapping[str, Claim], margin: float = MARGIN_IOU) -> pd.DataFrame:
    """A row for each part of each claim, with its interval, rule and verdict. Headlines come first."""
    study, rows = evidence.study, []
    for name, claim in claims.items():
        for part in claim.parts(evidence):
            interval, native = (each.interval() if each else _NONE for each in (part.estimate, part.native))
            rule = f"below {margin:g}" if part.small else "above 0"
            datasets = part.datasets or ([] if claim.external else [study.data.name])
            data = data_label(study, evidence.results.acquisitions, datasets) or "none"
            rows.append(
                (
                    name,
                    part.estimand,
                    *interval,
                    *native[:3],
                    len(part.estimate.empty_runs) if part.estimate else 0,
                    rule,
                    *part.judge(margin),
                    data,
                    claim.statement,
                    claim.paper,
                    " ".join(claim.evidence),
                )
            )
    columns = [
        "claim",
        "estimand",
        *INTERVAL_COLUMNS,
        *("native", "native_ci_low", "native_ci_high", "empty_runs"),
        "rule",
        "verdict",
        "reason",
        "dataset",
        "statement",
        "paper",
        "evidence",
    ]
    return pd.DataFrame(rows, columns=columns)


def ledger(evidence: Evidence, parts: pd.DataFrame) -> pd.DataFrame:
    """tables/claims.csv: each claim's headline estimate, and its verdict over all its parts."""
    table = parts.drop_duplicates("claim").rename(columns={"estimate": "ours"})
    table = table.assign(
        verdict=table.claim.map(parts.groupby("claim").verdict.agg(lambda verdicts: overall(list(verdicts)))),
        backbone=evidence.study.backbone.label,
    )
    columns = ["claim", "paper", "ours", "ci_low", "ci_high", "verdict", "backbone", "dataset"]
    return table[columns].reset_index(drop=True)
