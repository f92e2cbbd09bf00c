"""The interface that training, scoring and the grid are written over."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pvlib_sam3.models.device import choose_dtype
from pvlib_sam3.settings import BackboneSettings, Prompt
from pvlib_sam3.tile import Tile

Features = dict[str, Tensor]  # every tensor has the batch first
Size = tuple[int, int]  # height, width

NOTHING = -30.0  # the logit of "no PV here"


def join(features: Sequence[Features]) -> Features:
    return {name: torch.cat([each[name] for each in features]) for name in features[0]}


class Backbone(ABC):
    """The frozen, pretrained model. Any number of heads share one, and none changes it."""

    scoring_batch_size = 2

    def __init__(self, settings: BackboneSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.dtype = choose_dtype(settings.precision, device)

    @abstractmethod
    def encode(self, image: np.ndarray) -> Features:
        """Everything that no prompt and no training can change, as a batch of one.

        `image` is (H, W, 3) uint8 RGB.
        """

    def encode_tiles(self, tiles: Sequence[Tile]) -> Features:
        """The live feature source, for tiles that are seen only once."""
        return join([self.encode(tile.image) for tile in tiles])

    @abstractmethod
    def head(self, prompt: Prompt, phrase: str, weights: Mapping[str, Tensor] | None = None) -> "Head":
        """A copy of the parts that this pipeline trains: pretrained, or from `Head.weights`."""


class Head(nn.Module, ABC):
    """The trained parts of one pipeline. Its parameters are exactly what the optimiser updates."""

    def __init__(self, backbone: Backbone, prompt: Prompt, phrase: str) -> None:
        super().__init__()
        self.backbone = backbone
        self.prompt = prompt
        self.phrase = phrase

    def forward(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        """(B, H, W) float32 logits for tiles of `size`.

        `boxes` holds an (N, 4) array of pixel x0, y0, x1, y1 for each tile. The text pipeline ignores it.
        """
        if self.prompt == "text":
            boxes = [tile_boxes[:0] for tile_boxes in boxes]
        prompted = [self.prompt != "box" or len(tile_boxes) > 0 for tile_boxes in boxes]
        device = next(iter(features.values())).device
        if not any(prompted):
            return torch.full((len(boxes), *size), NOTHING, device=device)
        logits = F.interpolate(self.decode(features, boxes, size)[:, None].float(), size, mode="bilinear")[
            :, 0
        ]
        if all(prompted):
            return logits
        return torch.where(
            torch.tensor(prompted).to(device, non_blocking=True)[:, None, None], logits, NOTHING
        )

    @abstractmethod
    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        """(B, h, w) logits at the model's own resolution. No tile's output depends on its batch mates."""

    def weights(self, keep_text_encoder: bool = False) -> dict[str, Tensor]:
        """What has to be saved to get this head back."""
        return dict(self.state_dict())
