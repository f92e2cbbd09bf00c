"""Pixel scores from counts of true positives, false positives and false negatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

METRICS = ("precision", "recall", "f1", "iou")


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
