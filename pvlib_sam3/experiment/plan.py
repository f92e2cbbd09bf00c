"""Which runs a study asks for. Planning needs neither data nor a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.errors import StudyError
from pvlib_sam3.recipes import Recipe, marks_of, reads_text
from pvlib_sam3.results import DETECTED, FILLED_BOXES
from pvlib_sam3.study import Controls, Design, Reduced, Study

# Each way of spoiling boxes, and the setting of `controls` that says how far.
BOX_CONDITIONS = {"loosened": "loosen", "shifted": "shift", "missing": "missing", "spurious": "spurious"}
UNRELATED_PHRASE = "unrelated_phrase"
OTHER_IMAGERY = "other_imagery"
# Controls that train.
AS_LONG_AS_LARGER, AS_LONG_AS_TRANSFER = "as_long_as_larger", "as_long_as_transfer"
WITHOUT_BOXES = "without_boxes"  # a hybrid goes on training, on each tile with its boxes and without
WITHOUT_BOXES_SHARE = 0.1  # of the epochs


@dataclass(frozen=True)
class Run:
    dataset: str
    acquisition: str
    prompt: str
    phrase: str = ""
    regime: str = "no_model"
    n_train: int = 0
    seed: int = 0
    source: "Run | None" = None  # the run whose model this one starts from
    condition: str = ""  # set on controls, most of which score their source's model and train nothing
    region: str = ""  # "selection_" on the prompt-selection region

    @property
    def trains(self) -> bool:
        return self.n_train > 0 and self.condition in (
            "",
            AS_LONG_AS_LARGER,
            AS_LONG_AS_TRANSFER,
            WITHOUT_BOXES,
        )

    @property
    def lineage(self) -> list["Run"]:
        """The runs that it starts from, the earliest first, and then itself."""
        return [*(self.source.lineage if self.source else ()), self]


def selection_runs(study: Study, phrases: list[str]) -> list[Run]:
    """The text pipeline with each candidate phrase, on the region kept for that."""
    if (selection := study.selection) is None:
        return []
    origins = _origins(study, study.data)
    chosen = selection.acquisitions or [name for name, origin in origins.items() if name == origin]
    _check_names("selection.acquisitions", chosen, list(origins))
    return [
        Run(study.data.name, acquisition, "text", phrase, "independent", n_train, seed, region="selection_")
        for acquisition, phrase, n_train, seed in product(
            chosen, phrases, selection.train_sizes, selection.seeds
        )
    ]


def grid_runs(study: Study, design: Design, phrase: str) -> list[Run]:
    """Acquisitions x prompts x regimes x training sizes x seeds, acquisition by acquisition."""
    acquisitions = acquisition_names(study, design)
    _check_names("reduced", list(design.reduced), acquisitions)
    runs = []
    for acquisition in acquisitions:
        runs.append(Run(design.name, acquisition, FILLED_BOXES))
        sizes, seeds = _sizes_and_seeds(design, acquisition)
        source = _source(study, design, acquisition)
        regimes = design.reduced.get(acquisition, Reduced()).regimes
        for prompt, regime in product(
            dict.fromkeys(study.prompts), dict.fromkeys(design.regimes if regimes is None else regimes)
        ):
            run = Run(design.name, acquisition, prompt, phrase if reads_text(prompt) else "", regime)
            if regime == "zero_shot":
                runs += [run] if prompt in study.backbone.prompts(trained=False) else []
            elif regime == "independent":
                runs += [replace(run, n_train=n_train, seed=seed) for seed, n_train in product(seeds, sizes)]
            elif source:
                for seed in seeds:
                    start = Run(
                        *source, prompt, run.phrase, "independent", study.design(source[0]).split.train, seed
                    )
                    runs += [
                        replace(run, n_train=n, seed=seed, source=start)
                        for n in (sizes if regime == "transfer" else [0])
                    ]
    return runs


def largest_runs(study: Study, phrase: str) -> list[Run]:
    """On the first acquisition: filled boxes, then the independent runs of the largest training size."""
    filled, *runs = grid_runs(study, study.data, phrase)
    return [filled, *_of_size(runs, filled.acquisition)]


def control_runs(study: Study, phrase: str, external: Sequence[str] = ()) -> list[Run]:
    """The first acquisition's models under other prompts and on other imagery, and the equal-steps runs.

    `external` names the external sets that are at hand, whose transfer gets its control too.
    """
    if (controls := study.controls) is None:
        return []
    filled, *grid = grid_runs(study, study.data, phrase)
    models = _of_size(grid, filled.acquisition, controls.n_train)
    more = [
        name
        for name in controls.more_prompts
        if name in study.backbone.prompts() and name not in study.prompts
    ]
    added = [replace(run, prompt=name, phrase=phrase * reads_text(name)) for name in more for run in models]
    runs = []
    for run in [filled, *models, *dict.fromkeys(added)]:
        spoiled = [*BOX_CONDITIONS] * (marks_of(run.prompt) == "boxes") + [UNRELATED_PHRASE] * bool(
            run.phrase
        )
        runs += [_scored(run, condition) for condition in ("exact", *spoiled)]
    runs += [
        _scored(run, condition)
        for run in _untrained(grid, filled.acquisition)
        for condition in ("exact", UNRELATED_PHRASE)
    ]
    derived = [
        name for name, origin in _origins(study, study.data).items() if name != origin == filled.acquisition
    ]
    runs += [replace(_scored(run, OTHER_IMAGERY), acquisition=name) for name in derived for run in models]
    runs += _detected(study, controls, grid, filled.acquisition)
    runs += _as_long_as_larger(controls, grid, filled.acquisition)
    for design in [study.data, *map(study.design, external)]:
        runs += transfer_controls(study, design, phrase)
    return list(dict.fromkeys(runs))


def transfer_controls(study: Study, design: Design, phrase: str) -> list[Run]:
    """The first and smallest transfer, beside training from scratch for the usual and for as many steps."""
    prompts = study.controls.equal_steps.prompts if study.controls and study.controls.equal_steps else []
    runs = [
        run for run in grid_runs(study, design, phrase) if run.regime == "transfer" and run.prompt in prompts
    ]
    first = [run for run in runs if (run.acquisition, run.n_train) == (runs[0].acquisition, runs[0].n_train)]
    alone = [replace(run, regime="independent", source=None) for run in first]
    return [*first, *alone, *(replace(run, condition=AS_LONG_AS_TRANSFER) for run in alone)]


def recipe_of(study: Study, run: Run) -> Recipe:
    """The study's recipe, with the epochs that a control asks for."""
    recipe, factor = study.training, 1.0
    if run.condition == WITHOUT_BOXES:
        factor = WITHOUT_BOXES_SHARE
    elif run.condition == AS_LONG_AS_LARGER and study.controls and study.controls.equal_steps:
        largest = _sizes_and_seeds(study.data, run.acquisition)[0][-1]
        factor = (study.controls.equal_steps.as_long_as or largest) / run.n_train
    elif run.condition == AS_LONG_AS_TRANSFER and (
        source := _source(study, study.design(run.dataset), run.acquisition)
    ):
        factor = 1 + study.design(source[0]).split.train / run.n_train
    every = recipe.validate_every and math.ceil(recipe.validate_every * max(factor, 1))
    return replace(recipe, epochs=math.ceil(round(recipe.epochs * factor, 6)), validate_every=every)


