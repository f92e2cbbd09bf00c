"""The report's front page in Markdown, a function a section. Notebook 00 and the index share them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from pvlib_sam3.analysis.bootstrap import Interval
from pvlib_sam3.analysis.claims import CLAIMS
from pvlib_sam3.analysis.verdicts import CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE, SUPPORTED, overall
from pvlib_sam3.report.departures import INFERRED, departures, not_run
from pvlib_sam3.report.text import inert
from pvlib_sam3.results import Results, backbone_caveat, data_label, read_acquisitions

MAIN_FIGURE = "figures/prompts.png"
MAIN_CAPTION = (
    "Pooled scores of each prompt on the primary data. A small point is one trained setting, and a large one "
    "their mean with its 95% interval. The dashed line fills the ground-truth boxes with no model."
)
VERDICTS = (SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE)


def provenance_section(results: Results) -> str:
    study, acquisitions = results.study, read_acquisitions(results.folder)
    present = list(acquisitions.dataset.unique()) or None
    data = data_label(study, acquisitions, present)
    lines = [f"**Model:** {inert(study.backbone.label)}. **Data:** {inert(data)}."]
    if caveat := backbone_caveat(study):
        first, _, rest = caveat.partition(". ")
        lines.append(f"> **{first}.** {rest}")
    if acquisitions.generated.any():
        lines.append("> **Generated imagery.** Its results test the code, and say nothing of real PV.")
    return "\n\n".join(lines)


def ledger_section(folder: Path) -> str:
    """The ledger that notebook 05 saved in `folder`, with what decided each verdict."""
    paths = [folder / "tables" / f"{name}.csv" for name in ("claims", "claim_parts")]
    if not all(path.exists() for path in paths):
        return "No claim has been judged yet: notebook 05\\_statistics has not run."
    claims, parts = (
        pd.read_csv(path, dtype=dict.fromkeys(["claim", "reason", "statement", "paper"], str))
        for path in paths
    )
    if "statement" not in parts:  # a stored report may hold the paper's claims by their numbers alone
        parts["statement"] = [CLAIMS[name].statement for name in parts.claim]
    claims = claims.fillna({"paper": ""})
    rows = []
    for claim in claims.itertuples():
        own = parts[parts.claim == claim.claim]
        statement = f"**{inert(claim.claim)}** {inert(own.statement.iloc[0])}"
        rows.append([statement, inert(claim.paper), measured(own.iloc[0]), verdict_of(own), _why(own)])
    whose = "the paper's" if set(claims.claim) == set(CLAIMS) else "the"
    lines = [
        f"Of {whose} {len(claims)} claims: {_tally(claims)}.",
        _table(["Claim", "The paper", "This study", "Verdict", "Why"], rows),
    ]
    tested = parts[parts.verdict != NOT_TESTABLE]
    if once := inert(", ".join(tested.claim[tested.seeds == 1].unique())):
        lines.append(
            f"Some settings behind {once} were trained with one seed. Their training noise is estimated from "
            "other settings on the same data, so these intervals are less sure than the rest."
        )
    return "\n\n".join(lines)


def departures_section(results: Results) -> str:
    table = _table(["Setting", "The paper", "This study"], (map(inert, row) for row in departures(results)))
    return f"{table}\n\n{INFERRED}\n\n{_bullets(results.study.notes)}"


def not_run_section(results: Results) -> str:
    return _bullets(not_run(results)) or "Every stage and data set of the study has results."


def credit_section(results: Results) -> str:
    acquisitions = read_acquisitions(results.folder).reindex(columns=["label", "credit"])
    credits = acquisitions.dropna().drop_duplicates()
    lines = [f"{row.label}: {row.credit}" for row in credits.itertuples() if row.credit]
    return _bullets(
        [*lines, "The claims and the paper's figures: Blushtein-Livnon et al., arXiv 2608.10801."]
    )


def _why(parts: pd.DataFrame) -> str:
    headline = parts.iloc[0]
    if headline.verdict == NOT_TESTABLE:
        return inert(headline.reason)
    if len(parts) == 1:
        return f"claimed {headline.rule}"
    why = f"Parts: {_tally(parts)}."
    for verdict in (CONTRADICTED, INCONCLUSIVE):
        for index, part in parts[parts.verdict == verdict].iterrows():
            what = "the headline" if index == headline.name else measured(part)
            return f"{why} Decided by {what}, claimed {part.rule}."
    return why


def _tally(table: pd.DataFrame) -> str:
    counts = table.verdict.value_counts()
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict in counts)


def _table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, [":--"] * len(header), *rows])


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {inert(line)}" for line in lines)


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
        lines += ["", f"**{inert(name)}, {inert(own.statement.iloc[0])}:** {verdict_of(own)}.", ""]
        for _, part in own.iterrows():
            what = inert(part.estimand) if pd.isna(part.estimate) else measured(part)
            why = f": {inert(part.reason)}" if part.reason else ""
            lines.append(f"- {what}; claimed {part.rule}; *{part.verdict}*{why}.")
    return "\n".join(lines).strip()
