"""A report's provenance, claims, departures and credit in Markdown, a function a section."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pvlib_sam3.analysis.claims import CLAIMS, PAPER_EFFECTS
from pvlib_sam3.analysis.estimate import Interval
from pvlib_sam3.analysis.verdicts import CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE, SUPPORTED, overall
from pvlib_sam3.recipes import REGIME_LABELS, prompt_label
from pvlib_sam3.report.departures import departures
from pvlib_sam3.report.exhibits import FRONT_PAGE, Exhibits, claim_anchor, links_to
from pvlib_sam3.report.text import bullets, inert, listed, markdown_table, sentence
from pvlib_sam3.results import Results, backbone_caveat, data_label, dataset_names, read_acquisitions

MAIN_FIGURE = "figures/paper_effects.png"
MAIN_CAPTION = (
    "The paper's gains from boxes and from adding text to boxes, beside this study's with 95% intervals. The "
    "paper's are means over its settings, on its own model and imagery."
)
_OUTCOMES = {
    SUPPORTED: "agrees with the claim",
    CONTRADICTED: "goes against the claim",
    INCONCLUSIVE: "leaves the claim open",
}
MAX_NAMED = 8
VERDICTS = (SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE)

INFERRED = "The paper's training sizes, and its use of BDAPPV, are inferred from the part of it that we have."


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
    if results.stages and (empty := empty_runs(results.scores, dataset_names(acquisitions))):
        lines.append(empty)
    return "\n\n".join(lines)


def empty_runs(scores: pd.DataFrame, names: Mapping[str, str]) -> str:
    """Names the runs that predict no PV on any test tile, if there are any. Spoiled prompts may do that."""
    scores = scores[scores.condition == ""]
    runs = scores[(scores.tp + scores.fp).groupby(scores.run).transform("sum") == 0].drop_duplicates("run")
    named = [
        f"{prompt_label(run.prompt, run.backbone)} on {names.get(run.dataset, run.dataset)}, "
        f"{run.acquisition} ({REGIME_LABELS[run.regime]}, {run.n_train} tiles, seed {run.seed})"
        for run in runs.head(MAX_NAMED).itertuples()
    ]
    more = ", and more" * (len(runs) > MAX_NAMED)
    return bool(named) * (
        f"> **Runs that predict nothing: {len(runs)}.** They count as 0 in means of recall, F1 and IoU, "
        f"and are left out of precision: {inert('; '.join(named))}{more}."
    )


def read_parts(folder: Path) -> pd.DataFrame:
    """Every part of every claim, as notebook 05 saved them. Empty if it has not run."""
    texts = ["claim", "reason", "statement", "paper", "evidence"]
    if not (path := folder / "tables" / "claim_parts.csv").exists():
        return pd.DataFrame(columns=texts)
    parts = pd.read_csv(path, dtype=dict.fromkeys(texts, str))
    # A stored report may hold the paper's claims by their numbers alone.
    for name in {"statement", "paper"} - set(parts):
        parts[name] = [getattr(CLAIMS[claim], name) for claim in parts.claim]
    return parts.reindex(columns=parts.columns.union(texts, sort=False)).fillna(dict.fromkeys(texts, ""))


def ledger_section(folder: Path, exhibits: Exhibits | None = None) -> str:
    """The verdicts that notebook 05 saved in `folder`, with what decided each and links to its evidence."""
    if (parts := read_parts(folder)).empty:
        return "No claim has been judged yet."
    rows, verdicts = [], []
    for name, own in parts.groupby("claim", sort=False):
        first, anchor = own.iloc[0], claim_anchor(name)
        paper = f" *The paper: {inert(first.paper)}.*" * bool(first.paper)
        links = [links_to(exhibits or {}, first.evidence.split()) * (first.verdict != NOT_TESTABLE)]
        if name in CLAIMS and exhibits and (judged := exhibits.get("tables/claims")):
            links.append(f"[every comparison]({judged.notebook}#{anchor})")
        claim = f'<a id="{anchor}"></a>**{inert(name)}** {inert(sentence(first.statement))}.{paper}'
        rows.append([claim, verdict_of(own), _why(own), ", ".join(filter(None, links))])
        verdicts.append(overall(list(own.verdict)))
    tally = listed(f"{verdicts.count(verdict)} {verdict}" for verdict in VERDICTS if verdict in verdicts)
    whose = "the paper's" if set(parts.claim) == set(CLAIMS) else "the"
    lines = [
        f"Of {whose} {len(rows)} claims, this study finds {tally}.",
        markdown_table(["Claim", "Verdict", "What this study found", "Evidence"], rows),
    ]
    tested = parts[parts.verdict != NOT_TESTABLE]
    if once := list(tested.claim[tested.seeds == 1].unique()):
        lines.append(
            f"Some settings behind {inert(listed(once))} were trained with one seed. Their training noise is "
            "estimated from other settings on the same data, so these intervals are less sure than the rest."
        )
    return "\n\n".join(lines)


def departures_section(results: Results) -> str:
    rows = ((inert(sentence(name)), inert(paper), inert(ours)) for name, paper, ours in departures(results))
    table = markdown_table(["Setting", "The paper", "This study"], rows)
    return f"{table}\n\n{INFERRED}\n\n{bullets(map(inert, results.study.notes))}"


def not_run_section(results: Results) -> str:
    return bullets(map(inert, not_run(results))) or "Every stage and data set of the study has results."


def credit_section(results: Results) -> str:
    used = [each for name, each in results.credits.items() if name not in results.absent]
    lines = [f"{each['label']}: {each['credit'].removesuffix('.')}." for each in used if each["credit"]]
    return bullets(
        map(inert, [*lines, "The claims and the paper's figures: Blushtein-Livnon et al., arXiv 2608.10801."])
    )


def _why(parts: pd.DataFrame) -> str:
    """The first comparison, the one that decided the verdict if that is another, and how many were made."""
    first, verdict = parts.iloc[0], overall(list(parts.verdict))
    if verdict == NOT_TESTABLE:
        return f"{_untested(first)}."
    lines = [measured(first, in_full=False)]
    for papers in PAPER_EFFECTS.get(first.claim, ())[:1]:
        where = "inside" if first.ci_low <= papers <= first.ci_high else "outside"
        lines.append(f"The paper's {papers:+.2f} lies {where} that interval")
    deciding = parts[parts.verdict == verdict].head(1)
    if first.verdict != verdict and len(deciding):
        lines.append(
            f"But {measured(deciding.iloc[0].drop('native', errors='ignore'), in_full=False, starts=False)}, "
            f"which {_OUTCOMES[verdict]}"
        )
    made = int((parts.verdict != NOT_TESTABLE).sum())
    if made < len(parts):
        lines.append(f"Only {made} of the claim's {len(parts)} comparisons could be made")
    elif verdict == SUPPORTED and made > 1:
        lines.append(
            "Both comparisons agree with the claim"
            if made == 2
            else f"All {made} comparisons agree with the claim"
        )
    return ". ".join(lines) + "."


def _untested(part: pd.Series) -> str:
    return inert(sentence(re.sub("^needs", "this needs", part.reason)))


def measured(part: pd.Series, in_full: bool = True, starts: bool = True) -> str:
    """A row of `judge_parts` as a sentence with its estimate and interval, less the full stop."""
    what = inert(sentence(part.estimand) if starts else part.estimand)
    text = f"{what} is {Interval(*part[list(Interval._fields[:5])])}"
    if in_full and pd.notna(part.get("per_tile")):
        text += f", or {part.per_tile:+z.3f} per tile".replace("-", "−")
    if pd.notna(part.get("native")) and part.native != part.estimate:
        native = Interval(part.native, part.native_ci_low, part.native_ci_high, part.blocks, part.seeds)
        text += (
            f"; at native resolution and full size, {native if in_full else str(native).partition(' ')[0]}"
        )
    return text + (f"; **{part.empty_runs} of its runs predict nothing**" if part.get("empty_runs") else "")


def verdict_of(parts: pd.DataFrame) -> str:
    """One claim's verdict in Markdown. Support that leaves a part untested says so."""
    verdicts = list(parts.verdict)
    partial = overall(verdicts) == SUPPORTED and NOT_TESTABLE in verdicts
    return f"**{overall(verdicts)}**" + (" where testable" if partial else "")


