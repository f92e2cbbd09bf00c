"""Predicted masks and their pixel counts."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.batches import FeatureSource, batches
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.tile import Tile

Prediction = tuple[Tile, np.ndarray]  # a tile and its (H, W) bool predicted mask


@torch.no_grad()
def predict(head: Head, tiles: Iterable[Tile], source: FeatureSource) -> Iterator[Prediction]:
    """Probability cut at 0.5, with no post-processing."""
    head.eval()
    for batch in batches(tiles, head.backbone.scoring_batch_size, source, head.backbone.device):
        logits = batch.logits(head).cpu().numpy()
        if np.isnan(logits).any():
            raise StudyError(
                f"The model returned NaN near tile {batch.tiles[0].name}. Set backbone.precision to fp32."
            )
        yield from zip(batch.tiles, logits > 0, strict=True)


def count_pixels(predictions: Iterable[Prediction]) -> dict[str, list[int]]:
    """`tp`, `fp` and `fn` for each tile, leaving out nodata."""
    counts: dict[str, list[int]] = {"tp": [], "fp": [], "fn": []}
    for tile, predicted in predictions:
        found, wanted = predicted & tile.valid, tile.mask & tile.valid
        for name, pixels in ("tp", found & wanted), ("fp", found & ~wanted), ("fn", ~found & wanted):
            counts[name].append(int(np.count_nonzero(pixels)))
    return counts
