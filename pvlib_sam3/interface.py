"""`load`, and the model that it returns: segment, label, adapt, map, or score against labels."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from pvlib_sam3.config import parse
from pvlib_sam3.data.imagery import Bands
from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.mosaic import common_crs, open_sources
from pvlib_sam3.data.sources import Reading, find_data
from pvlib_sam3.errors import StudyError
from pvlib_sam3.evaluation import score
from pvlib_sam3.files import check_new, check_replaceable
from pvlib_sam3.labelling.outlining import Outliner
from pvlib_sam3.labelling.prompts import drawn_marks, read_marks
from pvlib_sam3.labelling.run import label_marks
from pvlib_sam3.mapping.installations import driver_for, write_installations
from pvlib_sam3.mapping.network import Network, Options
from pvlib_sam3.mapping.run import find_installations
from pvlib_sam3.mapping.saved import model_name, predictor, saved_network
from pvlib_sam3.models.card import ModelCard, find_model, read_card
from pvlib_sam3.recipes import ADAPTING_STEPS, PROMPTS, SEED_PHRASE, BackboneSettings
from pvlib_sam3.segmenting import Found, View, open_picture
from pvlib_sam3.study import Automatic, Machine, Study, machine_from

if TYPE_CHECKING:
    import geopandas

    from pvlib_sam3.drawing import Sketch
    from pvlib_sam3.models.backbone import Backbone, Head

_COLUMNS = {"boxes": ("x0", "y0", "x1", "y1"), "points": ("x", "y")}


def load(
    model: str | Path | Study,
    *,
    checkpoint: str | Path | None = None,
    precision: str | None = None,
    phrase: str | None = None,
    scout: bool = True,
    **settings: Any,
) -> "Model":
    """A backbone by its name, a saved model's folder, a run's key, or a study's backbone as published.

    `phrase` is for a backbone that reads text as published. Without its `scout`, an automatic model looks
    through every window. `settings` say where things are and what computes, such as `device`.
    """
    if isinstance(model, Study):
        here = {"device": "auto"} if model.scheduler else {}  # its device is that of the workers
        machine = machine_from(model.model_dump(include=set(Machine.model_fields)) | here | settings)
        card = ModelCard(
            model.backbone, None, "text", phrase or model.phrase or SEED_PHRASE, model.data.tile_px, None
        )
        folder = None
    else:
        machine = machine_from(settings)
        card, folder = find_model(str(model), machine.work_dir, phrase=phrase)
    card = card if scout else card.unscouted
    backbone = asdict(card.over(str(checkpoint or "")).backbone) | (
        {"precision": precision} if precision else {}
    )
    return Model(replace(card, backbone=parse(BackboneSettings, backbone, "load")), folder, machine)


class Model:
    """Weights are read on first use. `card` says what the model is and what it was trained on."""

    def __init__(self, card: ModelCard, folder: Path | None, machine: Machine) -> None:
        self.card, self.folder, self.machine = card, folder, machine
        self._last: tuple[Any, View] | None = None
        self._heads: dict[str, Head] = {}  # each prompt's latest

    def segment(
        self,
        image: str | Path | np.ndarray,
        *,
        boxes: ArrayLike | None = None,
        points: ArrayLike | None = None,
        text: str | None = None,
        gsd_m: float | None = None,
        bands: Bands | None = None,
    ) -> Found:
        """Find PV in a file or an (H, W, 3) uint8 RGB array.

        `boxes` is [[x0, y0, x1, y1], ...] and `points` is [[x, y], ...], in pixels from the top left corner.
        Each stands for one object. `gsd_m` is the pixel size, where the image carries none.
        """
        given = {
            name: _marks(name, value)
            for name, value in (("boxes", boxes), ("points", points))
            if value is not None
        }
        used = [name for name in given if len(given[name])] or list(given)[:1]
        prompts = [self._prompt(name, text) for name in used] or [self._prompt(None, text)]
        view = self._view(image, gsd_m, bands)
        for name, marks in given.items():
            given[name] = _inside(name, marks, *view.picture.valid.shape)
        phrase = self.card.phrase if self.folder or text is None else text.strip()
        layers = [
            view.probability(self._head(prompt, phrase), given.get(PROMPTS[prompt].marks or ""))
            for prompt in prompts
        ]
        shown = [given.get(name, np.empty((0, len(columns)))) for name, columns in _COLUMNS.items()]
        return Found(
            np.maximum.reduce(layers),
            view.picture,
            shown[0],
            shown[1],
            f"{self.card.label}, {' and '.join(prompts)}",
        )

    def label(
        self,
        images: str | Path,
        prompts: "str | Path | Sketch",
        out: str | Path | None = None,
        *,
        gsd_m: float | None = None,
        crs: str | None = None,
        bands: Bands | None = None,
        classes: Sequence[str] = (),
        class_column: str | None = None,
        layer: str | None = None,
    ) -> "geopandas.GeoDataFrame":
        """A polygon for each box or click on an image or a folder of them, with its area and a doubt score.

        `prompts` is a file, a folder of files that are named after the images, or what `draw` returned.
        """
        options = Options(gsd_m, crs, bands)
        sources = open_sources(Path(images).expanduser(), options.bands, options.crs, self.card.tones)
        if path := Path(out).expanduser() if out else None:
            driver_for(path, common_crs(sources))
            check_replaceable(path, self.machine.work_dir)
        grids = [source.grid for source in sources]
        marks = (
            read_marks(Path(prompts).expanduser(), grids, classes, class_column, layer)
            if isinstance(prompts, str | Path)
            else drawn_marks(prompts, grids)
        )
        table = label_marks(sources, marks, self.outliner({len(mark.place) for mark in marks}), gsd_m)
        table.insert(len(table.columns) - 1, "model", self.name)
        if path:
            write_installations(table, path, self.machine.work_dir, "labels")
        return table

    def outliner(self, sizes: Collection[int]) -> Outliner:
        """For marks of these sizes: 4 numbers for a box, and 2 for a click."""
        prompts = {
            len(columns): self._prompt(name, None)
            for name, columns in _COLUMNS.items()
            if len(columns) in sizes
        }
        return Outliner(self.card, lambda size: self._head(prompts[size], self.card.phrase))

    def adapt(
        self,
        data: str | Path | Study,
        out: str | Path,
        *,
        steps: int = ADAPTING_STEPS,
        **reading: Unpack[Reading],
    ) -> "Model":
        """Train an automatic model further on labelled data or a study, into the new folder `out`."""
        from pvlib_sam3.automatic import lessons, trained

        if not (self.folder and self.card.automatic):
            raise StudyError(
                f"{self._name} cannot be adapted. Start from a model that `pvlib-sam3 train` made."
            )
        if steps < 1:
            raise StudyError(f"steps is {steps}. Give 1 or more.")
        check_new(out := Path(out).expanduser())
        if isinstance(data, Study):
            ground = lessons.study_lessons(data, (data.automatic or Automatic()).recipe.spare_ground)
        else:
            ground = lessons.data_lessons(
                find_data(str(data), self.machine, reading), self.card, Path(data).name
            )
        trained.continued(self.card, self.folder, ground, steps, self.machine).export(out)
        return Model(read_card(out), out, self.machine)

    def map(
        self,
        raster: str | Path,
        out: str | Path | None = None,
        *,
        probability: str | Path | None = None,
        **options: Any,
    ) -> "geopandas.GeoDataFrame":
        """A polygon for each installation in an orthophoto or a folder of them, with totals in `.attrs`."""
        out, probability = (Path(path).expanduser() if path else None for path in (out, probability))
        table, summary = find_installations(
            self._network(),
            Path(raster).expanduser(),
            out,
            self.machine,
            parse(Options, options, "map"),
            probability,
        )
        table.attrs = asdict(summary)
        return table

    def evaluate(
        self,
        data: str | Path,
        prompt: str | None = None,
        *,
        include_trained: bool = False,
        **reading: Unpack[Reading],
    ) -> dict[str, Any]:
        """Scores on labelled data. No label reaches the model unless `prompt` takes boxes or points."""
        prompt = prompt or "text"
        # A model that reads its phrase can do without its boxes.
        usable = (
            self.prompts
            if not self.folder
            else [self.card.prompt, *["text"] * (not PROMPTS[self.card.prompt].needs_marks)]
        )
        if prompt not in usable:
            raise StudyError(
                f"{self._name} cannot use the prompt {prompt}. Score it with --prompt {usable[0]}."
            )
        located = find_data(str(data), self.machine, reading)
        scores = score(
            self.card, located, prompt, lambda: self._head(prompt, self.card.phrase), include_trained
        )
        return scores | {"backbone": self.card.label, "prompt": prompt}

    @property
    def name(self) -> str:
        """What its outputs record of it."""
        return model_name(self.card, self.folder, self.machine)

    @property
    def prompts(self) -> list[str]:
        return [self.card.prompt] if self.folder else self.card.backbone.prompts(trained=False)

    def pipeline(self, prompt: str, phrase: str = SEED_PHRASE) -> "Head":
        """A fresh copy of the parts that a prompt trains, as a torch module over the frozen encoder."""
        if self.folder or prompt not in self.card.backbone.prompts():
            raise StudyError(
                f"{self._name} has no pipeline {prompt} to train. Load a backbone that takes it."
            )
        return self._backbone.head(prompt, phrase)

    def __repr__(self) -> str:
        return f"<{self._name}; prompts: {', '.join(self.prompts)}>"

    @property
    def _name(self) -> str:
        return (
            f"This {self.card.prompt} model on {self.card.label}"
            if self.folder
            else f"Untrained {self.card.label}"
        )

    @cached_property
    def _backbone(self) -> "Backbone":
        from pvlib_sam3.models.loading import load_backbone

        return load_backbone(
            self.card.backbone, self.machine.work_dir, self.machine.device, self.machine.compile
        )

    @cached_property
    def _saved(self) -> "Head":
        from pvlib_sam3.models.loading import load_head

        return load_head(self.card, self.folder, self.machine.work_dir, self.machine.device)

    def _head(self, prompt: str, phrase: str) -> "Head":
        if self.folder:
            return self._saved
        if prompt not in self._heads or self._heads[prompt].phrase != phrase:
            head = self.pipeline(prompt, phrase)
            if head.kind.reads_text and self.card.backbone.family.text_encoder_gb:
                head = self._backbone.head(prompt, phrase, head.weights())  # without its text encoder
            self._heads[prompt] = head
        return self._heads[prompt]

    def _network(self) -> Network:
        network = saved_network(self.card, self.folder, self.machine)
        if self.machine.workers:
            return network
        return replace(network, load=lambda: predictor(self._head("text", self.card.phrase)))

    def _prompt(self, marks: str | None, text: str | None) -> str:
        """The prompt that takes these marks and this text."""
        if text is not None and not (isinstance(text, str) and text.strip()):
            raise StudyError(f"text is {text!r}. Give a phrase, such as {SEED_PHRASE!r}.")
        if self.folder:
            kind = PROMPTS[self.card.prompt]
            reads = kind.reads_text and not (self.card.automatic and self.card.automatic.unet)
            if text is not None and reads and text.strip().casefold() != self.card.phrase.casefold():
                raise StudyError(f"{self._name} answers only to its own phrase, {self.card.phrase!r}.")
            fitting = self.prompts * (
                (marks == kind.marks or not (marks or kind.needs_marks)) and (reads or text is None)
            )
        else:
            wanted = (text is not None or not marks, marks)
            fitting = [
                name for name in self.prompts if (PROMPTS[name].reads_text, PROMPTS[name].marks) == wanted
            ]
        if not fitting:
            asked = _in_words(marks, text is not None)
            takes = "; ".join(
                _in_words(PROMPTS[name].marks, PROMPTS[name].reads_text) for name in self.prompts
            )
            raise StudyError(
                f"{self._name} {f'cannot use {asked}' if asked else 'needs a prompt'}. It takes: {takes}."
            )
        return fitting[0]

    def _view(self, image: Any, gsd_m: float | None, bands: Bands | None) -> View:
        """The last image's view, with its encodings, if this is that image still."""
        is_file = isinstance(image, str | Path)
        path = Path(image).expanduser().resolve() if is_file else None
        state = (path, path and path.is_file() and fingerprint([path]), gsd_m, bands)
        if not (
            self._last
            and self._last[0] == state
            and (is_file or _same_pixels(image, self._last[1].picture.pixels))
        ):
            self._last = state, View(open_picture(image, gsd_m, bands, self.card.tones), self.card)
        return self._last[1]


