"""The report's front page in Markdown, a function a section. Notebook 00 and the index share them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pvlib_sam3.analysis.claims import CLAIMS
from pvlib_sam3.analysis.estimate import Interval
from pvlib_sam3.analysis.verdicts import CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE, SUPPORTED, overall
from pvlib_sam3.recipes import PAPER_PROMPTS, PROMPTS, REGIME_LABELS, SEED_PHRASE, Recipe, prompt_label
from pvlib_sam3.report.text import inert
from pvlib_sam3.results import STAGE_NOTEBOOKS, Results, backbone_caveat, data_label, read_acquisitions
from pvlib_sam3.study import Design, Selection, Split

MAIN_FIGURE = "figures/prompts.png"
MAIN_CAPTION = (
    "Pooled scores of each prompt on the primary data. A small point is one trained setting, and a large one "
    "their mean with its 95% interval. A black dash is the setting at native resolution and full size. The "
    "dashed line fills the ground-truth boxes with no model."
)
MAX_NAMED = 8
VERDICTS = (SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE)

# The settings' defaults are the paper's.
PAPER_RECIPE, PAPER_DESIGN, PAPER_SELECTION = Recipe(), Design(name="paper"), Selection()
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
    if results.stages and (empty := empty_runs(results.scores)):
        lines.append(empty)
    return "\n\n".join(lines)


def empty_runs(scores: pd.DataFrame) -> str:
    """Names the runs that predict no PV on any test tile, if there are any. Spoiled prompts may do that."""
    scores = scores[scores.condition == ""]
    runs = scores[(scores.tp + scores.fp).groupby(scores.run).transform("sum") == 0].drop_duplicates("run")
    names = [
        f"{prompt_label(run.prompt, run.backbone)} on {run.dataset}/{run.acquisition} "
        f"({REGIME_LABELS[run.regime]}, {run.n_train} tiles, seed {run.seed})"
        for run in runs.head(MAX_NAMED).itertuples()
    ]
    more = ", and more" * (len(runs) > MAX_NAMED)
    return bool(names) * (
        f"> **Runs that predict nothing: {len(runs)}.** They count as 0 in means of recall, F1 and IoU, "
        f"and are left out of precision: {inert('; '.join(names))}{more}."
    )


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
    return why + " Most of the claim is untested." * (overall(list(parts.verdict)) == INCONCLUSIVE)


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
    text = f"{inert(part.estimand)}: {Interval(*part[list(Interval._fields[:5])])}"
    if pd.notna(part.get("per_tile")):
        text += f"; per tile {part.per_tile:+.3f}"
    if pd.notna(part.get("native")) and part.native != part.estimate:
        native = Interval(part.native, part.native_ci_low, part.native_ci_high, part.blocks, part.seeds)
        text += f"; at native resolution and full size {native}"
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
        own = parts[parts.claim == name]
        lines += ["", f"**{inert(name)}, {inert(own.statement.iloc[0])}:** {verdict_of(own)}.", ""]
        for _, part in own.iterrows():
            what = inert(part.estimand) if pd.isna(part.estimate) else measured(part)
            why = f": {inert(part.reason)}" if part.reason else ""
            lines.append(f"- {what}; claimed {part.rule}; *{part.verdict}*{why}.")
    return "\n".join(lines).strip()


def departures(results: Results) -> list[tuple[str, str, str]]:
    """`(setting, the paper's, ours)` for every setting that differs."""
    study, data = results.study, results.study.data
    acquisitions = read_acquisitions(results.folder)
    real = acquisitions[(acquisitions.role == "primary") & (acquisitions.acquisition == acquisitions.origin)]
    rows: list[tuple[str, Any, Any]] = [
        ("model", "SAM3", study.backbone.label),
        ("mask read-out", "instances", study.backbone.readout),
        (
            "prompts",
            _listed(PAPER_PROMPTS),
            _listed(prompt for prompt in PROMPTS if prompt in study.prompts),
        ),
        ("epochs", PAPER_RECIPE.epochs, study.training.epochs),
        ("batch size", PAPER_RECIPE.batch_size, study.training.batch_size),
        ("learning rate", PAPER_RECIPE.learning_rate, study.training.learning_rate),
        ("loss", "Dice + focal", "notebook 03's own" if results.loss_source else "Dice + focal"),
        ("tile side (px)", PAPER_DESIGN.tile_px, data.tile_px),
        ("train / validation / test tiles", _split(PAPER_DESIGN.split), _split(data.split)),
        ("how the ground is split", "anew for each year", "once for all acquisitions"),
        ("training sizes", _listed(PAPER_DESIGN.train_sizes), _listed(data.train_sizes)),
        ("regimes on the primary data", "independent, transfer, zero_shot", _listed(sorted(data.regimes))),
        ("derived acquisitions", "none", _listed(step.name for step in data.derived)),
        ("phrase", SEED_PHRASE, _phrase(results)),
        ("external sets", "bdappv, queens", _listed(sorted(design.name for design in study.external))),
    ]
    if len(real):
        resolutions = _listed(f"{gsd_m:g}" for gsd_m in sorted(set(real.gsd_m.round(3))))
        rows.append(("imagery", "aerial", "generated" if real.generated.any() else "aerial"))
        rows.append(("resolutions (m)", "0.132, 0.145, 0.25", resolutions))
    for name, grid in data.reduced.items():
        sizes, seeds = grid.train_sizes or data.train_sizes, grid.seeds or data.seeds
        ours = "not trained on" if grid.regimes == [] else f"sizes {_listed(sizes)}; seeds {_listed(seeds)}"
        rows.append((f"grid of {name}", "the same for every acquisition", ours))
    for design in study.external:
        rows.append((f"training sizes of {design.name}", "up to 700", f"up to {design.train_sizes[-1]}"))
    rows += _selection(study.selection)
    return [(name, str(paper), str(ours)) for name, paper, ours in rows if paper != ours]


def not_run(results: Results) -> list[str]:
    """A plain sentence for each data set, stage or arm that has no results."""
    study = results.study
    wanted = {
        "selection": study.selection,
        "training": True,
        "external": study.external,
        "controls": study.controls,
        "automatic": study.automatic,
    }
    lines = [f"Data set {name}: {how}" for name, how in results.absent.items()]
    for stage, notebook in STAGE_NOTEBOOKS.items():
        if stage not in results.stages:
            lines.append(f"{notebook}: " + ("no results." if wanted[stage] else "not part of this study."))
    if not (family := study.backbone.family).reads_language:
        lines.append(
            f"Zero-shot text and hybrid: not applicable, as {family.label}'s token means nothing untrained."
        )
    return lines


def _selection(selection: Selection | None) -> list[tuple[str, Any, Any]]:
    if selection is None:
        return [("prompt selection", "five candidates", "none")]
    by_model = selection.language_model is not None
    return [
        ("candidate phrases", PAPER_SELECTION.candidates, selection.candidates),
        (
            "paraphrases",
            "from a language model",
            "from a language model" if by_model else "from a fixed list",
        ),
        ("Wikidata alignment", "yes", "yes" if selection.wikidata_contact else "no"),
        (
            "selection's train / validation / test tiles",
            _split(PAPER_SELECTION.split),
            _split(selection.split),
        ),
        ("selection's training sizes", _listed(PAPER_SELECTION.train_sizes), _listed(selection.train_sizes)),
    ]


def _phrase(results: Results) -> str:
    used = set(results.stage("training").phrase) - {""} if "training" in results.stages else set()
    return _listed(sorted(used or {results.study.phrase or SEED_PHRASE}))


def _split(split: Split) -> str:
    return f"{split.train} / {split.validation} / {split.test}"


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, values)) or "none"
