"""A study's automatic models, each trained once and kept with its predictions."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pvlib_sam3 import method
from pvlib_sam3.automatic.lessons import Lessons, study_lessons
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.experiment.keys import check_hardware
from pvlib_sam3.experiment.runs import remembered_masks
from pvlib_sam3.files import atomic_folder, check_new, key_of, work_once
from pvlib_sam3.mapping.installations import THRESHOLD
from pvlib_sam3.mapping.saved import predictor
from pvlib_sam3.mapping.tasks import FORMAT
from pvlib_sam3.mapping.windows import scan_image
from pvlib_sam3.models.card import MODEL_FILES, ModelCard, read_card, write_card
from pvlib_sam3.models.checkpoints import digest, fingerprint
from pvlib_sam3.recipes import SEED_PHRASE, Adaptation
from pvlib_sam3.study import Machine, Study
from pvlib_sam3.tile import Tile

# A scout that has learned less would hide what the model can find, so there is then none.
MIN_SCOUT_TILES, MIN_SCOUT_STEPS = 200, 1000


def training_tiles(study: Study) -> TileSet:
    return prepare(study, study.data)[0]


@dataclass(frozen=True)
class Course:
    """All that decides an automatic model."""

    card: ModelCard
    lessons: Lessons
    machine: Machine
    base: Path | None = None  # the saved model that it starts from

    def train(self) -> Path:
        """The model's folder. It is trained once, and a killed training goes on from its last checkpoint."""
        card, recipe = self.card, self.card.automatic
        assert recipe
        code = () if recipe.unet else method.model_code(card.backbone)
        backbone = card.backbone
        basis = [card.fingerprint, backbone.name, backbone.readout, backbone.input_px, card.phrase]
        folder = self._folder(recipe, code, None if recipe.unet else basis)
        with work_once(folder, (folder / "model.json").exists) as to_do:
            if to_do:
                from pvlib_sam3.automatic.fitting import fit_model  # imports torch

                fit_model(card, self.lessons.tiles, self.machine, self.base, self._scout(recipe), folder)
        return folder

    def export(self, destination: Path) -> None:
        """Train, and write the model into a new folder: whole, or not at all."""
        check_new(destination)
        folder = self.train()
        with atomic_folder(destination.resolve()) as partial:
            shutil.copyfile(folder / MODEL_FILES[0], partial / MODEL_FILES[0])
            write_card(partial, self.card)

    def _scout(self, recipe: Adaptation) -> Path | None:
        """Models of one length on one ground share a scout, and so their hard negatives."""
        from pvlib_sam3.automatic.fitting import fit_scout

        if not recipe.scout:
            return None
        own = recipe.for_scout()
        folder = self._folder(own, (), "scout")
        with work_once(folder, (folder / MODEL_FILES[0]).exists) as to_do:
            if to_do:
                fit_scout(self.card, own, self.lessons.tiles, self.machine, self.base, folder)
        return folder

    def _folder(self, recipe: Adaptation, code: Sequence[str], basis: Any) -> Path:
        version = method.method_of(*method.AUTOMATIC, *code, *method.TRAINING, *method.SCORING)
        _, precision = self.machine.hardware(self.card.backbone.precision)
        start = self.base and digest(self.base / MODEL_FILES[0], self.machine.work_dir)
        key = key_of(
            version, [asdict(recipe), basis, self.card.tile_px, precision], [self.lessons.key, start]
        )
        return self.machine.work_dir / "automatic" / key


def course(study: Study, recipe: Adaptation, lessons: Lessons) -> Course:
    """A new model. It trains in this process, whichever workers run the grid, and reads no phrase."""
    study = study.model_copy(update={"workers": None, "backbone": study.backbone.without_language})
    check_hardware(study, trains=not recipe.unet)
    if lessons.with_pv < MIN_SCOUT_TILES or recipe.for_scout().steps < MIN_SCOUT_STEPS:
        recipe = replace(recipe, scout=False)
    asked = study.phrase or (study.selection and study.selection.seed_term)
    card = ModelCard(
        backbone=study.backbone,
        fingerprint=None if recipe.unet else fingerprint(study.backbone, study.work_dir),
        prompt="text",
        phrase=asked if asked and not recipe.unet else SEED_PHRASE,
        tile_px=len(lessons.tiles[0].mask),
        gsd_m=lessons.gsd_m,
        stretch=lessons.stretch,
        automatic=recipe,
        trained_on=lessons.description,
        seen_pixels=lessons.seen_pixels,
        seen_ground=lessons.seen_ground,
    )
    return Course(card, lessons, study)


def continued(base: ModelCard, folder: Path, lessons: Lessons, steps: int, machine: Machine) -> Course:
    """The automatic model in `folder`, adapted to new ground at the resolution that it knows."""
    assert base.automatic and base.gsd_m
    card = replace(
        base,
        automatic=replace(base.automatic, steps=steps, scout_steps=None),
        stretch=lessons.stretch or base.stretch,
        trained_on=f"{base.trained_on}; then {lessons.description}",
        seen_pixels=sorted({*base.seen_pixels, *lessons.seen_pixels}),
        seen_ground=base.seen_ground + lessons.seen_ground,
    )
    return Course(card, lessons.at(base.gsd_m), machine.model_copy(update={"workers": None}), folder)


def train_automatic(study: Study, recipe: Adaptation, lessons: Lessons | None = None) -> Path:
    """The folder of the model that `recipe` makes of the study's ground, or of `lessons`."""
    return course(study, recipe, lessons or study_lessons(study, recipe.spare_ground)).train()


def training_seconds(folder: Path) -> float:
    return json.loads((folder / "history.json").read_bytes())["seconds"]


def predictions(study: Study, folder: Path, tiles: list[Tile], scout: bool = True) -> np.ndarray:
    """(N, H, W) bool masks of the automatic model in `folder`, as `map` makes them."""

    def compute() -> list[np.ndarray]:
        from pvlib_sam3.models.loading import load_head

        card = read_card(folder).over(study.backbone.checkpoint)
        predict = predictor(
            load_head(card if scout else card.unscouted, folder, study.work_dir, study.device)
        )
        return [scan_image(tile.image, card.tile_px, predict) > THRESHOLD for tile in tiles]

    return remembered_masks(folder, [f"{FORMAT} {scout}", *(tile.pixel_digest for tile in tiles)], compute)