def _in_words(marks: str | None, has_text: bool) -> str:
    return " with ".join(filter(None, [marks, "text" * has_text]))


def _same_pixels(image: Any, pixels: np.ndarray) -> bool:
    return (array := np.asarray(image)).dtype == pixels.dtype and np.array_equal(array, pixels)


def _marks(name: str, value: ArrayLike) -> np.ndarray:
    """(N, 4) boxes or (N, 2) points. One may come without its outer list."""
    columns = _COLUMNS[name]
    with suppress(TypeError, ValueError):
        marks = np.array(value, float, ndmin=2)
        if not marks.size or (marks.shape[1:] == (len(columns),) and np.isfinite(marks).all()):
            return marks.reshape(-1, len(columns))
    raise StudyError(f"Give {name} as numbers, [[{', '.join(columns)}], ...].")


def _inside(name: str, marks: np.ndarray, height: int, width: int) -> np.ndarray:
    """The marks, with boxes clipped to the image."""
    clipped = marks.clip(0, (width, height) * (marks.shape[1] // 2))
    bad = (
        (clipped[:, 2:] <= clipped[:, :2]).any(axis=1) if name == "boxes" else (clipped != marks).any(axis=1)
    )
    if name == "boxes" and len(marks) and marks.max() <= 1 and max(width, height) > 1:
        bad = np.ones(len(marks), bool)  # shares of the image, not pixels
    if bad.any():
        raise StudyError(
            f"{marks[bad][0].tolist()} marks nothing in this image of {width} x {height} px. "
            f"Give {name} as [[{', '.join(_COLUMNS[name])}], ...], in pixels from its top left corner."
        )
    return clipped
