"""A study: the validated settings that decide every run."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pvlib_sam3.config import Name, Section, apply_override, parse, read_yaml
from pvlib_sam3.recipes import (
    LABEL_SOURCES,
    PAPER_PROMPTS,
    SEED_PHRASE,
    Adaptation,
    BackboneSettings,
    Prompt,
    Recipe,
)

Regime = Literal["zero_shot", "independent", "transfer", "cross_domain"]
Sizes = Annotated[list[PositiveInt], Field(min_length=1), AfterValidator(lambda sizes: sorted(set(sizes)))]
Seeds = Annotated[list[NonNegativeInt], Field(min_length=1), AfterValidator(lambda seeds: sorted(set(seeds)))]
Phrase = Annotated[str, Field(min_length=1, max_length=200)]
_ANY_CASE = BeforeValidator(lambda word: str(word).lower())

MAX_TRAININGS = 1_000  # training sizes times seeds, in one grid
MAX_EPOCHS = 10_000

# Carries local paths and addresses from the command to the notebooks, so that no report shows them.
PRIVATE_VARIABLE = "PVLIB_SAM3_PRIVATE"
# Settings that may hold a local path. The models among them may hold a hub name instead.
_LOCAL = (
    ("backbone", "checkpoint"),
    ("backbone", "text_encoder"),
    ("selection", "language_model"),
    ("controls", "boxes"),
)


class Split(Section):
    """Tiles per acquisition in each region."""

    train: PositiveInt = 700
    validation: NonNegativeInt = 200
    test: PositiveInt = 500


class Derived(Section):
    """An acquisition made from another one: the same ground, resampled or degraded."""

    name: Name
    source: Name
    gsd_m: PositiveFloat | None = None
    blur_m: float = Field(default=0.0, ge=0, le=100)  # a Gaussian's standard deviation
    haze: float = Field(default=0.0, ge=0, lt=1)
    contrast: PositiveFloat = 1.0
    gamma: PositiveFloat = 1.0


class Reduced(Section):
    """A smaller grid for one acquisition."""

    train_sizes: Sizes | None = None
    seeds: Seeds | None = None
    regimes: list[Regime] | None = None  # with none, only the controls use it


class Design(Section):
    """One data set of the manifest, its split, and the grid run on each of its acquisitions."""

    name: Name
    split: Split = Split()
    split_seed: NonNegativeInt = 0
    tile_px: int = Field(default=256, ge=32, le=2048)  # orthophotos only; ready-made tiles keep their size
    block_m: PositiveFloat = 500.0  # side of the squares that georeferenced ground is split by
    empty_share: float = Field(default=0.0, ge=0, lt=1)
    derived: list[Derived] = Field(default_factory=list)
    train_sizes: Sizes = Field(default_factory=lambda: list(range(100, 701, 100)))
    seeds: Seeds = Field(default_factory=lambda: [0])
    regimes: list[Regime] = Field(default=["zero_shot", "independent"], min_length=1)
    reduced: dict[Name, Reduced] = Field(default_factory=dict)
    transfer_source: str | None = None  # "dataset/acquisition"; by default the previous acquisition

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        for grid in (Reduced(), *self.reduced.values()):
            _check_grid(grid.train_sizes or self.train_sizes, grid.seeds or self.seeds, self.split)
        return self


class Selection(Section):
    """Prompt selection, on a region of the primary data that nothing else uses."""

    seed_term: Phrase = SEED_PHRASE
    paraphrases: list[Phrase] | None = None  # by default the shipped list
    language_model: str | None = None  # a transformers model that writes the paraphrases instead
    wikidata_contact: str | None = None  # a URL or e-mail address for the User-Agent; turns alignment on
    wikidata_url: str = "https://www.wikidata.org/w/api.php"
    candidates: int = Field(default=5, ge=2)
    split: Split = Split()
    train_sizes: Sizes = Field(default_factory=lambda: list(range(200, 701, 100)))
    seeds: Seeds = Field(default_factory=lambda: [0])
    acquisitions: list[Name] | None = None  # by default every one that is not derived

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        _check_grid(self.train_sizes, self.seeds, self.split)
        return self


class EqualSteps(Section):
    """The smallest training size, trained for as many steps as a larger one, and as transfer takes in all."""

    prompts: list[Prompt] = Field(default=["text"])
    as_long_as: PositiveInt | None = None  # one of the training sizes; by default the largest


class Controls(Section):
    """Other prompts and other imagery for the first acquisition's models."""

    n_train: PositiveInt | None = None  # one of its training sizes; by default the largest
    more_prompts: list[Prompt] = Field(default=["none", "point"])  # trained too, if the backbone takes them
    loosen: PositiveFloat = 0.25  # each side moves out by this share of the box
    shift: PositiveFloat = 0.25  # the box moves by this share of its size
    missing: float = Field(default=0.25, gt=0, le=1)  # chance that a box is dropped
    spurious: PositiveInt = 1  # boxes added to each tile, away from PV
    unrelated_phrase: Phrase = "swimming pool"
    equal_steps: EqualSteps | None = EqualSteps()
    detector_epochs: PositiveInt = 15
    detector_on: list[Name] | None = None  # acquisitions; by default the first
    boxes: str | None = None  # COCO, YOLO or vector boxes of the first's test tiles, in the detector's place


