"""A report's settings with their bootstrap, and the effects of size, imagery, data set and phrase in them."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from pvlib_sam3.analysis.bootstrap import INTERVAL_COLUMNS, Bootstrap, Metric, intervals
from pvlib_sam3.analysis.estimate import Estimate, combine
from pvlib_sam3.metrics import METRICS
from pvlib_sam3.recipes import PROMPTS
from pvlib_sam3.results import (
    COUNTS,
    DETECTED,
    TRAINED,
    Results,
    dataset_names,
    read_acquisitions,
)
from pvlib_sam3.study import Design

FEW_HUNDRED = (200, 400)  # training sizes that count as "a few hundred tiles"

REAL, DERIVED = "between separate acquisitions", "within derived acquisitions"

MATCH_RATIO = 1.15  # the paper sets 0.15 m beside 0.145 m


class Evidence:
    """`settings` is the bootstrap's table with four more columns.

    `resolution_m` is the pixel size to the millimetre. `origin` is the real acquisition behind a setting,
    `derived` says that it was made from that one, and `altered` that it was blurred or its tones changed.
    """

    def __init__(self, results: Results, metrics: Mapping[str, Metric] | None = None) -> None:
        self.results, self.study = results, results.study
        self.backbone, self.names = self.study.backbone.name, dataset_names(read_acquisitions(results.folder))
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
        self.retrained = independent(self.external)


def independent(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.regime == "independent"]


def native(rows: pd.DataFrame) -> pd.DataFrame:
    """Each data set's first real acquisition, trained independently at its largest size."""
    rows = independent(rows[~rows.derived])
    rows = rows[rows.acquisition == rows.groupby("dataset").acquisition.transform("first")]
    return rows[rows.n_train == rows.groupby("dataset").n_train.transform("max")]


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
        altered |= (step.blur_m, step.haze, step.contrast, step.gamma) != (0, 0, 1, 1)
        acquisition = step.source
    return acquisition, altered


def headline_scores(evidence: Evidence) -> pd.DataFrame:
    """On the first acquisition: each prompt zero-shot and at its largest training size, and filled boxes."""
    primary = evidence.settings[evidence.settings.stage == "training"]
    first = primary[primary.acquisition == primary.acquisition.iloc[0]]
    rows = pd.concat([first[first.regime == "zero_shot"], native(first), first[first.regime == "no_model"]])
    table = evidence.boot.means(rows, ["prompt", "regime", "n_train"]).rename(columns={"estimate": "iou"})
    return table.assign(**{metric: rows[metric].to_numpy() for metric in ("precision", "recall", "f1")})


def early_gain(evidence: Evidence, rows: pd.DataFrame) -> Estimate:
    """IoU gained up to a few hundred tiles, less that gained after. NaN unless the design has both steps.

    A learning curve starts at zero-shot, or without one at its smallest size.
    """
    boot, settings, curve = evidence.boot, evidence.settings, ["dataset", "acquisition", "prompt"]
    untrained = dict(list(settings[settings.regime == "zero_shot"].groupby(curve)))
    leads = []
    for name, own in independent(rows).groupby(curve):
        own = pd.concat([untrained.get(name), own]).sort_values("n_train")
        knee = own[1:][own.n_train[1:].between(*FEW_HUNDRED)].tail(1)
        if len(knee) and own.n_train.max() > FEW_HUNDRED[1]:
            first, middle, last = map(boot.mean, (own.head(1), knee, own.tail(1)))
            leads.append((middle - first) - (last - middle))
    return combine(leads) if leads else boot.mean(rows.head(0))


def gain_by_step(boot: Bootstrap, rows: pd.DataFrame) -> pd.DataFrame:
    """For each prompt, the IoU added by each step up in training size."""
    rows = independent(rows)
    sizes = sorted(rows.n_train.unique())
    steps = [
        boot.differences(rows, "n_train", more, fewer, ["prompt"]).assign(tiles=f"{fewer} to {more}")
        for fewer, more in pairwise(sizes)
    ]
    return pd.concat(steps).set_index(["prompt", "tiles"]).reset_index() if steps else pd.DataFrame()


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
    fine, coarse = (end[end.setting.isin(defined.setting)] for end in (fine, coarse))
    return boot.mean(fine, metric) - boot.mean(coarse, metric)


def resolution_pairs(boot: Bootstrap, series: pd.DataFrame, metric: str) -> pd.DataFrame:
    """For each prompt, each resolution minus each coarser one."""
    pairs = []
    for fine, coarse in combinations(sorted(series.resolution_m.unique()), 2):
        both = series[series.resolution_m.isin([fine, coarse])].assign(finer_m=fine, coarser_m=coarse)
        pairs.append(
            intervals(both, ["prompt", "finer_m", "coarser_m"], partial(resolution_gain, boot, metric=metric))
        )
    return pd.concat(pairs, ignore_index=True)