def _of_size(runs: Sequence[Run], acquisition: str, n_train: int | None = None) -> list[Run]:
    """An acquisition's independent runs of one training size, by default its largest."""
    runs = [run for run in runs if run.acquisition == acquisition and run.regime == "independent"]
    sizes = _sizes(runs, acquisition)
    if sizes and n_train:
        _check_names("A training size under `controls`", [str(n_train)], list(map(str, sizes)))
    return [run for run in runs if run.n_train == (n_train or sizes[-1])]


def _untrained(runs: Sequence[Run], acquisition: str) -> list[Run]:
    return [
        run for run in runs if (run.acquisition, run.regime, run.prompt) == (acquisition, "zero_shot", "text")
    ]


def _scored(run: Run, condition: str) -> Run:
    return replace(run, source=run if run.trains else None, condition=condition)


def _detected(study: Study, controls: Controls, grid: Sequence[Run], first: str) -> list[Run]:
    """Models on a detector's boxes. It misses whole tiles, so a hybrid has to have met some without boxes."""
    acquisitions = controls.detector_on or [first]
    _check_names("controls.detector_on", acquisitions, acquisition_names(study, study.data))
    runs = []
    for acquisition in dict.fromkeys(acquisitions):
        for run in _of_size(grid, acquisition, controls.n_train if acquisition == first else None):
            if marks_of(run.prompt) == "boxes":
                runs.append(_scored(_scored(run, WITHOUT_BOXES) if run.phrase else run, DETECTED))
    return runs


