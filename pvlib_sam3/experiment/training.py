"""The loss, the step and the one training loop, which a killed run resumes from its last epoch."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.scoring import Batch, FeatureSource, batches, grouped, pooled_iou
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.models.loading import save_tensors
from pvlib_sam3.recipes import Recipe
from pvlib_sam3.tile import Tile

Advance = Callable[[int], object]  # told how many tiles each step took

MIN_INTERVAL_S = 20.0  # shorter epochs are cheaper to repeat than to save
MAX_SAVING_SHARE = 0.05  # SAM3's state is 4 GB


def segmentation_loss(logits: Tensor, mask: Tensor, valid: Tensor, recipe: Recipe) -> Tensor:
    """Focal plus Dice loss, averaged over tiles. All three are (B, H, W); `mask` and `valid` are bool."""
    target = (mask & valid).float()
    focal = sigmoid_focal_loss(logits, target, recipe.focal_alpha, recipe.focal_gamma)
    focal = (focal * valid).sum((1, 2)) / valid.sum((1, 2)).clamp(min=1)
    probability = logits.sigmoid() * valid
    # Smoothing by one pixel keeps Dice finite on an empty tile, where it still punishes false alarms.
    dice = 1 - (2 * (probability * target).sum((1, 2)) + 1) / ((probability + target).sum((1, 2)) + 1)
    return (recipe.focal_weight * focal + recipe.dice_weight * dice).mean()


class Trainer:
    """Adam over a head's parameters. A step never waits for the device; only an epoch's end does.

    As it stands this is the paper's recipe. Other recipes override the four methods before `step`.
    """

    def __init__(self, head: Head, recipe: Recipe, loss: Callable[..., Tensor] | None = None) -> None:
        self.head, self.recipe, self.loss = head, recipe, loss or segmentation_loss
        self.optimiser = torch.optim.Adam(self.parameter_groups(), recipe.learning_rate, fused=True)
        self.scaler = torch.amp.GradScaler(head.device.type, enabled=head.dtype == torch.float16)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.head.parameters())}]

    def draw(self, tiles: Sequence[Tile], generator: np.random.Generator, epoch: int) -> Iterable[list[Tile]]:
        """One epoch's batches."""
        return grouped([tiles[index] for index in generator.permutation(len(tiles))], self.recipe.batch_size)

    def objective(self, batch: Batch) -> Tensor:
        return self.loss(batch.logits(self.head), batch.mask, batch.valid, self.recipe)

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
        skip: Callable[[int], object] = int,
    ) -> dict[str, Any]:
        """Train to the end, going on from a checkpoint in `folder` if a killed run has left one.

        `skip` is told how many epochs that saves.
        Returns `loss` and `validation` by epoch, and the `seconds` it took.
        """
        checkpoint = Checkpoint(folder / "unfinished.safetensors", self.head, self.optimiser, self.scaler)
        history = checkpoint.restore()
        skip(len(history["loss"]))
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


class Checkpoint:
    def __init__(
        self, path: Path, head: Head, optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler
    ) -> None:
        self.path, self.head, self.optimiser, self.scaler = path, head, optimiser, scaler
        self._counted_to = time.perf_counter()
        self._next_save = self._counted_to + MIN_INTERVAL_S

    def restore(self) -> dict[str, Any]:
        """Load the state and return the history so far. Without a readable state, training starts afresh."""
        try:
            with safe_open(self.path, "pt") as file:
                notes = json.loads(file.metadata()["notes"])
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            return {"loss": [], "validation": [], "seconds": 0.0}
        parts: dict[str, dict] = defaultdict(dict)
        for name, each in tensors.items():
            owner, key = name.split("/")
            parts[owner][key] = each
        self.head.restore(parts.pop("head"))
        moments = {int(index): each for index, each in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        # Fused Adam pairs values by their place in memory, which for channels-last weights a file loses.
        for parameter, state in self.optimiser.state.items():
            state |= {
                key: torch.empty_like(parameter).copy_(each) for key, each in state.items() if each.ndim
            }
        if notes["scaler"]:  # only fp16 has one
            self.scaler.load_state_dict(notes["scaler"])
        return notes["history"]

    def offer(self, history: dict[str, Any]) -> None:
        """Call at each epoch's end. Adds the time spent to `history`, and saves if that is due."""
        now = time.perf_counter()
        history["seconds"] += now - self._counted_to
        self._counted_to = now
        if now < self._next_save:
            return
        parts = {"head": Head.weights(self.head)} | self.optimiser.state_dict()["state"]
        tensors = {f"{owner}/{key}": each for owner, part in parts.items() for key, each in part.items()}
        save_tensors(
            self.path,
            tensors,
            {"notes": json.dumps({"history": history, "scaler": self.scaler.state_dict()})},
        )
        self._next_save = now + max(MIN_INTERVAL_S, (time.perf_counter() - now) / MAX_SAVING_SHARE)
