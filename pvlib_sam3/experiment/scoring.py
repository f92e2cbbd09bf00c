"""Predicted masks and their scores."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.batches import FeatureSource, batches, grouped
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.tile import Tile


@torch.no_grad()
def predict(head: Head, tiles: Iterable[Tile], source: FeatureSource) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each tile with its (H, W) bool mask: probability cut at 0.5, with no post-processing."""
    head.eval()
    for batch in batches(grouped(tiles, head.scoring_batch_size), source, head.device):
        logits = batch.logits(head).cpu().numpy()
        if np.isnan(logits).any():
            raise StudyError(
                f"The model returned NaN near tile {batch.tiles[0].name}. Set backbone.precision to fp32."
            )
        yield from zip(batch.tiles, logits > 0, strict=True)


def pooled_iou(head: Head, tiles: Iterable[Tile], source: FeatureSource) -> float | None:
    return summarise(**count_pixels(predict(head, tiles, source)))["iou"]
