"""Which runs a study asks for. Planning needs neither data nor a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.errors import StudyError
from pvlib_sam3.recipes import marks_of, reads_text
from pvlib_sam3.results import FILLED_BOXES
from pvlib_sam3.study import Design, Reduced, Study

# Each way of spoiling boxes, and the setting of `controls` that says how far.
BOX_CONDITIONS = {"loosened": "loosen", "shifted": "shift", "missing": "missing", "spurious": "spurious"}
UNRELATED_PHRASE = "unrelated_phrase"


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
    condition: str = ""  # set on controls, which score their source's model and train nothing
    region: str = ""  # "selection_" on the prompt-selection region

    @property
    def trains(self) -> bool:
        return self.n_train > 0 and not self.condition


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
        for prompt, regime in product(dict.fromkeys(study.prompts), dict.fromkeys(design.regimes)):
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
    trained = [run for run in runs if run.acquisition == filled.acquisition and run.regime == "independent"]
    largest = max((run.n_train for run in trained), default=0)
    return [filled, *(run for run in trained if run.n_train == largest)]


def control_runs(study: Study, phrase: str) -> list[Run]:
    """`largest_runs` again, under exact and spoiled prompts."""
    controls = []
    for run in largest_runs(study, phrase) if study.controls else []:
        spoiled = [*BOX_CONDITIONS] * (marks_of(run.prompt) == "boxes") + [UNRELATED_PHRASE] * bool(
            run.phrase
        )
        source = run if run.trains else None
        controls += [replace(run, source=source, condition=condition) for condition in ("exact", *spoiled)]
    return controls


def keeping_text_encoder(study: Study, runs: Sequence[Run]) -> set[Run]:
    """Those of `runs` that save their trained text encoder: on request, or because a later run uses it."""
    trained = {run for run in runs if study.backbone.family.text_encoder_gb and run.trains and run.phrase}
    if study.keep_text_encoder:
        return trained
    later = []
    for phrase in {run.phrase for run in trained}:
        later += [run for design in study.designs for run in grid_runs(study, design, phrase)]
        later += control_runs(study, phrase)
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
