"""Judging every claim on a report's results."""

import numpy as np
import pandas as pd

from pvlib_sam3.analysis.bootstrap import INTERVAL_COLUMNS, Interval
from pvlib_sam3.analysis.claims import CLAIMS
from pvlib_sam3.analysis.evidence import Evidence
from pvlib_sam3.analysis.verdicts import MARGIN_IOU, overall
from pvlib_sam3.report.provenance import data_label


def judge_parts(evidence: Evidence, margin: float = MARGIN_IOU) -> pd.DataFrame:
    """A row for each part of each claim, with its interval, rule and verdict. Headlines come first."""
    study, rows = evidence.study, []
    for name, claim in CLAIMS.items():
        for part in claim.parts(evidence):
            interval = part.estimate.interval() if part.estimate else Interval(np.nan, np.nan, np.nan, 0, 0)
            rule = f"below {margin:g}" if part.small else "above 0"
            datasets = part.datasets or ([] if claim.external else [study.data.name])
            data = data_label(study, evidence.results.acquisitions, datasets) or "none"
            rows.append((name, part.estimand, *interval, rule, *part.judge(margin), data))
    columns = ["claim", "estimand", *INTERVAL_COLUMNS, "rule", "verdict", "reason", "dataset"]
    return pd.DataFrame(rows, columns=columns)


def ledger(evidence: Evidence, parts: pd.DataFrame) -> pd.DataFrame:
    """tables/claims.csv: each claim's headline estimate, and its verdict over all its parts."""
    table = parts.drop_duplicates("claim").rename(columns={"estimate": "ours"})
    table = table.assign(
        paper=table.claim.map(lambda name: CLAIMS[name].paper),
        verdict=table.claim.map(parts.groupby("claim").verdict.agg(lambda verdicts: overall(list(verdicts)))),
        backbone=evidence.study.backbone.label,
    )
    columns = ["claim", "paper", "ours", "ci_low", "ci_high", "verdict", "backbone", "dataset"]
    return table[columns].reset_index(drop=True)
