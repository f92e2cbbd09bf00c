"""Heads that are trained whole, from raw images and with no box. Their features are `{"images": uint8}`."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pvlib_sam3.models.backbone import Backbone, Features, Head, Size
from pvlib_sam3.models.device import autocast, choose_dtype

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Adapted(Head):
    """The text pipeline with its image encoder trained too, and no text encoder."""

    def __init__(self, backbone: Backbone, phrase: str, train_encoder: bool) -> None:
        super().__init__(backbone.device, backbone.dtype, phrase=phrase)
        self.backbone = backbone
        self.encoder = backbone.trainable_encoder() if train_encoder else backbone.encoder
        self.decoder = backbone.head("text", phrase, backbone.head("text", phrase).weights())
        self.scoring_batch_size = self.decoder.scoring_batch_size

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        return self.decoder.decode(self.backbone.encode_with(self.encoder, features["images"]), boxes, size)


class UNet(Head):
    """The baseline that needs no foundation model."""

    scoring_batch_size = 8
    mean: Tensor
    std: Tensor

    def __init__(self, encoder: str, device: torch.device, precision: str, pretrained: bool) -> None:
        import segmentation_models_pytorch as smp  # slow to import, and only this needs it

        super().__init__(device, choose_dtype(precision, device))
        self.network = smp.Unet(f"tu-{encoder}", encoder_weights=pretrained or None)
        self.network.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(_IMAGENET_STD), persistent=False)

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        height, width = size
        pixels = ((features["images"] - self.mean) / self.std).permute(0, 3, 1, 2)
        with autocast(self.device, self.dtype):
            return self.network(F.pad(pixels, (0, -width % 32, 0, -height % 32)))[:, 0, :height, :width]