def reading(parts: pd.DataFrame, *claims: str) -> str:
    """Markdown that gives each of `claims` its verdict, and each of its parts a line."""
    lines = []
    for name in claims:
        own, anchor = parts[parts.claim == name], claim_anchor(name)
        link = f"[{inert(name)}]({FRONT_PAGE}#{anchor})"
        title = f'<a id="{anchor}"></a>**{link}: {inert(sentence(own.statement.iloc[0]))}.**'
        lines += ["", f"{title} The verdict is {verdict_of(own)}.", ""]
        unmeasured = own.estimate.isna()
        for _, part in own[~(unmeasured & own.reason.where(unmeasured).duplicated())].iterrows():
            what = (
                inert(sentence(part.estimand)) + " was not measured"
                if pd.isna(part.estimate)
                else measured(part)
            )
            if part.verdict == NOT_TESTABLE:
                lines.append(f"- {what}. {_untested(part)}.")
            else:
                margin = f"The claim needs it {part.rule}. " * part.rule.startswith("below")
                lines.append(f"- {what}. {margin}This {_OUTCOMES[part.verdict]}.")
    return "\n".join(lines).strip()


def not_run(results: Results) -> list[str]:
    """A plain sentence for each data set, stage or arm of the study that has no results."""
    study = results.study
    wanted = {
        "selection": study.selection and "Prompt selection",
        "training": "The training",
        "external": len(study.external) > len(results.absent) and "The work on external data",
        "controls": study.controls and "The set of controls",
        "automatic": study.automatic and "The automatic model",
    }
    lines = [f"{results.name_of(name)}: not run, as its files were not at hand." for name in results.absent]
    lines += [
        f"{what} has no results in this report."
        for stage, what in wanted.items()
        if what and stage not in results.stages
    ]
    if not (family := study.backbone.family).reads_language:
        lines.append(f"Zero-shot text and hybrid do not apply, as {family.label} reads no phrase.")
    return lines