def _as_long_as_larger(controls: Controls, grid: Sequence[Run], acquisition: str) -> list[Run]:
    if controls.equal_steps is None:
        return []
    grid = [run for run in grid if run.prompt in controls.equal_steps.prompts]
    larger = _of_size(grid, acquisition, controls.equal_steps.as_long_as)
    fewest = _sizes(grid, acquisition)[:1]
    smaller = [replace(run, n_train=n_train) for run in larger for n_train in fewest if n_train < run.n_train]
    return (
        [*larger, *smaller, *(replace(run, condition=AS_LONG_AS_LARGER) for run in smaller)]
        if smaller
        else []
    )


def _sizes(runs: Sequence[Run], acquisition: str) -> list[int]:
    return sorted(
        {run.n_train for run in runs if run.acquisition == acquisition and run.regime == "independent"}
    )


def keeping_text_encoder(study: Study, runs: Sequence[Run]) -> set[Run]:
    """Those of `runs` that save their trained text encoder: on request, or because a later run uses it."""
    trained = {run for run in runs if study.backbone.family.text_encoder_gb and run.trains and run.phrase}
    if study.keep_text_encoder:
        return trained
    later = []
    for phrase in {run.phrase for run in trained}:
        later += [run for design in study.designs for run in grid_runs(study, design, phrase)]
        later += [each for run in control_runs(study, phrase) for each in run.lineage]
    return trained & {run.source for run in later if run.trains or run.condition == UNRELATED_PHRASE}


def _sizes_and_seeds(design: Design, acquisition: str) -> tuple[list[int], list[int]]:
    reduced = design.reduced.get(acquisition, Reduced())
    return reduced.train_sizes or design.train_sizes, reduced.seeds or design.seeds


def _origins(study: Study, design: Design) -> dict[str, str]:
    """Each acquisition's name, with that of the real one it comes from."""
    origins = {name: name for name in acquisition_names(study, design)}
    for derived in design.derived:
        origins[derived.name] = origins.get(derived.source, derived.source)
    return origins


def _source(study: Study, design: Design, acquisition: str) -> tuple[str, str] | None:
    """The data set and acquisition to transfer from: never one made of the target's own images."""
    origins = _origins(study, design)
    if design.transfer_source is None:
        position = list(origins).index(origins[acquisition])
        return (design.name, list(origins)[position - 1]) if position else None
    known = [f"{each.name}/{name}" for each in study.designs for name in acquisition_names(study, each)]
    _check_names("transfer_source", [design.transfer_source], known)
    dataset, name = design.transfer_source.split("/")
    return None if dataset == design.name and origins[name] == origins[acquisition] else (dataset, name)


def _check_names(setting: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise StudyError(f"{setting} names {name!r}, which is none of {', '.join(known)}.")
