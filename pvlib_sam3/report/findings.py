"""A study's own findings as plain sentences, computed from its records. They open the front page."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Bootstrap
from pvlib_sam3.analysis.effects import Evidence, independent, native, of_prompt
from pvlib_sam3.analysis.estimate import Estimate
from pvlib_sam3.analysis.verdicts import MARGIN_IOU
from pvlib_sam3.recipes import FILLED_BOXES, marks_of, prompt_words
from pvlib_sam3.report.text import inert, listed, sentence
from pvlib_sam3.results import DETECTED


class Finding(NamedTuple):
    lead: str
    detail: str
    evidence: tuple[str, ...]


def findings(evidence: Evidence) -> Iterator[Finding]:
    """Up to five, on the first acquisition. One that the study cannot speak to is left out."""
    primary = evidence.settings[evidence.settings.stage == "training"]
    rows = primary[primary.acquisition == primary.acquisition.iloc[0]].dropna(subset="iou")
    untrained, trained = rows[rows.regime == "zero_shot"], native(rows)
    if not len(models := trained if len(trained) else untrained):
        return
    controls = evidence.results.scores.query("stage == 'controls'").merge(
        rows[["dataset", "acquisition"]].head(1)
    )
    boot = Bootstrap(controls) if len(controls) else None
    yield _best_prompt(evidence, models)
    yield from _give_away(evidence, models, rows, boot)
    yield from _training(evidence, trained, untrained)
    yield from _tiles(evidence, independent(rows))
    if boot and evidence.study.backbone.family.reads_language:
        yield from _phrase(evidence, boot)


def _scores(e: Evidence, rows: pd.DataFrame) -> dict[str, Estimate]:
    """Each prompt's IoU under its label, the highest first."""
    rows = rows.sort_values("iou", ascending=False)
    return {
        prompt_words(prompt, e.backbone): e.boot.mean(own)
        for prompt, own in rows.groupby("prompt", sort=False)
    }


def _best_prompt(e: Evidence, models: pd.DataFrame) -> Finding:
    scores = _scores(e, models)
    best, *others = scores
    leads = {name: (scores[best] - scores[name]).interval() for name in others}
    top = [best, *(name for name in others if leads[name].estimate < MARGIN_IOU)]
    tiles = f"With {models.n_train.max()} training tiles" if models.n_train.max() else "With no training"
    detail = f"{tiles}, IoU is {listed(f'{each.value:.2f} for {name}' for name, each in scores.items())}."
    for name in [name for name in others if name not in top][:1]:
        doubt = leads[name].says("", "", ", which this test cannot tell from chance")
        detail += f" {sentence(best)} leads {name} by {leads[name]}{doubt}."
    verb, rank = "score" if len(top) > 1 else "scores", "highest" if len(top) < len(scores) else "alike"
    lead = f"{sentence(listed(top))} {verb} {rank}."
    return Finding(
        lead if others else f"One prompt was run: {best}.", detail, ("tables/scores", "figures/prompts")
    )


def _give_away(
    e: Evidence, models: pd.DataFrame, rows: pd.DataFrame, controls: Bootstrap | None
) -> Iterator[Finding]:
    boxed, filled = models[models.prompt.map(marks_of) == "boxes"], e.boot.mean(of_prompt(rows, FILLED_BOXES))
    if not len(boxed):
        return
    name, score = next(iter(_scores(e, boxed.head(1)).items()))
    gain = (score - filled).interval()
    detail = (
        f"They are drawn from the labels. Filled in with no model they score {filled.value:.2f}, "
        f"and the {name} model changes that by {gain}."
    )
    if controls and len(
        found := of_prompt(controls.settings[controls.settings.condition == DETECTED], "box")
    ):
        origin = "the supplied boxes" if e.study.controls and e.study.controls.boxes else "a detector's boxes"
        detail += f" On {origin}, the box model of {found.n_train.max()} tiles scores {found.iou.mean():.2f}."
    share = "most" if filled.value > score.value / 2 else "part"
    yield Finding(
        f"The boxes give away {share} of the answer.", detail, ("tables/give_away", "figures/object_size")
    )


def _training(e: Evidence, trained: pd.DataFrame, untrained: pd.DataFrame) -> Iterator[Finding]:
    before, after = _scores(e, untrained), _scores(e, trained)
    gains = {name: (after[name] - before[name]).interval() for name in after if name in before}
    if not gains:
        return
    by_gain = sorted(gains, key=lambda name: -gains[name].estimate)
    helped, hurt = ([name for name in by_gain if gains[name].says("+", "-", "") == sign] for sign in "+-")
    effects = [f"{verb} {listed(names)}" for verb, names in (("helps", helped), ("hurts", hurt)) if names]
    unclear = [name for name in by_gain if name not in helped + hurt]
    doubt = f" For {listed(unclear)}, this test cannot tell the change from chance." * bool(
        effects and unclear
    )
    moves = (f"{name} from {before[name].value:.2f} to {after[name].value:.2f}" for name in by_gain)
    yield Finding(
        f"Training {', and '.join(effects)}." if effects else "This test cannot tell whether training helps.",
        f"From the published weights to {trained.n_train.max()} tiles, IoU goes: {'; '.join(moves)}." + doubt,
        ("figures/learning_curves",),
    )


def _tiles(e: Evidence, rows: pd.DataFrame) -> Iterator[Finding]:
    if rows.n_train.nunique() < 2:
        return
    largest, enough, gaining = rows.n_train.max(), {}, {}
    for prompt, own in rows.sort_values("n_train").groupby("prompt", sort=False):
        name, close = (
            prompt_words(prompt, e.backbone),
            own.n_train[own.iou >= own.iou.iloc[-1] - MARGIN_IOU].min(),
        )
        if close < largest:
            enough[name] = close
        else:
            gaining[name] = e.boot.difference(own, "n_train", largest, own.n_train.iloc[-2]).interval()
    verb = "may still be"
    if all(gain.ci_low > 0 for gain in gaining.values()):
        verb = "are still" if len(gaining) > 1 else "is still"
    leads = [f"{max(enough.values())} tiles are enough for {listed(enough)}"] if enough else []
    leads += [f"{listed(gaining)} {verb} gaining at {largest}"] * bool(gaining)
    details = [f"More tiles add under {MARGIN_IOU} to the IoU of {listed(enough)}."] * bool(enough)
    details += [f"The last step in size adds {gain} for {name}." for name, gain in gaining.items()]
    yield Finding(sentence("; ".join(leads)) + ".", " ".join(details), ("figures/gain_by_step",))


def _phrase(e: Evidence, controls: Bootstrap) -> Iterator[Finding]:
    text = of_prompt(independent(controls.settings), "text")
    own, other = (text[text.condition == condition] for condition in ("exact", "unrelated_phrase"))
    if not (len(own) and len(other)):
        return
    drop = (controls.mean(own) - controls.mean(other)).interval()
    yield Finding(
        "The text model reads its phrase."
        if drop.ci_low > 0
        else "The text model may be ignoring its phrase.",
        f"Trained on {own.n_train.max()} tiles, it scores {own.iou.mean():.2f} when asked for "
        f"“{inert(own.phrase.iloc[0])}”, and {other.iou.mean():.2f} for “{inert(other.phrase.iloc[0])}”.",
        ("tables/unrelated_phrase",),
    )
