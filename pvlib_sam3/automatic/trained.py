"""A study's automatic models and detector, each trained once and kept with its predictions."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.data.user_boxes import read_boxes
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.grid import progress_bar
from pvlib_sam3.experiment.runs import Job, backbone_identity, remembered_masks
from pvlib_sam3.files import atomic, key_of, remembered, remove_partials, write_json
from pvlib_sam3.models.card import MODEL_FILES, ModelCard, read_card
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.recipes import SEED_PHRASE, Adaptation
from pvlib_sam3.study import Automatic, Study
from pvlib_sam3.tile import Tile

METHOD = 1  # raise it when a change to the code changes results
SEED = 0


def training_tiles(study: Study) -> TileSet:
    return prepare(study, study.data)[0]


def folder_for(study: Study, *settings: Any) -> Path:
    """Where the thing that `settings` describe is kept, if it is trained on the study's training tiles."""
    tiles = training_tiles(study)
    backbone = backbone_identity(study, fingerprint(study.backbone, study.work_dir))
    digests = list(tiles.table.digest[tiles.table.split == "train"])
    folder = study.work_dir / "automatic" / key_of(METHOD, backbone, digests, *settings)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def train_automatic(study: Study, recipe: Adaptation) -> Path:
    """The folder of the model that `recipe` makes. A killed training goes on from its last checkpoint."""
    folder = folder_for(study, asdict(recipe))
    with FileLock(folder / ".lock"):
        if not (folder / "model.json").exists():
            remove_partials(folder)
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


def check_destination(destination: Path) -> None:
    """Run before training, so that nobody waits for a model that cannot be saved."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise StudyError(f"{destination} exists, and would be overwritten. Remove it, or name a new folder.")
    destination.parent.mkdir(parents=True, exist_ok=True)


def export(folder: Path, destination: Path) -> None:
    for name in MODEL_FILES:
        with atomic(destination / name) as partial:
            shutil.copyfile(folder / name, partial)


def _train(study: Study, recipe: Adaptation, folder: Path) -> None:
    import torch  # here, so that a rerun with nothing to do stays quick

    from pvlib_sam3.automatic.adapt import Adapter
    from pvlib_sam3.models.loading import automatic_head
    from pvlib_sam3.models.weights import save_model

    tileset = training_tiles(study)
    tiles = tileset.read_split("train")
    weights = None if recipe.unet else fingerprint(study.backbone, study.work_dir)
    card = ModelCard(
        *(study.backbone, weights, "text", SEED_PHRASE, tileset.tile_px, tileset.gsd_m, tileset.stretch),
        automatic=recipe,
        trained_on=f"{len(tiles)} tiles of {tileset.label}, acquisition {tileset.acquisition}",
    )
    torch.manual_seed(SEED)
    head = automatic_head(card, recipe, study.work_dir, study.device)
    trainer = Adapter(head, recipe, whole_tiles_only=study.backbone.name == "sam3" and not recipe.unet)
    with progress_bar(recipe.steps, "training") as bar:
        history = trainer.fit(tiles, head.live, SEED, folder, advance=lambda _: bar.update())
    write_json(folder / "history.json", history)
    save_model(folder, card, head.weights())


def found_boxes(study: Study, automatic: Automatic, tiles: list[Tile]) -> dict[str, np.ndarray]:
    """Each tile's (N, 4) pixel boxes: the user's own if the study names a file, or else the detector's."""
    if automatic.boxes:
        return read_boxes(Path(automatic.boxes), training_tiles(study), [tile.name for tile in tiles])
    folder = folder_for(study, "detector", automatic.detector_epochs)
    path = folder / f"boxes-{key_of([(tile.name, tile.pixel_digest) for tile in tiles])}.json"
    with FileLock(folder / ".lock"):
        found = remembered(path, lambda: _detect(study, automatic.detector_epochs, folder, tiles))
    return {name: np.array(boxes, np.float32).reshape(-1, 4) for name, boxes in found.items()}


def prompted_predictions(job: Job, tiles: list[Tile], boxes: Mapping[str, np.ndarray]) -> np.ndarray:
    """(N, H, W) bool masks of a finished job's model, given `boxes` in place of each tile's own."""
    prompted = [replace(tile, boxes=boxes[tile.name]) for tile in tiles]

    def compute() -> list[np.ndarray]:
        from pvlib_sam3.experiment.scoring import predict
        from pvlib_sam3.experiment.worker import feature_cache, trained_head

        features = feature_cache(job.study, job.fingerprint, prompted)
        return [mask for _, mask in predict(trained_head(job, features.backbone), prompted, features)]

    return remembered_masks(job.folder, [tile.digest for tile in prompted], compute)


def _detect(study: Study, epochs: int, folder: Path, tiles: list[Tile]) -> dict[str, list]:
    import torch

    from pvlib_sam3.automatic.detector import Detector, DetectorTrainer
    from pvlib_sam3.experiment.worker import feature_cache
    from pvlib_sam3.models.weights import read_weights, save_weights

    train = training_tiles(study).read_split("train")
    features = feature_cache(study, fingerprint(study.backbone, study.work_dir), train + tiles)
    torch.manual_seed(SEED)
    detector = Detector(features.backbone, features(train[:1]))
    if not (folder / "weights.safetensors").exists():
        with progress_bar(epochs * len(train), "detector") as bar:
            DetectorTrainer(detector, epochs, len(train)).fit(
                train, features, SEED, folder, advance=bar.update
            )
        save_weights(folder, detector.weights())
    detector.restore(read_weights(folder))
    return {name: boxes.tolist() for name, boxes in detector.detect(tiles, features).items()}
