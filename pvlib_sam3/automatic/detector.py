"""A small box detector on the backbone's cached features: each cell predicts a score and four distances."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from pvlib_sam3.automatic.adapt import anneal
from pvlib_sam3.experiment.scoring import Batch, FeatureSource, batches, grouped
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.files import work_once
from pvlib_sam3.models.backbone import Backbone, Features, Head, Size
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.device import autocast
from pvlib_sam3.models.loading import read_weights, save_weights
from pvlib_sam3.recipes import Recipe
from pvlib_sam3.tile import Tile

CONFIDENCE = 0.5  # the paper's cut
_OVERLAP = 0.3  # of two boxes with a higher IoU, the less confident is dropped
_CORE = 0.6  # the middle part of a box, whose cells learn to predict it


class Detector(Head):
    def __init__(self, backbone: Backbone, sample: Features) -> None:
        super().__init__(backbone.device, backbone.dtype)
        self.backbone = backbone
        channels = backbone.feature_map(sample).shape[1]
        output = nn.Conv2d(48, 5, 3, padding=1)
        self.layers = nn.Sequential(
            *(nn.GroupNorm(8, channels), nn.Dropout2d(0.1)),
            *_block(channels, 192, 1),
            *_block(192, 192, 3),
            nn.PixelShuffle(2),
            *_block(48, 48, 3),
            output,
        ).to(self.device)
        with torch.no_grad():
            output.weight.mul_(0.1)
            output.get_parameter("bias").copy_(torch.tensor([-5.0, 0, 0, 0, 0]))  # few cells hold an object

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        """(B, 5, h, w): the score's logit, and the log distances in cells to the box's four sides."""
        with autocast(self.device, self.dtype):
            return self.layers(self.backbone.feature_map(features)).float()

    def propose(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's (B, L) score logit, (B, L, 4) box and (L, 2) centre (on the CPU), in tile pixels."""
        size = batch.tiles[0].mask.shape
        output = self.decode(batch.features, [], size)
        cell_px = size[0] / output.shape[-1]
        steps = (torch.arange(output.shape[-1]) + 0.5) * cell_px
        centres = torch.cartesian_prod(steps, steps).flip(-1)
        logits, reach = output.flatten(2).mT.split([1, 4], dim=-1)
        reach = reach.clamp(max=6).exp() * cell_px
        here = centres.to(self.device, non_blocking=True)
        return logits[..., 0], torch.cat([here - reach[..., :2], here + reach[..., 2:]], dim=-1), centres

    @torch.no_grad()
    def detect(self, tiles: Sequence[Tile], source: FeatureSource) -> dict[str, np.ndarray]:
        """Each tile's (N, 4) pixel boxes, the most confident first."""
        self.eval()
        found = {}
        for batch in batches(grouped(tiles, self.scoring_batch_size), source, self.device):
            for tile, logits, boxes in zip(batch.tiles, *self.propose(batch)[:2], strict=True):
                confident = logits.sigmoid() >= CONFIDENCE
                kept = boxes[confident][nms(boxes[confident], logits[confident], _OVERLAP)]
                found[tile.name] = kept.clamp(0, len(tile.mask)).cpu().numpy()
        return found


class DetectorTrainer(Trainer):
    head: Detector

    def __init__(self, head: Detector, epochs: int, tiles: int) -> None:
        super().__init__(head, Recipe(epochs, batch_size=4, learning_rate=2e-3))
        self.steps_per_epoch = math.ceil(tiles / self.recipe.batch_size)

    def objective(self, batch: Batch) -> Tensor:
        def on_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.head.device, non_blocking=True)

        logits, boxes, centres = self.head.propose(batch)
        owners = [_owners(tile.boxes, centres.numpy()) for tile in batch.tiles]
        # Cells are picked by number, on the host: a mask on the device would have to be waited for.
        positive = np.stack(owners) >= 0
        columns, rows = centres.long().clamp(max=len(batch.tiles[0].mask) - 1).numpy().T
        valid = on_device(np.stack([tile.valid[rows, columns] for tile in batch.tiles]))
        # Every object weighs the same, however many cells it covers.
        weights = np.concatenate([1 / np.bincount(own[own >= 0])[own[own >= 0]] for own in owners])
        wanted = np.concatenate(
            [tile.boxes[own[own >= 0]] for tile, own in zip(batch.tiles, owners, strict=True)]
        )
        misfit = _misfit(
            boxes.flatten(0, 1).index_select(0, on_device(np.flatnonzero(positive))), on_device(wanted)
        )
        placing = (misfit * on_device(weights).float()).sum() / max(weights.sum(), 1)
        scoring = F.binary_cross_entropy_with_logits(
            logits, on_device(positive).float(), valid.float(), reduction="sum"
        )
        return scoring / max(len(weights), 8) + 2 * placing

    def before_update(self, epoch: int, index: int) -> None:
        anneal(self, (epoch - 1 + (index + 0.5) / self.steps_per_epoch) / self.recipe.epochs)


def trained_detector(
    features: FeatureCache, tiles: Sequence[Tile], epochs: int, seed: int, folder: Path
) -> Detector:
    """The detector in `folder`, trained first if it is not there."""
    torch.manual_seed(seed)
    detector = Detector(features.backbone, features(tiles[:1]))
    with work_once(folder, (folder / "weights.safetensors").exists) as to_do:
        if to_do:
            DetectorTrainer(detector, epochs, len(tiles)).fit(tiles, features, seed, folder)
            save_weights(folder, detector.weights())
    detector.restore(read_weights(folder))
    return detector


def _block(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.GroupNorm(8, outputs), nn.ReLU()]


def _misfit(found: Tensor, wanted: Tensor) -> Tensor:
    """One less the generalised IoU of each pair of (N, 4) boxes. torchvision's waits for the device."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).clamp(min=0)
        return sides[:, 0] * sides[:, 1]

    lows, highs = (found[:, :2], wanted[:, :2]), (found[:, 2:], wanted[:, 2:])
    shared, hull = (
        area(torch.maximum(*lows), torch.minimum(*highs)),
        area(torch.minimum(*lows), torch.maximum(*highs)),
    )
    union = area(lows[0], highs[0]) + area(lows[1], highs[1]) - shared
    return 1 - (shared / (union + 1e-7) - (hull - union) / (hull + 1e-7))


def _owners(boxes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(L,) index of the box that each cell should predict, or -1. Where cores overlap, the smaller wins."""
    owners = np.full(len(centres), -1)
    sides = boxes[:, 2:] - boxes[:, :2]
    for index in np.argsort(-sides.prod(axis=1)):
        offsets = np.abs(centres - (boxes[index, :2] + sides[index] / 2))
        owners[(offsets <= _CORE * sides[index] / 2).all(axis=1)] = index
        owners[offsets.sum(axis=1).argmin()] = index  # a box smaller than a cell still gets one
    return owners
