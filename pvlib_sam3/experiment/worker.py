"""Doing one job, in the notebook's own process or on a Dask worker."""

import platform
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from pvlib_sam3.automatic.detector import trained_detector
from pvlib_sam3.data.objects import match_boxes
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.controls import filled_boxes, spoil
from pvlib_sam3.experiment.keys import Footing, code_of
from pvlib_sam3.experiment.plan import WITHOUT_BOXES, recipe_of
from pvlib_sam3.experiment.runs import Job, is_done, supplied_boxes, validates, write_record
from pvlib_sam3.experiment.scoring import predict
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.files import key_of, work_once
from pvlib_sam3.method import DETECTOR, TRAINING, method_of, model_code
from pvlib_sam3.metrics import count_pixels
from pvlib_sam3.models.backbone import Backbone, Head
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.models.loading import load_backbone, read_weights, save_model
from pvlib_sam3.recipes import BackboneSettings
from pvlib_sam3.results import COUNTS, DETECTED, FILLED_BOXES
from pvlib_sam3.study import Study
from pvlib_sam3.tile import Tile

_ONE_AT_A_TIME = threading.Lock()  # a worker's threads would share torch's random generator


def execute(job: Job, advance: Callable[[int], object] = int) -> None:
    """Train and score `job` and write its record, unless another process has just done so."""
    with _ONE_AT_A_TIME, work_once(job.folder, lambda: is_done(job)) as to_do:
        if not to_do:
            return
        study, run = job.study, job.run
        if method_of(*code_of(study, run)) != job.settings["method"]:
            raise StudyError("This worker's pvlib-sam3 differs from the one the runs were planned with.")
        for outdated in [job.folder / "record.json", *job.folder.glob("masks-*")]:
            outdated.unlink(missing_ok=True)
        test = _tiles(job, job.test)
        if run.condition and study.controls:
            test = [spoil(tile, run.condition, study.controls, run.seed) for tile in test]
        record: dict[str, Any] = {"versions": _versions(), "loss": [], "validation": [], "seconds": 0.0}
        if run.prompt == FILLED_BOXES:
            predictions = [(tile, filled_boxes(tile)) for tile in test]
        else:
            validation = _tiles(job, job.validation * validates(study, run))
            used = _tiles(job, job.train) + validation + test
            features = feature_cache(study, job.footing, used)
            features.fill(used)
            if run.condition == DETECTED:
                test, record["boxes"] = _with_found_boxes(job, test, features)
            head = _starting_head(job, features.backbone)
            if run.trains:
                record |= _train(job, head, validation, features, advance)
            started = time.perf_counter()
            predictions = list(predict(head, test, features))
            record["seconds"] = round(record["seconds"] + time.perf_counter() - started, 2)
            record["versions"] |= {
                "device": features.backbone.device.type,
                "dtype": str(features.backbone.dtype),
            }
        record["test"] = {"tile": job.test} | count_pixels(predictions)
        write_record(job, record, {tile.name: mask for tile, mask in predictions})


def feature_cache(study: Study, footing: Footing, tiles: Iterable[Tile]) -> FeatureCache:
    """The study's cache over its backbone, with room kept for `tiles`."""
    settings = replace(study.backbone, precision=cast(Any, footing.precision))
    backbone = _backbone(settings, footing.weights, study.work_dir, study.device, study.compile)
    features = FeatureCache(backbone, footing.weights, study.work_dir / "features", study.cache_gb)
    features.reserve(tiles)
    return features


def trained_head(job: Job, backbone: Backbone) -> Head:
    return backbone.head(job.run.prompt, job.phrase, read_weights(job.folder / "model"))


def _starting_head(job: Job, backbone: Backbone) -> Head:
    torch.manual_seed(job.run.seed)
    weights = read_weights(job.source.folder / "model") if job.source else None
    return backbone.head(job.run.prompt, job.phrase, weights)


def _train(
    job: Job, head: Head, validation: list[Tile], features: FeatureCache, advance: Callable[[int], object]
) -> dict[str, Any]:
    study, tiles = job.study, job.tiles
    train = _tiles(job, job.train)
    if job.run.condition == WITHOUT_BOXES:
        train += [replace(tile, boxes=tile.boxes[:0]) for tile in train]
    history = Trainer(head, recipe_of(study, job.run), job.loss.function() if job.loss else None).fit(
        train, features, job.run.seed, job.folder, validation, advance
    )
    pixels, ground = tiles.seen(job.train, study.show_imagery)
    if job.source:
        source_pixels, source_ground = job.source.tiles.seen(job.source.train, study.show_imagery)
        pixels, ground = pixels + source_pixels, ground + source_ground
    card = ModelCard(
        *(
            study.backbone,
            job.footing.weights,
            head.prompt,
            head.phrase,
            tiles.tile_px,
            tiles.gsd_m,
            tiles.stretch,
        ),
        trained_on=f"{len(job.train)} tiles of {tiles.label}, acquisition {tiles.acquisition}",
        seen_pixels=pixels,
        seen_ground=ground,
    )
    save_model(job.folder / "model", card, head.weights(job.keep_text_encoder))
    return history


def _with_found_boxes(
    job: Job, test: list[Tile], features: FeatureCache
) -> tuple[list[Tile], dict[str, list[int]]]:
    """The tiles with the user's or the detector's boxes, and each tile's right, false and missed ones."""
    found = supplied_boxes(job.study, job.tiles)
    if found is None:
        settings = job.settings
        train = _tiles(job, job.tiles.names("train"))
        features.reserve(train + test)
        key = key_of(
            method_of(*DETECTOR, *TRAINING, *model_code(job.study.backbone)),
            *map(settings.get, ("backbone", "controls", "boxes", "seed")),
        )
        folder = job.study.work_dir / "detectors" / key
        detector = trained_detector(
            features, train, settings["controls"]["detector_epochs"], job.run.seed, folder
        )
        found = detector.detect(test, features)
    counts = np.transpose([match_boxes(found[tile.name], tile.boxes) for tile in test]).tolist()
    return [replace(tile, boxes=found[tile.name]) for tile in test], dict(zip(COUNTS, counts, strict=True))


@lru_cache(maxsize=1)
def _backbone(
    settings: BackboneSettings, expected: str, work_dir: Path, device: str, compile: bool
) -> Backbone:
    if fingerprint(settings, work_dir) != expected:
        raise StudyError(
            f"This worker's copy of {settings.source} differs from the one the runs were planned with."
        )
    return load_backbone(settings, work_dir, device, compile)


@lru_cache(maxsize=1)
def _reader(tiles: TileSet) -> Callable[[str], Tile]:
    """Keeps the current acquisition in memory, since every one of its runs reads the same tiles."""
    return cache(tiles.read)


def _tiles(job: Job, names: Iterable[str]) -> list[Tile]:
    return list(map(_reader(job.tiles), names))


def _versions() -> dict[str, str]:
    packages = ("pvlib-sam3", "torch", "torchvision", "transformers", "numpy")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}
