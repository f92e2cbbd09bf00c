"""Random crops of the training tiles, turned, scaled and recoloured."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from pvlib_sam3.settings import Adaptation
from pvlib_sam3.tile import Tile

SCALES = (0.7, 1.5)
_UNWARPED_SHARE = 0.4  # interpolation softens pixels, and real tiles are sharp
_PV_FREE_TRIES = 8
_COVER_MARGIN_PX = 3  # labels miss frames and shadows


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
