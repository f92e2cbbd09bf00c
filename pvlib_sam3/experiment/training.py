"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.batches import Batch, FeatureSource, batches
from pvlib_sam3.experiment.loss import segmentation_loss
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.settings import Recipe
from pvlib_sam3.tile import Tile


class Trainer:
    """Adam over a head's parameters. A step never waits for the device; only an epoch's end does."""

    def __init__(self, head: Head, recipe: Recipe) -> None:
        self.head = head
        self.recipe = recipe
        self.device = head.backbone.device
        self.optimiser = torch.optim.Adam(head.parameters(), recipe.learning_rate, fused=True)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=head.backbone.dtype == torch.float16)

    def step(self, batch: Batch) -> Tensor:
        self.optimiser.zero_grad()
        loss = segmentation_loss(batch.logits(self.head), batch.mask, batch.valid, self.recipe)
        if loss.requires_grad:  # a box pipeline learns nothing from a batch without boxes
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimiser)
            self.scaler.update()
        return loss.detach()

    def epochs(
        self, tiles: Sequence[Tile], source: FeatureSource, seed: int, advance: Callable[[int], object] = int
    ) -> Iterator[float]:
        """Train, yielding each epoch's mean loss with the head in eval mode. `advance` is told of each batch."""
        if not tiles:
            raise StudyError("There are no training tiles.")
        for epoch in range(1, self.recipe.epochs + 1):
            generator = np.random.default_rng([seed, epoch])
            torch.manual_seed(int(generator.integers(2**62)))  # dropout
            shuffled = [tiles[index] for index in generator.permutation(len(tiles))]
            total = torch.zeros((), device=self.device)
            self.head.train()
            for batch in batches(shuffled, self.recipe.batch_size, source, self.device):
                total += self.step(batch) * len(batch.tiles)
                advance(len(batch.tiles))
            self.head.eval()
            loss = total.item() / len(tiles)
            if not math.isfinite(loss):
                raise StudyError(
                    f"The loss became {loss} in epoch {epoch}. Lower training.learning_rate, "
                    "or set backbone.precision to fp32."
                )
            yield loss
        self.optimiser.zero_grad()
