"""A study's automatic models, each trained once and kept with its predictions."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from pvlib_sam3 import method
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import CheckpointAbsent, StudyError
from pvlib_sam3.experiment.grid import progress_bar
from pvlib_sam3.experiment.keys import backbone_identity, check_hardware
from pvlib_sam3.experiment.runs import Job, remembered_masks
from pvlib_sam3.files import atomic_folder, key_of, work_once, write_json
from pvlib_sam3.models.card import MODEL_FILES, ModelCard, read_card, write_card
from pvlib_sam3.models.checkpoints import fingerprint, fingerprints
from pvlib_sam3.recipes import SEED_PHRASE, Adaptation
from pvlib_sam3.study import Study
from pvlib_sam3.tile import Tile

SEED = 0


def training_tiles(study: Study) -> TileSet:
    return prepare(study, study.data)[0]


def train_automatic(study: Study, recipe: Adaptation) -> Path:
    """The folder of the model that `recipe` makes. A killed training goes on from its last checkpoint."""
    study = _here(study)
    phrase = _phrase(study, recipe)
    code = (*method.AUTOMATIC, *(() if recipe.unet else method.model_code(study.backbone)))
    settings = [asdict(recipe), *[phrase] * (phrase != SEED_PHRASE)]
    folder = _folder(study, code, settings, on_backbone=not recipe.unet)
    with work_once(folder, lambda: (folder / "model.json").exists()) as to_do:
        if to_do:
            _train(study, recipe, folder)
    return folder


def training_seconds(folder: Path) -> float:
    return json.loads((folder / "history.json").read_bytes())["seconds"]


def predictions(study: Study, folder: Path, tiles: list[Tile]) -> np.ndarray:
    """(N, H, W) bool masks of the automatic model in `folder`."""

    def compute() -> list[np.ndarray]:
        from pvlib_sam3.experiment.scoring import predict
        from pvlib_sam3.models.loading import load_head

        card = read_card(folder).over(study.backbone.checkpoint)
        head = load_head(card, folder, study.work_dir, study.device)
        return [mask for _, mask in predict(head, tiles, head.live)]

    return remembered_masks(folder, [tile.pixel_digest for tile in tiles], compute)


def export(study: Study, recipe: Adaptation, destination: Path) -> None:
    """Train, and write the model into a new folder: whole, or not at all."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise StudyError(f"{destination} exists, and would be overwritten. Remove it, or name a new folder.")
    destination.parent.mkdir(parents=True, exist_ok=True)  # before anyone waits for a model with no home
    folder = train_automatic(study, recipe)
    with atomic_folder(destination.resolve()) as partial:
        shutil.copyfile(folder / MODEL_FILES[0], partial / MODEL_FILES[0])
        write_card(partial, _card(_here(study), recipe))


def _folder(study: Study, code: Sequence[str], settings: list[Any], on_backbone: bool = True) -> Path:
    """Where the thing that `settings` describe is kept, if `code` trains it on the study's training tiles."""
    table, home = training_tiles(study).table, study.work_dir / "automatic"
    version = method.method_of(*code, *method.TRAINING, *method.SCORING)
    digests = list(table.digest[table.split == "train"])
    # Stored folders are keyed by the precision as typed, and every tokenizer file.
    with suppress(CheckpointAbsent):
        weights = fingerprints(study.backbone, study.work_dir, download=False)[1]
        typed = backbone_identity(study, weights, study.backbone.precision)
        if (stored := home / key_of(version, typed, digests, *settings)).joinpath(MODEL_FILES[0]).exists():
            return stored
    weights = fingerprint(study.backbone, study.work_dir) if on_backbone else ""
    precision = study.hardware(study.backbone.precision)[1]
    basis = backbone_identity(study, weights, precision) if on_backbone else precision
    return home / key_of(version, basis, digests, *settings)


def _here(study: Study) -> Study:
    """These models train in this process, whichever workers run the grid, and read no phrase."""
    return study.model_copy(update={"workers": None, "backbone": study.backbone.without_language})


def _phrase(study: Study, recipe: Adaptation) -> str:
    asked = study.phrase or (study.selection and study.selection.seed_term)
    return asked if asked and not recipe.unet else SEED_PHRASE


def _card(study: Study, recipe: Adaptation) -> ModelCard:
    tiles = training_tiles(study)
    names = tiles.names("train")
    weights = None if recipe.unet else fingerprint(study.backbone, study.work_dir)
    return ModelCard(
        *(study.backbone, weights, "text", _phrase(study, recipe), tiles.tile_px, tiles.gsd_m, tiles.stretch),
        *(recipe, f"{len(names)} tiles of {tiles.label}, acquisition {tiles.acquisition}"),
        *tiles.seen(names, study.show_imagery),
    )


def _train(study: Study, recipe: Adaptation, folder: Path) -> None:
    import torch

    from pvlib_sam3.automatic.adapt import Adapter
    from pvlib_sam3.models.loading import automatic_head, save_model

    check_hardware(study, trains=not recipe.unet)
    card, tiles = _card(study, recipe), training_tiles(study).read_split("train")
    torch.manual_seed(SEED)
    head = automatic_head(card, recipe, study.work_dir, study.device)
    trainer = Adapter(
        head, recipe, whole_tiles_only=bool(study.backbone.family.fixed_features) and not recipe.unet
    )
    with progress_bar(recipe.steps, "training") as bar:
        history = trainer.fit(tiles, head.live, SEED, folder, advance=lambda _: bar.update())
    write_json(folder / "history.json", history)
    save_model(folder, card, head.weights())


def prompted_predictions(job: Job, tiles: list[Tile], boxes: Mapping[str, np.ndarray]) -> np.ndarray:
    """(N, H, W) bool masks of a finished job's model, given `boxes` in place of each tile's own."""
    prompted = [replace(tile, boxes=boxes[tile.name]) for tile in tiles]

    def compute() -> list[np.ndarray]:
        from pvlib_sam3.experiment.scoring import predict
        from pvlib_sam3.experiment.worker import feature_cache, trained_head

        features = feature_cache(job.study, job.footing, prompted)
        return [mask for _, mask in predict(trained_head(job, features.backbone), prompted, features)]

    return remembered_masks(job.folder, [tile.digest for tile in prompted], compute)
