"""The interface that training, scoring and the grid are written over.

Boxes and points are in tile pixels everywhere, and change form only at the end of this module.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.device import choose_dtype
from pvlib_sam3.recipes import PROMPTS, BackboneSettings, Prompt
from pvlib_sam3.tile import Tile

Features = dict[str, Tensor]  # every tensor has the batch first
Size = tuple[int, int]  # height, width

NOTHING = -30.0  # the logit of "no PV here"


def to_tokens(image: Tensor) -> Tensor:
    return image.flatten(2).mT


def to_image(tokens: Tensor) -> Tensor:
    """A channels-last (B, C, side, side) view."""
    side = math.isqrt(tokens.shape[1])
    return tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def join(features: Sequence[Features]) -> Features:
    return {name: torch.cat([each[name] for each in features]) for name in features[0]}


class Backbone(ABC):
    """The frozen, pretrained model. Any number of heads share one, and none changes it."""

    encoder: nn.Module

    def __init__(self, settings: BackboneSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.dtype = choose_dtype(settings.precision, device)

    @torch.no_grad()
    def encode(self, image: np.ndarray) -> Features:
        """Everything that no prompt changes, as a batch of one. `image` is (H, W, 3) uint8 RGB."""
        return self.encode_with(self.encoder, torch.tensor(image[None]))

    @abstractmethod
    def encode_with(self, encoder: nn.Module, images: Tensor) -> Features:
        """The features of (B, H, W, 3) uint8 images, through `self.encoder` or a trainable copy of it."""

    @abstractmethod
    def trainable_encoder(self, frozen_stages: int) -> nn.Module:
        """A copy of `self.encoder` for methods beyond the paper. What it trains has `requires_grad`."""

    def finish(self, encoder: nn.Module, tile_px: int, folder: Path) -> nn.Module:
        """An encoder for prediction alone, on tiles of that size. It may keep files in `folder`."""
        return encoder

    @abstractmethod
    def feature_map(self, features: Features) -> Tensor:
        """(B, C, h, w): the features as one map, for the box detector."""

    @abstractmethod
    def head(self, prompt: Prompt, phrase: str, weights: Mapping[str, Tensor] | None = None) -> "Head":
        """A copy of the parts that this pipeline trains: pretrained, or from `Head.weights`."""


class Head(nn.Module, ABC):
    """The trained parts of one pipeline. The optimiser updates those with `requires_grad`."""

    scoring_batch_size = 2
    marks_at_once: int | None = None  # set where each is decoded alone, and so takes memory of its own

    def __init__(
        self, device: torch.device, dtype: torch.dtype, prompt: Prompt = "text", phrase: str = ""
    ) -> None:
        super().__init__()
        self.device, self.dtype = device, dtype
        self.prompt, self.kind = prompt, PROMPTS[prompt]
        self.phrase = phrase

    def forward(self, features: Features, marks: Sequence[np.ndarray], size: Size) -> Tensor:
        """(B, H, W) float32 logits for tiles of `size`.

        `marks` holds each tile's (N, 4) pixel x0, y0, x1, y1 or its (N, 2) x, y, as the prompt asks.
        The text pipeline ignores it.
        """
        if not self.kind.marks:
            marks = [own[:0] for own in marks]
        prompted = [not self.kind.needs_marks or len(own) > 0 for own in marks]
        if not any(prompted):
            return torch.full((len(marks), *size), NOTHING, device=self.device)
        coarse = self.decode(features, marks, size)[:, None].float()
        logits = F.interpolate(coarse, size, mode="bilinear")[:, 0]
        if all(prompted):
            return logits
        return torch.where(
            torch.tensor(prompted).to(self.device, non_blocking=True)[:, None, None], logits, NOTHING
        )

    @torch.no_grad()
    def probability(self, features: Features, marks: Sequence[np.ndarray], size: Size) -> np.ndarray:
        """`forward` as (B, H, W) float32 probabilities, from features on any device."""
        on_device = {name: each.to(self.device) for name, each in features.items()}
        return self(on_device, marks, size).sigmoid().cpu().numpy()

    def marks(self, tiles: Sequence[Tile]) -> list[np.ndarray]:
        """What this pipeline is told of the tiles' labels."""
        return [getattr(tile, self.kind.marks) for tile in tiles] if self.kind.marks else no_boxes(len(tiles))

    @abstractmethod
    def decode(self, features: Features, marks: Sequence[np.ndarray], size: Size) -> Tensor:
        """(B, h, w) logits at the model's own resolution. No tile's output depends on its batch mates."""

    def prepare(self, images: Sequence[np.ndarray]) -> Features:
        """What `forward` takes for these (H, W, 3) uint8 images: the images, unless an encoder is frozen."""
        return {"images": torch.from_numpy(np.stack(images))}

    def live(self, tiles: Sequence[Tile]) -> Features:
        """The feature source for tiles that are augmented, or seen only once."""
        return self.prepare([tile.image for tile in tiles])

    def weights(self, keep_text_encoder: bool = False) -> dict[str, Tensor]:
        """What has to be saved to get this head back: everything but frozen parameters."""
        frozen = {name for name, each in self.named_parameters() if not each.requires_grad}
        return {name: each for name, each in self.state_dict().items() if name not in frozen}

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        """Load what `weights(keep_text_encoder=True)` returns. Anything missing or left over is an error."""
        if odd := weights.keys() ^ Head.weights(self).keys():
            raise StudyError(f"The saved weights do not fit this model: {min(odd)} is in only one of them.")
        self.load_state_dict(weights, strict=False)


class Pipeline(Head):
    """A head over a frozen backbone's features."""

    def __init__(self, backbone: Backbone, prompt: Prompt, phrase: str) -> None:
        super().__init__(backbone.device, backbone.dtype, prompt, phrase)
        self.backbone = backbone

    def prepare(self, images: Sequence[np.ndarray]) -> Features:
        return join([self.backbone.encode(image) for image in images])


def no_boxes(tiles: int) -> list[np.ndarray]:
    return [np.empty((0, 4), np.float32)] * tiles


def normalised(marks: np.ndarray, size: Size) -> Tensor:
    """(N, 4) boxes or (N, 2) points in 0..1."""
    return torch.from_numpy((marks / (size[::-1] * (marks.shape[1] // 2))).astype(np.float32))


def sam2_points(marks: np.ndarray, size: Size, input_px: int) -> Tensor:
    """(N, 2, 2) corners or (N, 1, 2) points in 0..1, moved half an input pixel as SAM 2.1's encoder does."""
    return normalised(marks, size).view(len(marks), -1, 2) + 0.5 / input_px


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