class Imagery(Section):
    """Unlabelled imagery to map."""

    source: Name  # an entry of the manifest
    path: str = "."  # a file or folder inside it
    gsd_m: PositiveFloat | None = None  # where the files carry no pixel size


class Automatic(Section):
    """Segmenting with no ground-truth boxes, trained on the primary data's first acquisition."""

    recipe: Adaptation = Adaptation()
    baseline: Adaptation | None = None  # a U-Net's recipe
    trials: dict[Name, Adaptation] = Field(default_factory=dict)  # scored on validation tiles only
    label_cost: Adaptation | None = None  # trained on drawn outlines, on labels from boxes, and from clicks
    inventory: bool = False  # run notebook 10, from boxes to an audited total, on a generated village
    unseen: Name | None = None  # an external set, all of it validation for unseen ground
    no_pv: Imagery | None = None  # for counting false alarms
    scene: Imagery | None = None

    @property
    def recipes(self) -> dict[str, Adaptation]:
        """Each method's, by its name in the records or among the trials."""
        named = {"automatic": self.recipe, "unscouted": self.recipe, "unet": self.baseline}
        named |= dict.fromkeys(LABEL_SOURCES, self.label_cost)
        named |= {f"trial: {name}": recipe for name, recipe in self.trials.items()}
        return {name: recipe for name, recipe in named.items() if recipe}


class Machine(Section):
    """Where things are and what computes. None of it enters a report."""

    manifest: Path = Path("data_manifest.yaml")
    folders: dict[str, Path] = Field(default_factory=dict)  # data set -> local folder
    download: bool = False  # fetch absent data sets that the manifest has a URL for
    work_dir: Path = Field(
        default_factory=lambda: Path(os.environ.get("PVLIB_SAM3_HOME", "~/.cache/pvlib-sam3")).expanduser()
    )
    cache_gb: PositiveFloat = 30.0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), _ANY_CASE] = "auto"
    compile: bool = False
    # A number of local processes, "gpus" for one per local GPU, or a Dask scheduler's address.
    workers: PositiveInt | Literal["gpus"] | Annotated[str, Field(pattern=r"^\w+://.+$")] | None = None

    @property
    def scheduler(self) -> str | None:
        return self.workers if isinstance(self.workers, str) and self.workers != "gpus" else None

    def hardware(self, precision: str) -> tuple[str, str]:
        """The device that will compute, by name, and its precision. A scheduler's workers are asked."""
        from pvlib_sam3.models.device import hardware  # imports torch

        if not self.scheduler:
            return hardware(self.device, precision)
        from pvlib_sam3.cluster import connect

        with connect(self.scheduler) as client:
            return client.submit(hardware, self.device, precision, pure=False).result()


