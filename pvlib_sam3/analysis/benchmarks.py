"""The primary data beside the external sets: object size, class imbalance, and scores at one resolution."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pvlib_sam3.analysis.evidence import Evidence, common_sizes, independent, of_prompt
from pvlib_sam3.metrics import METRICS
from pvlib_sam3.results import Results
from pvlib_sam3.settings import PROMPTS

MATCH_RATIO = 1.15  # the paper sets 0.15 m beside 0.145 m


class Match(NamedTuple):
    """Independent settings of an external acquisition and of the primary ones nearest in resolution."""

    primary: pd.DataFrame
    external: pd.DataFrame


def matches(evidence: Evidence) -> list[Match]:
    """Every external acquisition with a like resolution and a shared training size, the closest first."""
    primary = independent(evidence.primary[~evidence.primary.derived]).dropna(subset="gsd_m")
    found = []
    for _, external in evidence.external[~evidence.external.derived].groupby(["dataset", "acquisition"]):
        distance = np.abs(np.log(primary.resolution_m / external.resolution_m.iloc[0]))
        rows = common_sizes(pd.concat([primary[distance == distance.min()], external]))
        match = Match(rows[rows.stage == "training"], rows[rows.stage == "external"])
        if distance.min() <= np.log(MATCH_RATIO) and len(match.external):
            found.append((distance.min(), match))
    return [match for _, match in sorted(found, key=lambda pair: pair[0])]


def matched_resolution(results: Results) -> pd.DataFrame:
    """External minus primary scores at a like resolution, averaged over the training sizes both have.

    A row per external acquisition, prompt and metric. Empty where nothing matches.
    """
    evidence = Evidence(results)
    rows = []
    for match in matches(evidence):
        first = match.external.iloc[0]
        sizes = ", ".join(map(str, sorted(match.external.n_train.unique())))
        where = (first.dataset, first.acquisition, first.gsd_m, match.primary.gsd_m.mean(), sizes)
        for prompt in match.external.prompt.unique():
            for metric in METRICS:
                primary, external = (evidence.boot.mean(of_prompt(side, prompt), metric) for side in match)
                rows.append(
                    (
                        *where,
                        prompt,
                        metric,
                        primary.value,
                        external.value,
                        *(external - primary).interval()[:3],
                    )
                )
    columns = ["dataset", "acquisition", "gsd_m", "primary_gsd_m", "train_sizes", "prompt", "metric"]
    return pd.DataFrame(rows, columns=[*columns, "primary", "external", "difference", "ci_low", "ci_high"])


def size_and_imbalance(results: Results) -> pd.DataFrame:
    """Each real acquisition's object size and imbalance, with each prompt's IoU over its training sizes."""
    settings = independent(Evidence(results).settings)
    ground = ["dataset", "acquisition"]
    iou = settings.groupby([*ground, "prompt"]).iou.mean().unstack()
    iou = iou[[prompt for prompt in PROMPTS if prompt in iou]].add_prefix("iou_").reset_index()
    real = results.acquisitions[results.acquisitions.acquisition == results.acquisitions.origin]
    described = real[
        [*ground, "role", "gsd_m", "median_m2", "q1_m2", "q3_m2", "median_px", "background_ratio"]
    ]
    return described.merge(iou, how="left", on=ground)
