"""Tiles in batches on the device, and their predicted masks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from pvlib_sam3.errors import StudyError
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.models.backbone import Features, Head
from pvlib_sam3.tile import Tile

FeatureSource = Callable[[Sequence[Tile]], Features]  # the cache, or `Head.live`

_BATCHES_AHEAD = 4


@dataclass(frozen=True)
class Batch:
    tiles: list[Tile]
    features: Features
    mask: Tensor
    valid: Tensor

    def logits(self, head: Head) -> Tensor:
        return head(self.features, head.marks(self.tiles), self.tiles[0].mask.shape)


def batches(groups: Iterable[list[Tile]], source: FeatureSource, device: torch.device) -> Iterator[Batch]:
    """A batch for each group of tiles, in order. For a GPU, threads load ahead into pinned memory."""
    on_gpu = device.type != "cpu"

    def load(group: list[Tile]) -> tuple[list[Tile], dict[str, Tensor]]:
        tensors = source(group) | {
            name: torch.from_numpy(np.stack([getattr(tile, name) for tile in group]))
            for name in ("mask", "valid")
        }
        return group, {
            name: each.pin_memory() if device.type == "cuda" and each.is_cpu else each
            for name, each in tensors.items()
        }

    for group, tensors in prefetched(load, groups) if on_gpu else map(load, groups):
        tensors = {name: each.to(device, non_blocking=True) for name, each in tensors.items()}
        mask, valid = tensors.pop("mask"), tensors.pop("valid")
        yield Batch(group, tensors, mask, valid)


def prefetched(load: Callable, items: Iterable) -> Iterator:
    """`map(load, items)`, a few items ahead."""
    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > _BATCHES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def grouped(tiles: Iterable[Tile], batch_size: int) -> Iterator[list[Tile]]:
    """Runs of tiles of one size. The last may be short."""
    for _, same_size in groupby(tiles, key=lambda tile: tile.mask.shape):
        while group := list(islice(same_size, batch_size)):
            yield group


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
