"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.batches import Batch, FeatureSource, batches, grouped
from pvlib_sam3.experiment.loss import segmentation_loss
from pvlib_sam3.experiment.resume import Checkpoint
from pvlib_sam3.experiment.scoring import pooled_iou
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.settings import Recipe
from pvlib_sam3.tile import Tile

Advance = Callable[[int], object]  # told how many tiles each step took


class Trainer:
    """Adam over a head's parameters. A step never waits for the device; only an epoch's end does.

    As it stands this is the paper's recipe. Other recipes override the four methods before `step`.
    """

    def __init__(self, head: Head, recipe: Recipe) -> None:
        self.head = head
        self.recipe = recipe
        self.optimiser = torch.optim.Adam(self.parameter_groups(), recipe.learning_rate, fused=True)
        self.scaler = torch.amp.GradScaler(head.device.type, enabled=head.dtype == torch.float16)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.head.parameters())}]

    def draw(self, tiles: Sequence[Tile], generator: np.random.Generator, epoch: int) -> Iterable[list[Tile]]:
        """One epoch's batches."""
        return grouped([tiles[index] for index in generator.permutation(len(tiles))], self.recipe.batch_size)

    def objective(self, batch: Batch) -> Tensor:
        return segmentation_loss(batch.logits(self.head), batch.mask, batch.valid, self.recipe)

    def before_update(self, epoch: int, index: int) -> None:
        """Called with the gradients in place, for the `index`th batch of an epoch."""

    def step(self, batch: Batch, epoch: int = 1, index: int = 0) -> Tensor:
        self.optimiser.zero_grad()
        loss = self.objective(batch)
        if loss.requires_grad:  # a box pipeline learns nothing from a batch without boxes
            self.scaler.scale(loss).backward()
            self.before_update(epoch, index)
            self.scaler.step(self.optimiser)
            self.scaler.update()
        return loss.detach()

    def epochs(
        self, tiles: Sequence[Tile], source: FeatureSource, seed: int, advance: Advance = int, first: int = 1
    ) -> Iterator[float]:
        """Train, yielding each epoch's mean loss. Its randomness depends only on its number and the seed."""
        if not tiles:
            raise StudyError("There are no training tiles.")
        for epoch in range(first, self.recipe.epochs + 1):
            generator = np.random.default_rng([seed, epoch])
            torch.manual_seed(int(generator.integers(2**62)))  # dropout
            total, seen = torch.zeros((), device=self.head.device), 0
            self.head.train()
            for index, batch in enumerate(
                batches(self.draw(tiles, generator, epoch), source, self.head.device)
            ):
                total += self.step(batch, epoch, index) * len(batch.tiles)
                seen += len(batch.tiles)
                advance(len(batch.tiles))
            self.head.eval()
            loss = total.item() / seen
            if not math.isfinite(loss):
                raise StudyError(
                    f"The loss became {loss} in epoch {epoch}. Lower the learning rate, "
                    "or set backbone.precision to fp32."
                )
            yield loss
        self.optimiser.zero_grad()

    def fit(
        self,
        tiles: Sequence[Tile],
        source: FeatureSource,
        seed: int,
        folder: Path,
        validation: Sequence[Tile] = (),
        advance: Advance = int,
    ) -> dict[str, Any]:
        """Train to the end, going on from a checkpoint in `folder` if a killed run has left one.

        Returns `loss` and `validation` by epoch, and the `seconds` it took.
        """
        checkpoint = Checkpoint(folder / "unfinished.safetensors", self.head, self.optimiser, self.scaler)
        history = checkpoint.restore()
        first = len(history["loss"]) + 1
        for epoch, loss in enumerate(self.epochs(tiles, source, seed, advance, first), first):
            history["loss"].append(loss)
            if validation and epoch in self.recipe.validation_epochs:
                history["validation"].append(
                    {"epoch": epoch, "iou": pooled_iou(self.head, validation, source)}
                )
            checkpoint.offer(history)
        checkpoint.path.unlink(missing_ok=True)
        return history
