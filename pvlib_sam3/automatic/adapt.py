"""Training a fully automatic model: the paper's loop, with crops, a schedule and a trained encoder."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pvlib_sam3.automatic.augment import Cropper
from pvlib_sam3.experiment.batches import Batch
from pvlib_sam3.experiment.loss import segmentation_loss
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.settings import Adaptation, Recipe
from pvlib_sam3.tile import Tile

STEPS_PER_EPOCH = 50
WHOLE_TILES, HALF_TILES = 2, 8  # to a batch: the same number of pixels
_WARM_UP_SHARE = 0.05


def anneal(trainer: Trainer, progress: float) -> None:
    """Clip the gradients, and set each group's rate: a short ramp, then a cosine down to zero."""
    trainer.scaler.unscale_(trainer.optimiser)
    torch.nn.utils.clip_grad_norm_(trainer.head.parameters(), 1.0)
    share = min(progress / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * progress)) / 2
    for group in trainer.optimiser.param_groups:
        group["lr"] = group.setdefault("peak_lr", group["lr"]) * share


class Adapter(Trainer):
    def __init__(self, head: Head, adaptation: Adaptation, whole_tiles_only: bool) -> None:
        """SAM3 takes every crop at one input size, so small crops would save it nothing."""
        self.adaptation, self.whole_tiles_only = adaptation, whole_tiles_only
        epochs = math.ceil(adaptation.steps / STEPS_PER_EPOCH)
        recipe = Recipe(epochs, learning_rate=adaptation.learning_rate, focal_alpha=0.5, focal_weight=40)
        super().__init__(head, recipe)

    def parameter_groups(self) -> list[dict[str, Any]]:
        trained = {name: each for name, each in self.head.named_parameters() if each.requires_grad}
        encoder = [each for name, each in trained.items() if "encoder." in name]
        rest = [each for name, each in trained.items() if "encoder." not in name]
        return [{"params": rest}, {"params": encoder, "lr": self.adaptation.encoder_learning_rate}]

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
        logits, mask, valid = (
            each.flatten(0, 1)[None] for each in (batch.logits(self.head), batch.mask, batch.valid)
        )
        return segmentation_loss(logits, mask, valid, self.recipe)

    def before_update(self, epoch: int, index: int) -> None:
        anneal(self, ((epoch - 1) * STEPS_PER_EPOCH + index + 0.5) / self.adaptation.steps)
