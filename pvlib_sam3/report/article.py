"""The front page in Markdown: a short paper, from the question to the credit."""

import re
from collections.abc import Mapping
from urllib.parse import quote

import pandas as pd

from pvlib_sam3.analysis.effects import Evidence, headline_scores
from pvlib_sam3.recipes import REGIME_LABELS, prompt_label
from pvlib_sam3.report import front
from pvlib_sam3.report.exhibits import Exhibits, caption, links_to
from pvlib_sam3.report.explorer import EXPLORER, HIDDEN
from pvlib_sam3.report.findings import findings
from pvlib_sam3.report.tables import readable
from pvlib_sam3.report.text import bullets, inert, listed, markdown_table, sentence
from pvlib_sam3.results import Results, read_acquisitions

GUIDE = "00_overview.ipynb"
_GIVEN = {
    "text": "a phrase (*text*)",
    "box": "a box around each installation (*box*)",
    "hybrid": "both phrase and boxes (*hybrid*)",
    "point": "a click on each (*point*)",
    "none": "nothing (*no prompt*)",
}


def article(results: Results, titles: Mapping[str, str], exhibits: Exhibits) -> str:
    """`titles` are those of the report's notebooks, by file."""
    study, evidence = results.study, Evidence(results) if "training" in results.stages else None
    rules = f" [The rules and terms]({GUIDE}) say how a verdict is reached." * (GUIDE in titles)
    judged = not front.read_parts(results.folder).empty
    sections = {
        "Findings": _findings(evidence, exhibits) if evidence else "",
        "What was run": _what_was_run(results) if evidence else "",
        "Scores": _scores(evidence, exhibits) if evidence else "",
        "Beside the paper": _main_figure(results, exhibits),
        "The paper's claims": judged
        * (
            "A claim is *supported* if the intervals of its comparisons lie on the claimed side, "
            f"*contradicted* if one lies wholly on the other, and otherwise *inconclusive*.{rules} "
            + front.ledger_section(results.folder, exhibits)
        ),
        "Departures from the paper": front.departures_section(results),
        "Not run": front.not_run_section(results),
        "The notebooks": bullets(f"[{title}]({quote(file)})" for file, title in titles.items())
        + _other_tables(results, exhibits)
        + "\n\n[study.yaml](study.yaml) holds every setting that bears on a result.",
        "Credit": front.credit_section(results),
    }
    sections = {heading: text.strip() for heading, text in sections.items() if text}
    contents = " · ".join(f"[{heading}](#{slug(heading)})" for heading in sections)
    head = [
        f"# {inert(study.title or study.name)}",
        _question(results) if evidence else "",
        front.provenance_section(results),
        contents,
    ]
    return (
        "\n\n".join([*filter(None, head), *(f"## {heading}\n\n{text}" for heading, text in sections.items())])
        + "\n"
    )


def slug(heading: str) -> str:
    """A heading's anchor on a git host."""
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def _question(results: Results) -> str:
    study = results.study
    given = [
        _GIVEN[prompt if prompt_label(prompt, study.backbone.name) == prompt else "none"]
        for prompt in study.prompts
    ]
    return (
        f"**Which prompt best gets {inert(study.backbone.label)} to outline solar (PV) installations in "
        "aerial imagery, and how many labelled tiles does it need?** The model is given "
        f"{listed(given).replace(' and both', ', or both')}. Scores are intersection over union (IoU) with "
        "the labels, from 0 to 1, with 95% confidence intervals (CI)."
    )


def _findings(evidence: Evidence, exhibits: Exhibits) -> str:
    lines = []
    for place, (lead, detail, names) in enumerate(findings(evidence), 1):
        links = links_to(exhibits, names)
        lines.append(f"{place}. **{lead}** {detail}" + f" ({links})" * bool(links))
    return "\n".join(lines)


def _what_was_run(results: Results) -> str:
    study, data, described = results.study, results.study.data, read_acquisitions(results.folder)
    if not len(first := described[described.role == "primary"].head(1)):
        return ""
    seeds = f"{len(data.seeds)} seeds" if len(data.seeds) > 1 else "one seed"
    lines = [
        f"{inert(study.backbone.label)} was trained on {listed(data.train_sizes)} tiles of "
        f"{inert(first.label.item())}, at {first.gsd_m.item():.3g} m a pixel, for {study.training.epochs} "
        f"epochs with {seeds}. Its image encoder stayed frozen. Each model was scored on the same "
        f"{data.split.test} test tiles, from ground that no model trained on."
    ]
    others = described[described.role == "primary"].acquisition[1:]
    external = described[described.role == "external"].label.unique()
    if len(others):
        lines.append(f"The study also covers these acquisitions of that ground: {inert(listed(others))}.")
    if len(external):
        lines.append(f"It was repeated on {inert('; '.join(external))}.")
    lines.append(
        "The design follows Blushtein-Livnon et al. (arXiv 2608.10801), who studied SAM3 in the Negev."
    )
    looking = (
        f"The [tile explorer]({EXPLORER}), opened in a browser, shows each prompt's mask on each test tile."
    )
    last = [looking] * bool(results.explorer) + [HIDDEN] * (not study.show_imagery)
    return " ".join(lines) + "\n\n" + " ".join(last)


def _scores(evidence: Evidence, exhibits: Exhibits) -> str:
    scores = headline_scores(evidence)
    named = {
        "prompt": [prompt_label(prompt, evidence.backbone) for prompt in scores.prompt],
        "training": (scores.n_train.astype(str) + " tiles").where(
            scores.n_train > 0, scores.regime.map(REGIME_LABELS)
        ),
    }
    table = readable(
        pd.DataFrame(named).join(scores[["iou", "ci_low", "ci_high", "per_tile", "precision", "recall"]]), 2
    )
    text = (
        f"Test scores of {evidence.study.backbone.label} on {evidence.names[evidence.study.data.name]}. IoU "
        "is pooled over all pixels; per tile, every tile weighs the same. Zero-shot is the published model "
        "with no training."
    )
    return f"{_caption('tables/scores', text, exhibits)}\n\n{markdown_table(list(table), table.to_numpy())}"


def _main_figure(results: Results, exhibits: Exhibits) -> str:
    if not (results.folder / front.MAIN_FIGURE).exists():
        return ""
    text = _caption(front.MAIN_FIGURE.removesuffix(".png"), front.MAIN_CAPTION, exhibits)
    return f"{text}\n\n![The paper's effects beside this study's]({front.MAIN_FIGURE})"


def _other_tables(results: Results, exhibits: Exhibits) -> str:
    """Those that no notebook of the report shows."""
    names = [f"tables/{path.stem}" for path in sorted(results.folder.glob("tables/*.csv"))]
    others = [name for name in names if name not in exhibits]
    return "".join(
        f"\n\n{caption(name, sentence(name.partition('/')[2].replace('_', ' ')) + '.')}" for name in others
    )


def _caption(name: str, text: str, exhibits: Exhibits) -> str:
    return caption(name, text, exhibits[name].link) if name in exhibits else inert(text)
