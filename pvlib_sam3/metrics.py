"""Pixel scores from counts of true positives, false positives and false negatives."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pvlib_sam3.tile import Tile

METRICS = ("precision", "recall", "f1", "iou")
MIN_EFFECTIVE_BLOCKS = 4  # fewer give no interval


def sort_pixels(mask: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true positives, false positives and false negatives of two bool masks."""
    return mask & predicted, ~mask & predicted, mask & ~predicted


def count_pixels(predictions: Iterable[tuple[Tile, np.ndarray]]) -> dict[str, list[int]]:
    """`tp`, `fp` and `fn` for each tile, leaving out nodata."""
    counts: dict[str, list[int]] = {"tp": [], "fp": [], "fn": []}
    for tile, predicted in predictions:
        for kind, pixels in zip(counts.values(), sort_pixels(tile.mask, predicted), strict=True):
            kind.append(int(np.count_nonzero(pixels & tile.valid)))
    return counts


def metrics(tp: ArrayLike, fp: ArrayLike, fn: ArrayLike) -> dict[str, Any]:
    """Precision, recall, F1 and IoU of scalars, or element by element of arrays. 0/0 is NaN."""
    hits, extra, missed = (np.asarray(count, dtype=float) for count in (tp, fp, fn))
    with np.errstate(invalid="ignore"):
        return {
            "precision": hits / (hits + extra),
            "recall": hits / (hits + missed),
            "f1": 2 * hits / (2 * hits + extra + missed),
            "iou": hits / (hits + extra + missed),
        }


def summarise(tp: ArrayLike, fp: ArrayLike, fn: ArrayLike) -> dict[str, float | None]:
    """The four pooled scores and `mean_tile_iou`, from one count a tile. 0/0 is None.

    Tiles without PV count in the pooled scores and are left out of the per-tile mean.
    """
    counts = np.array([tp, fp, fn], dtype=float).reshape(3, -1)
    scores = metrics(*counts.sum(axis=1))
    tile_iou = metrics(*counts)["iou"][counts[0] + counts[2] > 0]
    scores["mean_tile_iou"] = tile_iou.mean() if tile_iou.size else np.nan
    return {name: None if np.isnan(value) else float(value) for name, value in scores.items()}


def effective_blocks(pv_area: ArrayLike) -> float:
    """Kish's count: how many equal blocks would weigh in a pooled score as these do."""
    area = np.asarray(pv_area, dtype=float)
    return round(float(area.sum() ** 2 / np.square(area).sum()), 9) if area.any() else 0.0
