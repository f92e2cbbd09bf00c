"""Heads that are trained whole, from raw images and with no box. Their features are `{"images": uint8}`."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pvlib_sam3.models.backbone import Backbone, Features, Head, Size, no_boxes
from pvlib_sam3.models.device import autocast, choose_dtype
from pvlib_sam3.recipes import Adaptation

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class AutomaticHead(Head):
    """Labels often sit a fraction of a pixel off their imagery, all in one direction.

    A network that trains on turned crops cannot learn that, so it is a parameter of its own.
    """

    def __init__(
        self, device: torch.device, dtype: torch.dtype, recipe: Adaptation, phrase: str = ""
    ) -> None:
        super().__init__(device, dtype, phrase=phrase)
        self.label_offset_px = nn.Parameter(torch.zeros(2), requires_grad=recipe.align)  # right, down

    def forward(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        return self.moved_logits(features, size, self.label_offset_px.expand(len(boxes), 2))

    def finish(self) -> None:
        """Ready the model for prediction alone."""
        self.requires_grad_(False)

    def moved_logits(self, features: Features, size: Size, offsets_px: Tensor) -> Tensor:
        """(B, H, W) logits, each image's moved by its row of the (B, 2) offsets."""
        coarse = self.decode(features, no_boxes(len(offsets_px)), size)
        rows, columns = (
            (torch.arange(side, device=self.device) + 0.5 - offsets_px[:, axis, None]) * 2 / side - 1
            for side, axis in zip(size, (1, 0), strict=True)
        )
        grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[..., None]), dim=-1)
        return F.grid_sample(coarse[:, None].float(), grid, padding_mode="border", align_corners=False)[:, 0]


class Adapted(AutomaticHead):
    """The text pipeline with its image encoder trained too, and no text encoder."""

    def __init__(self, backbone: Backbone, phrase: str, recipe: Adaptation) -> None:
        super().__init__(backbone.device, backbone.dtype, recipe, phrase)
        self.backbone = backbone
        trained = recipe.encoder_learning_rate > 0
        self.encoder = backbone.trainable_encoder(recipe.frozen_stages) if trained else backbone.encoder
        self.decoder = backbone.head("text", phrase, backbone.head("text", phrase).weights())
        self.scoring_batch_size = self.decoder.scoring_batch_size

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        return self.decoder.decode(self.backbone.encode_with(self.encoder, features["images"]), boxes, size)

    def finish(self) -> None:
        super().finish()
        self.backbone.finish(self.encoder)


class UNet(AutomaticHead):
    """The baseline that needs no foundation model."""

    scoring_batch_size = 8
    mean: Tensor
    std: Tensor

    def __init__(self, recipe: Adaptation, device: torch.device, precision: str, pretrained: bool) -> None:
        import segmentation_models_pytorch as smp  # slow to import, and only this needs it

        super().__init__(device, choose_dtype(precision, device), recipe)
        self.network = smp.Unet(f"tu-{recipe.unet}", encoder_weights=pretrained or None)
        self.network.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(_IMAGENET_STD), persistent=False)

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        height, width = size
        pixels = ((features["images"] - self.mean) / self.std).permute(0, 3, 1, 2)
        with autocast(self.device, self.dtype):
            return self.network(F.pad(pixels, (0, -width % 32, 0, -height % 32)))[:, 0, :height, :width]
