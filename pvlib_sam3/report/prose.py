"""Sentences computed from results, so that a notebook's prose stays true on other data."""

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Interval
from pvlib_sam3.analysis.claims import CLAIMS
from pvlib_sam3.analysis.verdicts import NOT_TESTABLE, SUPPORTED, overall
from pvlib_sam3.report.text import inert


def measured(part: pd.Series) -> str:
    """A row of `judge_parts` as its estimand, estimate and interval."""
    if pd.isna(part.estimate):
        return "–"
    return f"{inert(part.estimand)}: {Interval(*part[list(Interval._fields)])}"


def verdict_of(parts: pd.DataFrame) -> str:
    """One claim's verdict in Markdown. Support that leaves a part untested says so."""
    verdicts = list(parts.verdict)
    partial = overall(verdicts) == SUPPORTED and NOT_TESTABLE in verdicts
    return f"**{overall(verdicts)}**" + (" where testable" if partial else "")


def reading(parts: pd.DataFrame, *claims: str) -> str:
    """Markdown that gives each of `claims` its verdict, and each of its parts a line."""
    lines = []
    for name in claims:
        own = parts[parts.claim == name]
        lines += ["", f"**{name}, {inert(CLAIMS[name].statement)}:** {verdict_of(own)}.", ""]
        for _, part in own.iterrows():
            what = inert(part.estimand) if pd.isna(part.estimate) else measured(part)
            why = f": {inert(part.reason)}" if part.reason else ""
            lines.append(f"- {what}; claimed {part.rule}; *{part.verdict}*{why}.")
    return "\n".join(lines).strip()
