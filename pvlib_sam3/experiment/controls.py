"""Controls: boxes filled in with no model, boxes spoiled on purpose, and scores object by object."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import ndimage

from pvlib_sam3.data.objects import label_objects
from pvlib_sam3.experiment.runs import Job, collect, read_predictions
from pvlib_sam3.metrics import sort_pixels
from pvlib_sam3.study import Controls
from pvlib_sam3.tile import Tile

ERROR_KINDS = ["missed_objects", "false_objects", "boundaries"]
_PLACEMENT_TRIES = 50


def filled_boxes(tile: Tile) -> np.ndarray:
    """(H, W) bool: the pixels whose centres lie in a box."""
    mask = np.zeros_like(tile.mask)
    for x0, y0, x1, y1 in np.rint(tile.boxes).astype(int):
        mask[y0:y1, x0:x1] = True
    return mask


def spoil(tile: Tile, condition: str, controls: Controls, seed: int) -> Tile:
    """The tile with its boxes changed. Every pipeline meets the same boxes for one seed and tile."""
    generator = np.random.default_rng([seed, zlib.crc32(tile.name.encode())])
    boxes = tile.boxes
    sides = boxes[:, 2:] - boxes[:, :2]
    if condition == "loosened":
        boxes = boxes + controls.loosen * np.hstack([-sides, sides])
    elif condition == "shifted":
        angle = generator.uniform(0, 2 * np.pi, len(boxes))
        boxes = boxes + np.tile(controls.shift * sides * np.c_[np.cos(angle), np.sin(angle)], 2)
    elif condition == "missing":
        boxes = boxes[generator.random(len(boxes)) >= controls.missing]
    elif condition == "spurious":
        boxes = np.vstack([boxes, *(_spurious_box(tile, generator) for _ in range(controls.spurious))])
    boxes = boxes.clip(0, tile.mask.shape[::-1] * 2).astype(np.float32)
    return replace(tile, boxes=boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)])


def _spurious_box(tile: Tile, generator: np.random.Generator) -> np.ndarray:
    """(1, 4): a box of the tile's median size on ground without PV. (0, 4) if there is no room."""
    limits = np.array(tile.mask.shape[::-1])
    sides = (
        np.median(tile.boxes[:, 2:] - tile.boxes[:, :2], axis=0).astype(int)
        if len(tile.boxes)
        else limits // 16
    )
    for _ in range(_PLACEMENT_TRIES):
        x0, y0 = generator.integers(0, limits - sides + 1)
        x1, y1 = x0 + sides[0], y0 + sides[1]
        if not tile.mask[y0:y1, x0:x1].any():
            return np.array([[x0, y0, x1, y1]])
    return np.empty((0, 4))


def object_scores(jobs: Sequence[Job]) -> pd.DataFrame:
    """Like `collect`'s scores, but a row per run and object, with `area_m2`. The jobs share a test set.

    A false-positive pixel counts against the nearest object of its tile. Tiles without PV have no rows.
    `ERROR_KINDS` divide the wrong pixels: of objects that no prediction touches, of predicted objects that
    touch no true one, and the rest.
    """
    predictions = {job.key: read_predictions(job) for job in jobs}
    tiles, rows = jobs[0].tiles, []
    for tile in map(tiles.read, jobs[0].test):
        labels, count = label_objects(tile.mask)
        if not count:
            continue
        nearest = labels[
            tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))
        ]
        for run, masks in predictions.items():
            predicted = masks[tile.name] & tile.valid
            kinds = (*sort_pixels(tile.mask, predicted), _untouched(predicted, tile.mask))
            counts = [np.bincount(nearest[pixels], minlength=count + 1)[1:] for pixels in kinds]
            rows += [(run, tile.name, *each) for each in zip(*counts, strict=True)]
    objects = pd.DataFrame(rows, columns=["run", "tile", "tp", "fp", "fn", "false_objects"])
    objects["missed_objects"] = objects.fn.where(objects.tp == 0, 0)
    objects["boundaries"] = objects.fp + objects.fn - objects.false_objects - objects.missed_objects
    objects["area_m2"] = (objects.tp + objects.fn) * tiles.gsd_m**2
    return collect(jobs)[0].drop(columns=["tp", "fp", "fn"]).merge(objects, on=["run", "tile"])


def _untouched(mask: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(H, W) bool: the objects of `mask` that share no pixel with `other`."""
    labels, count = label_objects(mask)
    return mask & (np.bincount(labels[other], minlength=count + 1) == 0)[labels]
