"""The paper's claims, each as the estimands that would bear it out. docs/claims.md gives the reasons."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pvlib_sam3.analysis.bootstrap import Bootstrap, matched
from pvlib_sam3.analysis.effects import (
    FEW_HUNDRED,
    Evidence,
    acquisition_effect,
    condition_groups,
    detected_stage,
    detector_scores,
    early_gain,
    independent,
    matches,
    native,
    of_prompt,
    ranking,
    resolution_gain,
    resolution_series,
    s_score,
    selection_settings,
)
from pvlib_sam3.analysis.estimate import Estimate
from pvlib_sam3.analysis.verdicts import Claim, Part
from pvlib_sam3.recipes import METRIC_LABELS, SEED_PHRASE, prompt_words
from pvlib_sam3.results import DETECTED

GUIDED = ("box", "hybrid")
FINE_M = 0.15  # the paper finds no acquisition effect only on imagery finer than this
# The paper's mean gains, in the order of the parts of C2 and C3.
PAPER_EFFECTS = {"C2": (0.21, 0.22, 0.14), "C3": (0.08, 0.11, 0.03)}
# The paper's detector, by pixel size in metres.
PAPER_DETECTOR = {
    0.132: {"recall": 0.898, "precision": 0.869},
    0.145: {"recall": 0.850, "precision": 0.831},
    0.25: {"recall": 0.793, "precision": 0.789},
}


def _best_phrase(e: Evidence) -> Iterator[Part]:
    data, estimand = [e.study.data.name], f"the score S of “{SEED_PHRASE}” minus that of "
    if "selection" not in e.results.stages:
        yield Part(estimand + "the best other phrase", None, data, "prompt selection was not run")
        return
    boot, rows = selection_settings(e.results.scores)
    claimed = rows.phrase.str.casefold() == SEED_PHRASE
    for phrase in ranking(boot, rows[~claimed]).phrase:
        lead = s_score(boot, rows[claimed]) - s_score(boot, rows[rows.phrase == phrase])
        needs = f'"{SEED_PHRASE}" was not a candidate'
        yield Part(f"{estimand}“{phrase}”", lead, data, needs, barred=_no_language(e))


def _boxes_beat_text(e: Evidence) -> Iterator[Part]:
    for metric in ("iou", "recall", "precision"):
        yield _beats(e, e.primary, "box", "text", metric)


def _hybrid_beats_boxes(e: Evidence) -> Iterator[Part]:
    for metric in ("f1", "recall", "precision"):
        yield _beats(e, e.primary, "hybrid", "box", metric)


def _narrower_spread(e: Evidence) -> Iterator[Part]:
    for prompt in GUIDED:
        rows, narrowing = matched(e.primary, "prompt", ["text", prompt]), None
        if len(of_prompt(rows, "text")) >= 3:
            narrowing = spread(e, of_prompt(rows, "text")) - spread(e, of_prompt(rows, prompt))
        needs = f"needs three trained settings of text and {prompt}"
        yield Part(
            f"the spread of text's IoU over settings minus that of {prompt}",
            narrowing,
            _names(rows),
            needs,
            barred=_no_language(e),
        )


def spread(e: Evidence, rows: pd.DataFrame) -> Estimate:
    """The sample standard deviation of IoU over settings."""
    return e.boot.mean(rows, reduce=lambda values, axis: np.std(values, axis=axis, ddof=1))


def _recall_suffers_most(e: Evidence) -> Iterator[Part]:
    def lean(rows: pd.DataFrame) -> Estimate:
        recall, precision = (
            e.boot.difference(rows, "prompt", "box", "text", m) for m in ("recall", "precision")
        )
        return recall - precision

    rows = e.primary.dropna(subset="precision")
    needs = "needs trained text and box models that predict something"
    yield Part(
        "what text loses to box in recall minus what it loses in precision",
        lean(rows),
        _names(rows),
        needs,
        barred=_no_language(e),
        native=lean(native(rows)),
    )


def _few_hundred_suffice(e: Evidence) -> Iterator[Part]:
    yield _early_gain(e, e.primary, "all prompts")
    for prompt in e.primary.prompt.unique():
        yield _early_gain(e, of_prompt(e.primary, prompt), prompt_words(prompt, e.backbone))


def _transfer_helps_little(e: Evidence) -> Iterator[Part]:
    rows = e.primary if (e.primary.regime == "transfer").any() else e.external
    rows = matched(rows, "regime", ["transfer", "independent"])
    text, few = of_prompt(rows, "text"), FEW_HUNDRED[0]
    for who, subset, small in (
        ("box and hybrid", of_prompt(rows, *GUIDED), True),
        (f"text under {few} tiles", text[text.n_train < few], False),
        (f"text from {few} tiles", text[text.n_train >= few], True),
    ):
        gain = e.boot.difference(subset, "regime", "transfer", "independent")
        needs = f"needs both regimes for {who}"
        yield Part(
            f"the IoU that transfer adds for {who}",
            gain,
            _names(rows),
            needs,
            small,
            _no_language(e) * who.startswith("text"),
        )


def _resolution_helps(e: Evidence) -> Iterator[Part]:
    design, rows = _preferred(resolution_series(e.primary), e.primary)
    data, needs = _names(rows), "needs two resolutions with a shared training size"
    yield Part(
        f"IoU at the finest resolution minus the coarsest{design}", resolution_gain(e.boot, rows), data, needs
    )
    lean = resolution_gain(e.boot, rows, "recall") - resolution_gain(e.boot, rows, "precision")
    yield Part(
        "that gain in recall minus the gain in precision",
        lean,
        data,
        "needs two resolutions with predictions",
    )
    levels, bend = sorted(rows.resolution_m.dropna().unique()), None
    if len(levels) > 2:
        middle = levels[len(levels) // 2]
        first, second = rows[rows.resolution_m >= middle], rows[rows.resolution_m <= middle]
        bend = resolution_gain(e.boot, first) - resolution_gain(e.boot, second)
    yield Part(
        "the IoU gained from coarse to middle minus that from middle to fine",
        bend,
        data,
        "needs three resolutions",
    )


def _text_needs_resolution(e: Evidence) -> Iterator[Part]:
    yield from _sensitivity_order(e, e.primary)


def _acquisitions_matter(e: Evidence) -> Iterator[Part]:
    design, rows = _preferred(condition_groups(e.primary), e.primary)
    data = _names(rows)
    coarse = rows[rows.resolution_m == rows.resolution_m.max()]
    fine = rows[rows.resolution_m == rows.resolution_m.min()]
    text, guided = (acquisition_effect(e.boot, of_prompt(coarse, *prompts)) for prompts in (["text"], GUIDED))
    needs = "needs two acquisitions at one resolution, with text and boxes"
    yield Part(
        f"the acquisition's effect on text minus that on box and hybrid{design}",
        text - guided,
        data,
        needs,
        barred=_no_language(e),
    )
    several, at_fine = rows.resolution_m.nunique() > 1, acquisition_effect(e.boot, fine)
    fading = acquisition_effect(e.boot, coarse) - at_fine if several else None
    yield Part(
        "that effect at the coarsest resolution minus the finest",
        fading,
        data,
        "needs such pairs at two resolutions",
    )
    vanishing = at_fine if several and fine.resolution_m.max() <= FINE_M else None
    needs = f"needs a second such pair at {FINE_M} m or finer"
    yield Part("that effect at the finest resolution", vanishing, data, needs, small=True)


def _holds_elsewhere(e: Evidence) -> Iterator[Part]:
    if e.retrained.empty:
        yield Part("box minus text in IoU", None, [], "no external set was retrained on")
        return
    if e.retrained.dataset.nunique() > 1:
        yield _beats(e, e.retrained, "box", "text", "iou", " over all external sets")
    for name, rows in e.retrained.groupby("dataset", sort=False):
        yield _beats(e, rows, "box", "text", "iou", f" on {e.names[name]}")
        yield _beats(e, rows, "hybrid", "box", "iou", f" on {e.names[name]}")
        yield _early_gain(e, rows, e.names[name])
    yield from _sensitivity_order(e, e.retrained[~e.retrained.derived])


def _easier_data_score_higher(e: Evidence) -> Iterator[Part]:
    estimand = "IoU on the easier data minus the harder (at one resolution)"
    if not (found := matches(e)):
        yield Part(estimand, None, [], "needs a retrained external set of like resolution and training size")
        return
    harder, easier = found[0]
    data = _names(harder) + _names(easier)
    described = e.results.acquisitions.set_index(["dataset", "acquisition"])[
        ["median_m2", "background_ratio"]
    ]
    traits = [
        rows.join(described, on=["dataset", "acquisition"])[described.columns].mean() for rows in found[0]
    ]
    larger, sparser = np.sign(traits[1] - traits[0])
    if not larger * sparser < 0:
        yield Part(estimand, None, data, "neither set has both the larger objects and the milder imbalance")
        return
    if larger < 0:
        harder, easier = easier, harder
    yield Part(estimand, e.boot.mean(easier) - e.boot.mean(harder), data, "needs a defined IoU on both sets")
    wide, narrow = (abs(e.boot.difference(rows, "prompt", "box", "text")) for rows in (harder, easier))
    yield Part(
        "the gap between box and text on the harder data minus the easier",
        wide - narrow,
        data,
        "needs text and box",
        barred=_no_language(e),
    )


def _detector_supplies_boxes(e: Evidence) -> Iterator[Part]:
    data, controls = [e.study.data.name], detected_stage(e.results)
    if controls.empty:
        yield Part("box on detected boxes minus text in IoU", None, data, "no detector was run")
        return
    if len(boxes := detector_scores(e.results)):
        boot = Bootstrap(boxes)
        for metric, lowest in PAPER_DETECTOR[max(PAPER_DETECTOR)].items():
            ours = boot.mean(boot.settings, metric)
            estimand = f"the detector's {metric} ({ours.value:.3f}) minus the paper's lowest ({lowest})"
            yield Part(estimand, ours - lowest, data, "the detector found nothing")
    boot = Bootstrap(controls)
    trained = independent(boot.settings[boot.settings.dataset == data[0]])
    text = of_prompt(
        trained[trained.condition == ("exact" if "exact" in set(trained.condition) else "")], "text"
    )
    detected = trained[(trained.condition == DETECTED) & trained.acquisition.isin(text.acquisition)]
    for prompt in GUIDED:
        gain = boot.mean(of_prompt(detected, prompt)) - boot.mean(text)
        needs = f"needs trained text and {prompt} models"
        yield Part(f"{prompt} on detected boxes minus text in IoU", gain, data, needs, barred=_no_language(e))


def _beats(e: Evidence, rows: pd.DataFrame, a: str, b: str, metric: str, where: str = "") -> Part:
    gain = e.boot.difference(rows, "prompt", a, b, metric)
    needs = f"needs trained {a} and {b} models" + (" that predict something" if metric == "precision" else "")
    on_native = e.boot.difference(native(rows), "prompt", a, b, metric)
    return Part(
        f"{a} minus {b} in {METRIC_LABELS[metric]}{where}",
        gain,
        _names(rows),
        needs,
        barred=_no_language(e),
        native=on_native,
    )


def _early_gain(e: Evidence, rows: pd.DataFrame, who: str) -> Part:
    needs = "needs a training size of {} to {} tiles, one above, and one below or zero-shot".format(
        *FEW_HUNDRED
    )
    estimand = f"the IoU gained up to a few hundred tiles minus that gained after ({who})"
    return Part(estimand, early_gain(e, rows), _names(rows), needs)


def _sensitivity_order(e: Evidence, trained: pd.DataFrame) -> Iterator[Part]:
    design, rows = _preferred(resolution_series(trained), trained)
    for more, less in (("text", "box"), ("box", "hybrid")):
        a, b = (abs(resolution_gain(e.boot, of_prompt(rows, prompt))) for prompt in (more, less))
        needs = f"needs {more} and {less} at two resolutions with a shared training size"
        yield Part(
            f"the change of {more}'s IoU with resolution minus that of {less}{design}",
            a - b,
            _names(rows),
            needs,
            barred=_no_language(e),
        )


def _preferred(designs: dict[str, pd.DataFrame], trained: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The paper's kind of comparison where there is one, and otherwise the derived kind."""
    return next(((f" ({design})", rows) for design, rows in designs.items()), ("", trained.head(0)))


