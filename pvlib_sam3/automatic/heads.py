"""Heads that are trained whole, from raw images and with no box. Their features are `{"images": uint8}`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import resnet18

from pvlib_sam3.errors import CheckpointAbsent
from pvlib_sam3.models.backbone import Backbone, Features, Head, Size, no_boxes
from pvlib_sam3.models.checkpoints import locate
from pvlib_sam3.models.device import autocast, choose_dtype
from pvlib_sam3.recipes import SCOUT_WEIGHTS, Adaptation

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class AutomaticHead(Head):
    """Labels often sit a fraction of a pixel off their imagery, all in one direction.

    A network that trains on turned crops cannot learn that, so it is a parameter of its own.
    """

    scout: "Scout"  # only of a saved model that has one
    takes_crops = True  # whether a smaller image costs it less
    scoring_batch_size = 8

    def __init__(
        self, device: torch.device, dtype: torch.dtype, recipe: Adaptation, phrase: str = ""
    ) -> None:
        super().__init__(device, dtype, phrase=phrase)
        self.label_offset_px = nn.Parameter(torch.zeros(2), requires_grad=recipe.align)  # right, down

    def forward(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        return self.moved_logits(features, size, self.label_offset_px.expand(len(boxes), 2))

    def wanted(self, masks: Tensor) -> Tensor:
        """What it should answer, given (B, H, W) bool labels."""
        return masks

    def finish(self, tile_px: int, folder: Path) -> None:
        """Ready the model for prediction alone, on tiles of that size. It may keep files in `folder`."""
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
        self.takes_crops = not backbone.settings.family.fixed_features
        if not self.takes_crops:  # every image is enlarged, and takes that much more memory
            self.scoring_batch_size = self.decoder.scoring_batch_size

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        return self.decoder.decode(self.backbone.encode_with(self.encoder, features["images"]), boxes, size)

    def finish(self, tile_px: int, folder: Path) -> None:
        super().finish(tile_px, folder)
        self.encoder = self.backbone.finish(self.encoder, tile_px, folder)


class Convolutional(AutomaticHead):
    """A network over an encoder that was pretrained on ImageNet."""

    mean: Tensor
    std: Tensor

    def __init__(self, recipe: Adaptation, device: torch.device, precision: str, network: nn.Module) -> None:
        super().__init__(device, choose_dtype(precision, device), recipe)
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(_IMAGENET_STD), persistent=False)

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        height, width = size
        pixels = ((features["images"] - self.mean) / self.std).permute(0, 3, 1, 2)
        with autocast(self.device, self.dtype):
            return self.logits(pixels)[:, 0, :height, :width]

    def logits(self, pixels: Tensor) -> Tensor:
        return self.network(pixels)


class UNet(Convolutional):
    """The baseline that needs no foundation model."""

    def __init__(self, recipe: Adaptation, device: torch.device, precision: str, pretrained: bool) -> None:
        import segmentation_models_pytorch as smp  # slow to import, and only this needs it

        super().__init__(
            recipe, device, precision, smp.Unet(f"tu-{recipe.unet}", encoder_weights=pretrained or None)
        )

    def logits(self, pixels: Tensor) -> Tensor:
        return self.network(F.pad(pixels, (0, -pixels.shape[3] % 32, 0, -pixels.shape[2] % 32)))


class Scout(Convolutional):
    """A cheap first look, which says for each cell of 8 px whether PV may be near."""

    def __init__(self, recipe: Adaptation, device: torch.device, precision: str, pretrained: bool) -> None:
        super().__init__(recipe, device, precision, _ScoutNetwork(pretrained))

    def wanted(self, masks: Tensor) -> Tensor:
        """Grown to a cell or more, so that the smallest objects count."""
        return F.max_pool2d(masks.float(), 9, stride=1, padding=4) > 0

    @torch.no_grad()
    def cells(self, image: np.ndarray) -> np.ndarray:
        """Each cell's probability, of an (H, W, 3) uint8 image of any size."""
        logits = self.decode({"images": torch.tensor(image[None], device=self.device)}, [], image.shape[:2])
        return logits[0].float().sigmoid().cpu().numpy()


class _ScoutNetwork(nn.Module):
    """The first three stages of a ResNet-18, read out at the second's resolution."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        self.encoder = resnet18()
        if pretrained:
            try:
                self.encoder.load_state_dict(load_file(locate(SCOUT_WEIGHTS) / "model.safetensors"))
            except CheckpointAbsent as error:
                raise CheckpointAbsent(
                    f"The scout starts from {SCOUT_WEIGHTS}, which the Hugging Face hub did not supply. "
                    "Fetch it, or set automatic.recipe.scout to false."
                ) from error
        del self.encoder.layer4, self.encoder.fc
        self.fine, self.coarse = nn.Conv2d(128, 64, 1), nn.Conv2d(256, 64, 1)
        self.out = nn.Conv2d(64, 1, 3, padding=1)
        nn.init.constant_(self.out.get_parameter("bias"), -3)  # PV is rare

    def forward(self, pixels: Tensor) -> Tensor:
        net = self.encoder
        fine = net.layer2(net.layer1(net.maxpool(net.relu(net.bn1(net.conv1(pixels))))))
        coarse = F.interpolate(self.coarse(net.layer3(fine)), fine.shape[2:], mode="bilinear")
        return self.out(F.relu(self.fine(fine) + coarse))
