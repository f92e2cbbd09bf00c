"""Object-level counts: a found object is right if it overlaps a true one at IoU 0.5, one to one."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from pvlib_sam3.data.objects import label_objects
from pvlib_sam3.tile import Tile

MIN_IOU = 0.5


def match_boxes(found: np.ndarray, true: np.ndarray) -> tuple[int, int, int]:
    """TP, FP and FN of (N, 4) boxes against (M, 4) boxes."""
    sides = np.minimum(found[:, None, 2:], true[:, 2:]) - np.maximum(found[:, None, :2], true[:, :2])
    found_area, true_area = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (found, true))
    return _match(sides.clip(0).prod(axis=2), found_area, true_area)


def match_masks(tile: Tile, predicted: np.ndarray) -> tuple[int, int, int]:
    """TP, FP and FN of the predicted mask's connected objects."""
    (found, found_count), (true, true_count) = label_objects(predicted & tile.valid), label_objects(tile.mask)
    shape = (found_count + 1, true_count + 1)
    shared = np.bincount((found * shape[1] + true).ravel(), minlength=shape[0] * shape[1]).reshape(shape)
    return _match(shared[1:, 1:], shared.sum(axis=1)[1:], shared.sum(axis=0)[1:])


def _match(shared: np.ndarray, found_area: np.ndarray, true_area: np.ndarray) -> tuple[int, int, int]:
    close = shared >= MIN_IOU * (found_area[:, None] + true_area - shared)
    hits = int(close[linear_sum_assignment(close, maximize=True)].sum())
    return hits, len(found_area) - hits, len(true_area) - hits
