"""The one place where box coordinates change form.

Everywhere else a box is x0, y0, x1, y1 in tile pixels, and `size` is the tile's height and width.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert

from pvlib_sam3.models.backbone import Size


def no_boxes(tiles: int) -> list[np.ndarray]:
    return [np.empty((0, 4), np.float32)] * tiles


def normalised(boxes: np.ndarray, size: Size) -> Tensor:
    """(N, 4) x0, y0, x1, y1 in 0..1."""
    height, width = size
    return torch.from_numpy((boxes / (width, height, width, height)).astype(np.float32))


def sam2_corners(boxes: np.ndarray, size: Size, input_px: int) -> Tensor:
    """(N, 2, 2) corners as x, y in 0..1, moved half an input pixel as SAM 2.1's prompt encoder does."""
    return normalised(boxes, size).view(-1, 2, 2) + 0.5 / input_px


def sam3_boxes(boxes: Sequence[np.ndarray], size: Size, grid: Size) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's boxes, padded to N a tile, in the forms SAM3's geometry encoder uses.

    Returns (B, N, 4) centre x, centre y, width, height in 0..1; (B * N, 5) tile index and x0, y0, x1, y1
    in cells of the feature `grid`; and (B, N) flags that are False on padding.
    """
    corners = torch.nn.utils.rnn.pad_sequence([normalised(each, size) for each in boxes], batch_first=True)
    tiles, slots = corners.shape[:2]
    real = torch.arange(slots) < torch.tensor([len(each) for each in boxes])[:, None]
    tile_index = torch.arange(tiles).repeat_interleave(slots)[:, None]
    regions = torch.cat([tile_index, corners.flatten(0, 1) * torch.tensor(grid[::-1] * 2)], dim=1)
    return box_convert(corners, "xyxy", "cxcywh"), regions, real
