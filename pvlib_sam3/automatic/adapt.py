"""Training a fully automatic model: the paper's loop, with crops, a schedule and a trained encoder."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pvlib_sam3.automatic.augment import Crop, Cropper
from pvlib_sam3.experiment.batches import Batch
from pvlib_sam3.experiment.loss import segmentation_loss
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.models.automatic import AutomaticHead
from pvlib_sam3.settings import Adaptation, Recipe
from pvlib_sam3.tile import Tile

STEPS_PER_EPOCH = 50
WHOLE_TILES, HALF_TILES = 2, 8  # to a batch: the same number of pixels
_WARM_UP_SHARE = 0.05
_OFFSET_RATE_PX = 0.02


def anneal(trainer: Trainer, progress: float) -> None:
    """Clip the gradients, and set each group's rate: a short ramp, then a cosine down to zero."""
    trainer.scaler.unscale_(trainer.optimiser)
    torch.nn.utils.clip_grad_norm_(trainer.head.parameters(), 1.0)
    share = min(progress / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * progress)) / 2
    for group in trainer.optimiser.param_groups:
        group["lr"] = group.setdefault("peak_lr", group["lr"]) * share


class Adapter(Trainer):
    head: AutomaticHead

    def __init__(self, head: AutomaticHead, adaptation: Adaptation, whole_tiles_only: bool) -> None:
        """SAM3 takes every crop at one input size, so small crops would save it nothing."""
        self.adaptation, self.whole_tiles_only = adaptation, whole_tiles_only
        epochs = math.ceil(adaptation.steps / STEPS_PER_EPOCH)
        # With no focusing, the focal loss is cross-entropy, which leans less on doubtful labels.
        recipe = Recipe(epochs, focal_gamma=0, focal_alpha=0.5, focal_weight=8)
        super().__init__(head, replace(recipe, learning_rate=adaptation.learning_rate))

    def parameter_groups(self) -> list[dict[str, Any]]:
        offset = self.head.label_offset_px
        trained = {name: each for name, each in self.head.named_parameters() if each.requires_grad}
        encoder = [each for name, each in trained.items() if "encoder." in name]
        rest = [each for name, each in trained.items() if "encoder." not in name and each is not offset]
        return [
            {"params": rest},
            {"params": encoder, "lr": self.adaptation.encoder_learning_rate},
            {"params": [offset], "lr": _OFFSET_RATE_PX},
        ]

    def draw(self, tiles: Sequence[Tile], generator: np.random.Generator, epoch: int) -> Iterable[list[Tile]]:
        """Small crops show more objects for the same work. Every third batch is whole tiles, as in use."""
        crops = Cropper(tiles, self.adaptation, generator)
        for step in range((epoch - 1) * STEPS_PER_EPOCH, min(epoch * STEPS_PER_EPOCH, self.adaptation.steps)):
            if self.whole_tiles_only or step % 3 == 2:
                yield [crops.whole() for _ in range(WHOLE_TILES)]
            else:
                yield [crops.half() for _ in range(HALF_TILES)]

    def objective(self, batch: Batch) -> Tensor:
        """The batch counts as one image, as in pooled scores, so crops without PV do not swamp Dice."""
        axes = torch.from_numpy(np.stack([cast(Crop, crop).axes for crop in batch.tiles]))
        offsets_px = axes.to(self.head.device, non_blocking=True) @ self.head.label_offset_px
        logits = self.head.moved_logits(batch.features, batch.tiles[0].mask.shape, offsets_px)
        logits, mask, valid = (each.flatten(0, 1)[None] for each in (logits, batch.mask, batch.valid))
        return segmentation_loss(logits, mask, valid, self.recipe)

    def before_update(self, epoch: int, index: int) -> None:
        anneal(self, ((epoch - 1) * STEPS_PER_EPOCH + index + 0.5) / self.adaptation.steps)
