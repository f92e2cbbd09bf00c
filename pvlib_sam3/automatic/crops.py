"""The crops that an automatic model trains on: around PV, around what looks like it, and on bare ground."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from pvlib_sam3.recipes import Adaptation
from pvlib_sam3.tile import Tile

SCALES = (0.7, 1.5)
_UNWARPED_SHARE = 0.4  # interpolation softens pixels, and real tiles are sharp
_PV_FREE_TRIES = 8
_COVER_MARGIN_PX = 3  # labels miss frames and shadows
_LURE_PROBABILITY, _LURE_STEP_PX, _LURE_CLEARANCE_PX = 0.1, 8, 14
NO_LURES = np.empty((0, 3), int)


@dataclass(frozen=True, eq=False)
class Crop(Tile):
    axes: np.ndarray  # (2, 2) float32: turns a step in the tile's pixels into one in the crop's


def find_lures(tiles: Sequence[Tile], probabilities: Iterable[np.ndarray]) -> np.ndarray:
    """Hard negatives: (N, 3) tile index, x and y of ground that a model suspects, well clear of any PV."""
    lures = [NO_LURES]
    for index, (tile, probability) in enumerate(zip(tiles, probabilities, strict=True)):
        clear = tile.valid & ~ndimage.maximum_filter(tile.mask, 2 * _LURE_CLEARANCE_PX + 1)
        rows, columns = np.nonzero(
            (clear & (probability > _LURE_PROBABILITY))[::_LURE_STEP_PX, ::_LURE_STEP_PX]
        )
        lures.append(
            np.column_stack([np.full_like(rows, index), columns * _LURE_STEP_PX, rows * _LURE_STEP_PX])
        )
    return np.concatenate(lures)


class Cropper:
    def __init__(
        self,
        tiles: Sequence[Tile],
        adaptation: Adaptation,
        generator: np.random.Generator,
        window_px: int,
        lures: np.ndarray = NO_LURES,
    ) -> None:
        self.tiles, self.adaptation, self.generator, self.lures = tiles, adaptation, generator, lures
        self.whole_px, self.half_px = (min(side, len(tiles[0].mask)) for side in (window_px, window_px // 2))
        # Large arrays are few, but hold much of the area, so their tiles are drawn more often.
        weights = np.sqrt(np.maximum([np.count_nonzero(tile.mask) for tile in tiles], 100))
        self.chances = weights / weights.sum()

    def whole(self) -> Crop:
        """With PV in every whole tile, a model learns to expect some. Emptied tiles unteach that."""
        share = self.adaptation.emptied_share
        if share and self.generator.random() < share:
            tile = _emptied(self._any_tile(), self.generator)
        else:
            tile = self._weighted_tile()
        return self._around(tile, self.generator.uniform(0, len(tile.mask), 2), self.whole_px)

    def half(self) -> Crop:
        """Half a window across: around PV or, with the recipe's chances, around a lure or on bare ground."""
        generator, side = self.generator, self.half_px
        chance = generator.random()
        if chance < self.adaptation.pv_free_share:
            for _ in range(_PV_FREE_TRIES):
                tile = self._any_tile()
                x0, y0 = generator.integers(0, len(tile.mask) - side + 1, 2)
                if not tile.mask[y0 : y0 + side, x0 : x0 + side].any():
                    return self._crop(tile, np.array([x0, y0]) + side / 2, side)
        elif chance < self.adaptation.pv_free_share + self.adaptation.mined_share and len(self.lures):
            index, *place = generator.choice(self.lures)
            return self._around(self.tiles[index], np.array(place), side)
        tile = self._weighted_tile()
        box = generator.choice(tile.boxes) if len(tile.boxes) else np.array([0, 0, *tile.mask.shape])
        return self._around(tile, generator.uniform(box[:2], box[2:]), side)

    def _around(self, tile: Tile, place: np.ndarray, side: int) -> Crop:
        corner = np.rint(place + self.generator.uniform(-0.45, 0.45, 2) * side - side / 2)
        return self._crop(tile, corner.clip(0, len(tile.mask) - side) + side / 2, side)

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
