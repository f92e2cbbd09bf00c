"""Where a study's settings differ from the paper's."""

from collections.abc import Iterable
from typing import Any

from pvlib_sam3.recipes import PAPER_PROMPTS, PROMPTS, REGIME_LABELS, SEED_PHRASE, Recipe
from pvlib_sam3.results import Results, read_acquisitions
from pvlib_sam3.study import Design, Selection, Split

# The settings' defaults are the paper's.
PAPER_RECIPE, PAPER_DESIGN, PAPER_SELECTION = Recipe(), Design(name="paper"), Selection()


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
        (
            "regimes on the primary data",
            "independent, transfer, zero-shot",
            _listed(REGIME_LABELS[name] for name in sorted(data.regimes)),
        ),
        ("derived acquisitions", "none", _listed(step.name for step in data.derived)),
        ("phrase", SEED_PHRASE, _phrase(results)),
    ]
    if {design.name for design in study.external} != {"bdappv", "queens"}:
        rows.append(
            (
                "external sets",
                "BDAPPV; Queens",
                "; ".join(results.name_of(design.name) for design in study.external) or "none",
            )
        )
    if len(real):
        resolutions = _listed(f"{gsd_m:g}" for gsd_m in sorted(set(real.gsd_m.round(3))))
        rows.append(("imagery", "aerial", "generated" if real.generated.any() else "aerial"))
        rows.append(("resolutions (m)", "0.132, 0.145, 0.25", resolutions))
    for name, grid in data.reduced.items():
        sizes, seeds = grid.train_sizes or data.train_sizes, grid.seeds or data.seeds
        ours = "not trained on" if grid.regimes == [] else f"sizes {_listed(sizes)}; seeds {_listed(seeds)}"
        rows.append((f"training on the acquisition {name}", "the same for every acquisition", ours))
    for design in (design for design in study.external if design.name not in results.absent):
        rows.append(
            (
                f"training sizes on {results.name_of(design.name)}",
                "up to 700",
                f"up to {design.train_sizes[-1]}",
            )
        )
    rows += _selection(study.selection)
    return [(name, str(paper), str(ours)) for name, paper, ours in rows if paper != ours]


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
