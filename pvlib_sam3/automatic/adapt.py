"""Training a fully automatic model: the paper's loop, with crops, a schedule and a trained encoder."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pvlib_sam3.automatic.crops import NO_LURES, Crop, Cropper
from pvlib_sam3.automatic.heads import AutomaticHead
from pvlib_sam3.experiment.scoring import Batch
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.recipes import Adaptation, Recipe
from pvlib_sam3.tile import Tile

STEPS_PER_EPOCH = 50
WHOLE_TILES, HALF_TILES = 2, 8  # to a batch: the same number of pixels
_WARM_UP_SHARE = 0.05
_OFFSET_RATE_PX = 0.02
_AVERAGE_EVERY = 10  # steps


def anneal(trainer: Trainer, progress: float) -> None:
    """Clip the gradients, and set each group's rate: a short ramp, then a cosine down to zero."""
    trainer.scaler.unscale_(trainer.optimiser)
    torch.nn.utils.clip_grad_norm_(trainer.head.parameters(), 1.0)
    share = min(progress / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * progress)) / 2
    for group in trainer.optimiser.param_groups:
        group["lr"] = group.setdefault("peak_lr", group["lr"]) * share


class Adapter(Trainer):
    head: AutomaticHead

    def __init__(
        self, head: AutomaticHead, adaptation: Adaptation, window_px: int, lures: np.ndarray = NO_LURES
    ) -> None:
        self.adaptation, self.window_px, self.lures = adaptation, window_px, lures
        epochs = math.ceil(adaptation.steps / STEPS_PER_EPOCH)
        # With no focusing, the focal loss is cross-entropy, which leans less on doubtful labels.
        recipe = Recipe(
            epochs, learning_rate=adaptation.learning_rate, focal_gamma=0, focal_alpha=0.5, focal_weight=8
        )
        super().__init__(head, recipe)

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

    def steps_in(self, epochs: int) -> int:
        return min(epochs * STEPS_PER_EPOCH, self.adaptation.steps)

    def draw(self, tiles: Sequence[Tile], generator: np.random.Generator, epoch: int) -> Iterable[list[Tile]]:
        """Small crops show more objects for the same work. Every third batch is whole tiles, as in use."""
        crops = Cropper(tiles, self.adaptation, generator, self.window_px, self.lures)
        for step in range(self.steps_in(epoch - 1), self.steps_in(epoch)):
            if not self.head.takes_crops or step % 3 == 2:
                yield [crops.whole() for _ in range(WHOLE_TILES)]
            else:
                yield [crops.half() for _ in range(HALF_TILES)]

    def objective(self, batch: Batch) -> Tensor:
        """The batch counts as one image, as in pooled scores, so crops without PV do not swamp Dice."""
        axes = torch.from_numpy(np.stack([cast(Crop, crop).axes for crop in batch.tiles]))
        offsets_px = axes.to(self.head.device, non_blocking=True) @ self.head.label_offset_px
        logits = self.head.moved_logits(batch.features, batch.tiles[0].mask.shape, offsets_px)
        wanted = self.head.wanted(batch.mask)
        logits, mask, valid = (each.flatten(0, 1)[None] for each in (logits, wanted, batch.valid))
        return self.loss(logits, mask, valid, self.recipe)

    def before_update(self, epoch: int, index: int) -> None:
        progress = (self.steps_in(epoch - 1) + index + 0.5) / self.adaptation.steps
        anneal(self, progress)
        if index % _AVERAGE_EVERY == 0 and progress > 1 - self.adaptation.averaged_share:
            # Kept among the optimiser's moments, so that a checkpoint holds them.
            for parameter, state in self.optimiser.state.items():
                state["total"] = state.get("total", 0) + parameter.detach()
                state["count"] = state.get("count", 0) + parameter.new_ones(())

    @torch.no_grad()
    def average(self) -> None:
        """Give the head the mean of its weights over the last steps, if the recipe asks for that."""
        for parameter, state in self.optimiser.state.items():
            if "total" in state:
                parameter.copy_(state["total"] / state["count"])
