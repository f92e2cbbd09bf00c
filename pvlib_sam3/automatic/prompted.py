"""The paper's box and hybrid models, prompted with boxes that do not come from the ground truth."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from pvlib_sam3.automatic.models import SEED, folder_for, training_tiles
from pvlib_sam3.data.user_boxes import read_boxes
from pvlib_sam3.experiment.grid import progress_bar
from pvlib_sam3.experiment.jobs import Job
from pvlib_sam3.experiment.records import remembered_masks
from pvlib_sam3.files import key_of, remembered
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.study import Automatic, Study
from pvlib_sam3.tile import Tile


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
    from pvlib_sam3.models.saved import read_weights, save_weights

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
