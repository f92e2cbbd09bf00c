"""Doing one job, in the notebook's own process or on a Dask worker."""

import platform
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import torch
from filelock import FileLock

from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.controls import filled_boxes, spoil
from pvlib_sam3.experiment.jobs import Job
from pvlib_sam3.experiment.plan import FILLED_BOXES
from pvlib_sam3.experiment.records import is_done, write_record
from pvlib_sam3.experiment.scoring import count_pixels, predict
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.metrics import summarise
from pvlib_sam3.models.backbone import Backbone, Head
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.models.loading import load_backbone
from pvlib_sam3.models.saved import read_weights, save_model
from pvlib_sam3.settings import BackboneSettings, Prompt
from pvlib_sam3.tile import Tile

_ONE_AT_A_TIME = threading.Lock()  # a worker's threads would share torch's random generator


def execute(job: Job, advance: Callable[[int], object] = int) -> None:
    """Train and score `job` and write its record, unless another process has just done so."""
    job.folder.mkdir(parents=True, exist_ok=True)
    with _ONE_AT_A_TIME, FileLock(job.folder / ".lock"):
        if is_done(job):
            return
        study, run = job.study, job.run
        test = _tiles(job, job.test)
        if run.condition and study.controls:
            test = [spoil(tile, run.condition, study.controls, run.seed) for tile in test]
        record: dict[str, Any] = {"versions": _versions(), "loss": [], "validation": [], "seconds": 0.0}
        if run.prompt == FILLED_BOXES:
            predictions = [(tile, filled_boxes(tile)) for tile in test]
        else:
            features = _features(job, test)
            started = time.perf_counter()
            head = _starting_head(job, features.backbone)
            if run.trains:
                record |= _train(job, head, features, advance)
            predictions = list(predict(head, test, features))
            record |= {"seconds": round(time.perf_counter() - started, 2)}
            record["versions"] |= {
                "device": features.backbone.device.type,
                "dtype": str(features.backbone.dtype),
            }
        record["test"] = {"tile": job.test} | count_pixels(predictions)
        write_record(job, record, {tile.name: mask for tile, mask in predictions})


def _features(job: Job, test: list[Tile]) -> FeatureCache:
    study = job.study
    backbone = _backbone(study.backbone, job.fingerprint, study.work_dir, study.device, study.compile)
    features = FeatureCache(backbone, job.fingerprint, study.work_dir / "features", study.cache_gb)
    features.reserve(_tiles(job, job.train + job.validation) + test)
    return features


def _starting_head(job: Job, backbone: Backbone) -> Head:
    torch.manual_seed(job.run.seed)
    weights = read_weights(job.source.folder / "model") if job.source else None
    return backbone.head(cast(Prompt, job.run.prompt), job.phrase, weights)


def _train(job: Job, head: Head, features: FeatureCache, advance: Callable[[int], object]) -> dict[str, list]:
    recipe = job.study.training
    losses, validation = [], []
    epochs = Trainer(head, recipe).epochs(_tiles(job, job.train), features, job.run.seed, advance)
    for epoch, loss in enumerate(epochs, 1):
        losses.append(loss)
        if job.validation and epoch in recipe.validation_epochs:
            counts = count_pixels(predict(head, _tiles(job, job.validation), features))
            validation.append({"epoch": epoch, "iou": summarise(**counts)["iou"]})
    save_model(
        job.folder / "model", head, job.fingerprint, job.tiles.tile_px, job.tiles.gsd_m, job.keep_text_encoder
    )
    return {"loss": losses, "validation": validation}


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