class Study(Machine):
    name: Name
    title: str = ""
    notes: list[str] = Field(default_factory=list)  # departures from the paper that settings do not show
    backbone: BackboneSettings
    training: Recipe = Recipe()
    prompts: list[Prompt] = Field(default=list(PAPER_PROMPTS), min_length=1)
    phrase: Phrase | None = None  # by default the winner of `selection`, or "solar panels" without one
    data: Design
    external: list[Design] = Field(default_factory=list)
    selection: Selection | None = None
    controls: Controls | None = Controls()
    automatic: Automatic | None = None
    keep_text_encoder: bool = False  # save SAM3's trained text encoder with every model
    show_imagery: bool = True  # false keeps imagery, masks and places out of the report
    show_predictions: bool = False  # but still shows the models' outlines, in the tile explorer

    @model_validator(mode="after")
    def _data_sets_differ(self) -> Self:
        names = [design.name for design in self.designs]
        if len(set(names)) < len(names):
            raise ValueError(f"a data set is listed twice among {', '.join(names)}")
        if self.automatic and self.automatic.unseen not in (None, *names[1:]):
            raise ValueError(f"automatic.unseen names {self.automatic.unseen}, which is not under `external`")
        return self

    @model_validator(mode="after")
    def _prompts_fit(self) -> Self:
        if unusable := set(self.prompts) - set(usable := self.backbone.prompts()):
            raise ValueError(
                f"{self.backbone.label} takes the prompts {', '.join(usable)}, not {min(unusable)}"
            )
        return self

    @model_validator(mode="after")
    def _epochs_fit(self) -> Self:
        if self.training.epochs > MAX_EPOCHS:
            raise ValueError(f"training.epochs is over {MAX_EPOCHS:,}, the limit")
        return self

    @property
    def shows_predictions(self) -> bool:
        return self.show_imagery or self.show_predictions

    @property
    def designs(self) -> list[Design]:
        return [self.data, *self.external]

    def design(self, name: str) -> Design:
        return next(design for design in self.designs if design.name == name)

    def models_of(self, methods: Iterable[str]) -> str:
        """The models behind these prompts and automatic methods, as a table or figure names them."""
        recipes = self.automatic.recipes if self.automatic else {}
        labels = {
            recipes[name].label(self.backbone) if name in recipes else self.backbone.label for name in methods
        }
        return "; ".join(sorted(labels))

    def public_yaml(self) -> str:
        """The study as a report shows it: every setting that bears on a result."""
        public = self.model_dump(mode="json", exclude=set(Machine.model_fields))
        for section, key in _LOCAL:
            if (model := (public[section] or {}).get(key)) and Path(model).is_absolute():
                public[section][key] = Path(model).name
        if self.selection and self.selection.wikidata_contact:
            public["selection"]["wikidata_contact"] = "withheld"
        for imagery in filter(None, map((public["automatic"] or {}).get, ("no_pv", "scene"))):
            if imagery["path"] != ".":  # a sheet's name often gives its place
                imagery["path"] = Path(imagery["path"]).name if self.show_imagery else "withheld"
        return yaml.safe_dump(public, sort_keys=False, allow_unicode=True)

    def private_json(self, public_file: Path) -> str:
        """What `public_yaml` leaves out or shortens, for the study that is read from `public_file`."""
        private = self.model_dump(
            mode="json", include={*Machine.model_fields, "automatic", *(name for name, _ in _LOCAL)}
        )
        return json.dumps({str(public_file.resolve()): private})


def batch_settings(study_file: Path) -> dict[str, Any]:
    """The private settings of this file if it belongs to the report that a batch is writing."""
    return json.loads(os.environ.get(PRIVATE_VARIABLE, "{}")).get(str(study_file.resolve()), {})


def load_study(path: str | Path, overrides: Sequence[str] = ()) -> Study:
    """Read a study file, then apply `KEY=VALUE` overrides such as `training.epochs=5`.

    Paths in the file are relative to the file; paths in overrides, to the current folder.
    """
    path = Path(path)
    settings = {"name": path.stem, "manifest": "data_manifest.yaml"} | _migrated(read_yaml(path))
    _anchor_paths(settings, path.parent)
    settings |= batch_settings(path)
    return parse(Study, _overridden(settings, overrides), path)


def load_machine(overrides: Sequence[str] = ()) -> Machine:
    """The settings of a command that reads no study."""
    return parse(Machine, _overridden({}, overrides), Path("--set"))


def machine_from(settings: dict[str, Any]) -> Machine:
    """The same, from keyword arguments."""
    return parse(Machine, _overridden(json.loads(json.dumps(settings, default=str)), []), "load")


def _migrated(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored studies may hold the detector's settings under `automatic`."""
    automatic, controls = settings.get("automatic"), settings.get("controls", {})  # null turns them off
    if not isinstance(automatic, dict):
        return settings
    moved = {name: automatic.pop(name) for name in ("detector_epochs", "boxes") if name in automatic}
    return settings | {"controls": moved | controls} if moved and isinstance(controls, dict) else settings


def _overridden(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        apply_override(settings, override)
    _anchor_paths(settings, Path.cwd())
    return settings


def _check_grid(train_sizes: list[int], seeds: list[int], split: Split) -> None:
    if (count := len(train_sizes) * len(seeds)) > MAX_TRAININGS:
        raise ValueError(f"train_sizes times seeds is {count:,}, and the limit is {MAX_TRAININGS:,}")
    if max(train_sizes, default=0) > split.train:
        raise ValueError(f"train_sizes asks for {max(train_sizes)} tiles, but split.train is {split.train}")


def _anchor_paths(settings: dict[str, Any], base: Path) -> None:
    """Make paths absolute, so that notebooks and workers find them from any folder."""
    if isinstance(settings.get("backbone"), str):
        settings["backbone"] = {"name": settings["backbone"]}
    places = [(settings, "manifest"), (settings, "work_dir")]
    if isinstance(folders := settings.get("folders"), dict):
        places += [(folders, name) for name in folders]
    for section, key in places:
        if isinstance(section.get(key), str):
            section[key] = str((base / Path(section[key]).expanduser()).resolve())
    for name, key in _LOCAL:
        if isinstance(models := settings.get(name), dict) and isinstance(models.get(key), str):
            folder = base / Path(models[key]).expanduser()
            if folder.exists():
                models[key] = str(folder.resolve())