def condition_groups(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The settings of acquisitions that share a resolution: real ones, then versions of one image."""
    found = {}
    for design, pool, by in ((REAL, rows[~rows.derived], []), (DERIVED, rows, ["origin"])):
        groups = [common_sizes(group) for _, group in pool.groupby(["resolution_m", *by])]
        shared = {group.resolution_m.iloc[0]: group for group in groups if group.acquisition.nunique() > 1}
        if shared:
            found[design] = pd.concat(shared.values())
    return found


def acquisition_changes(boot: Bootstrap, group: pd.DataFrame) -> pd.DataFrame:
    """For each prompt, each acquisition's IoU minus that of the first one at its resolution."""
    changes = []
    for _, rows in group.groupby("resolution_m"):
        first, *others = rows.acquisition.unique()
        changes += [
            boot.differences(rows, "acquisition", other, first, ["prompt"]).assign(pair=f"{other} − {first}")
            for other in others
        ]
    return pd.concat(changes, ignore_index=True)


def acquisition_effect(boot: Bootstrap, group: pd.DataFrame) -> Estimate:
    """The absolute IoU difference between two acquisitions, averaged over their pairs and over prompts."""
    gaps = []
    for _, rows in group.groupby("prompt"):
        means = [boot.mean(each) for _, each in rows.groupby("acquisition")]
        gaps += [abs(a - b) for a, b in combinations(means, 2)]
    return combine(gaps) if gaps else boot.mean(group.head(0))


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
                        *(external - primary).interval(),
                    )
                )
    columns = ["dataset", "acquisition", "gsd_m", "primary_gsd_m", "train_sizes", "prompt", "metric"]
    return pd.DataFrame(rows, columns=[*columns, "primary", "external", "difference", *INTERVAL_COLUMNS[1:]])


def size_and_imbalance(results: Results) -> pd.DataFrame:
    """Each real acquisition's object size and imbalance, with each prompt's IoU over its training sizes."""
    settings = independent(Evidence(results).settings)
    ground = ["dataset", "acquisition"]
    means = settings.groupby([*ground, "prompt"])[["iou", "mean_tile_iou"]].mean().unstack()
    wanted = [
        (name, prompt) for name in ("iou", "mean_tile_iou") for prompt in PROMPTS if (name, prompt) in means
    ]
    iou = means[wanted].set_axis(list(map("_".join, wanted)), axis=1).reset_index()
    real = results.acquisitions[results.acquisitions.acquisition == results.acquisitions.origin]
    described = real[
        [*ground, "role", "gsd_m", "median_m2", "q1_m2", "q3_m2", "median_px", "background_ratio"]
    ]
    return described.merge(iou, how="left", on=ground)


def detected_stage(results: Results) -> pd.DataFrame:
    """The scores that hold models on detected boxes: the controls', or in a stored report notebook 08's."""
    detected = results.scores[results.scores.condition == DETECTED]
    return results.scores[results.scores.stage.isin(detected.stage.head(1))]


def detector_scores(results: Results) -> pd.DataFrame:
    """As the box models' scores on detected boxes, but `tp`, `fp` and `fn` count the boxes themselves."""
    scores = results.scores[(results.scores.condition == DETECTED) & (results.scores.prompt == "box")]
    counts = {record["run"]: record["boxes"] for record in results.records if "boxes" in record}
    runs = [
        own.assign(**{name: counts[run][name] for name in COUNTS})
        for run, own in scores.groupby("run", sort=False)
        if run in counts
    ]
    return pd.concat(runs) if runs else scores.head(0)


def s_score(boot: Bootstrap, rows: pd.DataFrame) -> Estimate:
    """The paper's S: the mean of F1 and IoU over the settings in `rows`."""
    return (boot.mean(rows, "f1") + boot.mean(rows, "iou")) * 0.5


def phrase_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """`phrase`, `S` and its interval: the best first, and ties by name."""
    return ranking(*selection_settings(scores))


def ranking(boot: Bootstrap, rows: pd.DataFrame) -> pd.DataFrame:
    table = intervals(rows, ["phrase"], lambda group: s_score(boot, group)).rename(columns={"estimate": "S"})
    table = table.round({"S": 10}).assign(ci_low=table.ci_low.clip(0, 1), ci_high=table.ci_high.clip(0, 1))
    return table.sort_values(["S", "phrase"], ascending=[False, True], ignore_index=True)


def phrase_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """The winner's lead in S over each other phrase, with an interval and Wilcoxon-Holm."""
    from pvlib_sam3.analysis.classical import block_table, wilcoxon_holm  # pingouin is slow to import

    boot, rows = selection_settings(scores)
    winner, *others = ranking(boot, rows).phrase
    best = s_score(boot, rows[rows.phrase == winner])
    leads = intervals(rows[rows.phrase != winner], ["phrase"], lambda group: best - s_score(boot, group))
    table = block_table(rows.assign(S=(rows.f1 + rows.iou) / 2), "phrase", "S")
    tests = wilcoxon_holm(table, [(winner, other) for other in others])
    tests = tests.rename(columns={"a": "winner", "b": "phrase", "blocks": "settings"})
    tests = tests.merge(leads.rename(columns={"estimate": "lead"}), on="phrase")
    return tests[
        [
            "winner",
            "phrase",
            "lead",
            "ci_low",
            "ci_high",
            "effective_blocks",
            "per_tile",
            "settings",
            "rank_biserial",
            "p_holm",
            "note",
        ]
    ]


def selection_settings(scores: pd.DataFrame) -> tuple[Bootstrap, pd.DataFrame]:
    boot = Bootstrap(scores[scores.stage == "selection"])
    return boot, boot.settings[boot.settings.regime == "independent"]