def _no_language(e: Evidence) -> str:
    return (
        ""
        if (family := e.study.backbone.family).reads_language
        else f"on {family.label} a phrase is only a learned constant"
    )


def _names(rows: pd.DataFrame) -> list[str]:
    return list(rows.dataset.unique())


_PAIRS = ("tables/pairwise", "figures/paper_effects")
_RESOLUTION = ("tables/resolution_gain", "figures/resolution_gain", "figures/resolution_gain_derived")
CLAIMS = {
    "C1": Claim(
        f'"{SEED_PHRASE}" is the best phrase',
        "S = 0.85, significantly above the rest",
        _best_phrase,
        evidence=("tables/phrase_tests", "figures/phrases"),
    ),
    "C2": Claim(
        "Boxes beat text", "IoU +0.21, recall +0.22, precision +0.14", _boxes_beat_text, evidence=_PAIRS
    ),
    "C3": Claim(
        "Hybrid beats boxes", "F1 +0.08, recall +0.11, precision +0.03", _hybrid_beats_boxes, evidence=_PAIRS
    ),
    "C4": Claim(
        "Spatial guidance narrows the spread across settings",
        "stated in words",
        _narrower_spread,
        evidence=("tables/spread", "figures/prompts"),
    ),
    "C5": Claim(
        "Text loses more recall than precision",
        "recall 0.22 against precision 0.14",
        _recall_suffers_most,
        evidence=_PAIRS,
    ),
    "C6": Claim(
        "A few hundred tiles give most of the gain",
        "stated in words",
        _few_hundred_suffice,
        evidence=("tables/gain_by_step", "figures/gain_by_step"),
    ),
    "C7": Claim(
        "Transfer helps little, and only text with few tiles",
        "stated in words",
        _transfer_helps_little,
        evidence=("tables/transfer", "figures/transfer", "tables/equal_steps"),
    ),
    "C8": Claim(
        "Finer resolution helps, mostly recall and IoU, with diminishing returns",
        "median object 69, 205, 248 px",
        _resolution_helps,
        evidence=_RESOLUTION,
    ),
    "C9": Claim(
        "Text is the most sensitive to resolution, hybrid the least",
        "significant interaction",
        _text_needs_resolution,
        evidence=_RESOLUTION,
    ),
    "C10": Claim(
        "Acquisition effects are largest at coarse resolution and with text",
        "none at 0.132 m",
        _acquisitions_matter,
        evidence=("tables/acquisition_effects", "figures/conditions", "figures/conditions_derived"),
    ),
    "C11": Claim(
        "The order of prompts, C6 and C9 hold on external data",
        "on all three sets",
        _holds_elsewhere,
        external=True,
        evidence=("tables/external_prompts", "figures/external_gaps"),
    ),
    "C12": Claim(
        "Larger objects and milder imbalance score higher, with smaller gaps between prompts",
        "median 4.33 against 18.6–25.1 m²; 1:207 against 1:21–1:75",
        _easier_data_score_higher,
        external=True,
        evidence=("tables/matched_resolution", "figures/external_gaps"),
    ),
    "C13": Claim(
        "A detector can supply the boxes",
        "recall 0.79–0.90, precision 0.79–0.87",
        _detector_supplies_boxes,
        evidence=("tables/detector", "figures/detector", "tables/detected_boxes"),
    ),
}
