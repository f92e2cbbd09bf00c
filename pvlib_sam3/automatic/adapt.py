"""Training a fully automatic model: the paper's loop, with crops, a schedule and a trained encoder."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from pvlib_sam3.automatic.heads import AutomaticHead
from pvlib_sam3.experiment.scoring import Batch
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.recipes import Adaptation, Recipe
from pvlib_sam3.tile import Tile

STEPS_PER_EPOCH = 50
WHOLE_TILES, HALF_TILES = 2, 8  # to a batch: the same number of pixels
_WARM_UP_SHARE = 0.05
_OFFSET_RATE_PX = 0.02

SCALES = (0.7, 1.5)
_UNWARPED_SHARE = 0.4  # interpolation softens pixels, and real tiles are sharp
_PV_FREE_TRIES = 8
_COVER_MARGIN_PX = 3  # labels miss frames and shadows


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
        return self.loss(logits, mask, valid, self.recipe)

    def before_update(self, epoch: int, index: int) -> None:
        anneal(self, ((epoch - 1) * STEPS_PER_EPOCH + index + 0.5) / self.adaptation.steps)


@dataclass(frozen=True, eq=False)
class Crop(Tile):
    axes: np.ndarray  # (2, 2) float32: turns a step in the tile's pixels into one in the crop's


class Cropper:
    def __init__(self, tiles: Sequence[Tile], adaptation: Adaptation, generator: np.random.Generator) -> None:
        self.tiles, self.adaptation, self.generator = tiles, adaptation, generator
        # Large arrays are few, but hold much of the area, so their tiles are drawn more often.
        weights = np.sqrt(np.maximum([tile.mask.sum() for tile in tiles], 100))
        self.chances = weights / weights.sum()

    def whole(self) -> Crop:
        """With PV in every whole tile, a model learns to expect some. Emptied tiles unteach that."""
        share = self.adaptation.emptied_share
        if share and self.generator.random() < share:
            tile = _emptied(self._any_tile(), self.generator)
        else:
            tile = self._weighted_tile()
        return self._crop(tile, np.array(tile.mask.shape[::-1]) / 2, len(tile.mask))

    def half(self) -> Crop:
        """Half a tile across: around PV, or with the recipe's chance on ground that has none."""
        generator = self.generator
        if generator.random() < self.adaptation.pv_free_share:
            for _ in range(_PV_FREE_TRIES):
                tile = self._any_tile()
                side = len(tile.mask) // 2
                x0, y0 = generator.integers(0, len(tile.mask) - side + 1, 2)
                if not tile.mask[y0 : y0 + side, x0 : x0 + side].any():
                    return self._crop(tile, np.array([x0, y0]) + side / 2, side)
        tile = self._weighted_tile()
        side = len(tile.mask) // 2
        box = generator.choice(tile.boxes) if len(tile.boxes) else np.array([0, 0, 2 * side, 2 * side])
        centre = generator.uniform(box[:2], box[2:]) + generator.uniform(-0.45, 0.45, 2) * side
        return self._crop(tile, np.rint(centre - side / 2).clip(0, len(tile.mask) - side) + side / 2, side)

    def _any_tile(self) -> Tile:
        return self.tiles[int(self.generator.integers(len(self.tiles)))]

    def _weighted_tile(self) -> Tile:
        return self.tiles[self.generator.choice(len(self.tiles), p=self.chances)]

    def _crop(self, tile: Tile, centre: np.ndarray, side: int) -> Crop:
        generator, augment = self.generator, self.adaptation.augment
        angle, scale = int(generator.integers(4)) * np.pi / 2, 1.0
        if augment and generator.random() > _UNWARPED_SHARE:
            angle, scale = generator.uniform(0, 2 * np.pi), np.exp(generator.uniform(*np.log(SCALES)))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        to_tile = turn * (generator.choice([-1, 1]), 1) / scale
        linear = to_tile * side / len(tile.mask)
        theta = torch.tensor(np.c_[linear, 2 * centre / len(tile.mask) - 1][None], dtype=torch.float32)
        layers = (
            torch.from_numpy(np.dstack([tile.image, tile.mask, tile.valid])).permute(2, 0, 1)[None].float()
        )
        grid = F.affine_grid(theta, [1, 5, side, side], align_corners=False)
        crop = F.grid_sample(layers, grid, "bicubic", "reflection", align_corners=False)[0]
        image, (mask, valid) = crop[:3], (crop[3:] > 0.5).numpy()
        if augment:
            image = _recolour(image / 255, generator) * 255
        pixels = image.round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()
        axes = np.linalg.inv(to_tile).astype(np.float32)
        return Crop(tile.name, pixels, mask & valid, valid, tile.boxes[:0], axes)


def _emptied(tile: Tile, generator: np.random.Generator) -> Tile:
    """The tile with its PV covered by ground from elsewhere in it. PV that comes along stays labelled."""
    cover = ndimage.maximum_filter(tile.mask, 2 * _COVER_MARGIN_PX + 1)
    shift = (generator.uniform(0.25, 0.75, 2) * tile.mask.shape).astype(int).tolist()
    image, mask, valid = layers = tile.image.copy(), tile.mask.copy(), tile.valid.copy()
    for layer in layers:
        layer[cover] = np.roll(layer, shift, (0, 1))[cover]
    return Tile(tile.name, image, mask, valid, tile.boxes[:0])


def _recolour(image: Tensor, generator: np.random.Generator) -> Tensor:
    """Another day's light, haze and camera. `image` is (3, H, W) in 0..1."""

    def factor(spread: float) -> float:
        return float(np.exp(generator.normal(0, spread)))

    grey = image.mean(0)
    image = grey + (image - grey) * factor(0.3)
    image = (image - grey.mean()) * factor(0.2) + grey.mean()
    image = image * factor(0.12) * torch.tensor([factor(0.05) for _ in range(3)])[:, None, None]
    image = image.clamp(0, 1) ** factor(0.2)
    if generator.random() < 0.4:  # blurred below 1, sharpened above
        blurred = gaussian_blur(image, [5, 5], [1.0, 1.0])
        image = blurred + (image - blurred) * generator.uniform(0.2, 1.8)
    if generator.random() < 0.3:
        image = image + torch.from_numpy(generator.normal(0, generator.uniform(0, 0.03), image.shape)).float()
    return image
