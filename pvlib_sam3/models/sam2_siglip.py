"""SAM 2.1 prompted through SigLIP, which compares each patch of the image with the phrase.

Both image encoders are frozen and cached. A SigLIP patch covers the same ground as a cell of SAM 2.1's image
embedding. Shapes: B tiles, L cells, E channels of SigLIP's joint space of images and text.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoTokenizer, SiglipImageProcessor, SiglipModel

from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.models.backbone import Backbone, Features, Size, to_image
from pvlib_sam3.models.checkpoints import locate_all
from pvlib_sam3.models.cpu import CpuKernels
from pvlib_sam3.models.device import autocast
from pvlib_sam3.models.loading import load_frozen, quiet
from pvlib_sam3.models.sam2 import CELL_PX, Sam2, Sam2Head
from pvlib_sam3.recipes import BackboneSettings, Prompt, reads_text

# All chosen on validation tiles.
TEMPLATES = ("{}", "a photo of {}.", "an aerial photo of {}.", "a satellite image of {}.")
BACKGROUNDS = ("tree", "roof", "road", "car", "grass", "shadow", "bare soil")
CUT = -0.015  # of the phrase's cosine less the best background's, above which an untrained model draws a box
MAX_BOXES = 20  # the largest of a tile's
MAPS = 8
EMPHASIS_SCALE = 3000.0  # Adam moves a weight by the learning rate a step, too little for a factor near one


class Sam2Siglip(Sam2):
    def __init__(self, settings: BackboneSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        with quiet():
            self.siglip = load_frozen(SiglipModel, settings.text_source, ("siglip",))
            self.siglip_processor = SiglipImageProcessor.from_pretrained(locate_all(settings)[1])
            self.tokenizer = AutoTokenizer.from_pretrained(locate_all(settings)[1])
        self.in_own_precision(self.siglip.vision_model.to(device))
        self._sentences: dict[str, Tensor] = {}

    def encode_with(self, encoder: nn.Module, images: Tensor) -> Features:
        side = self.settings.input_px_for(max(images.shape[1:3]))
        pixels = self.siglip_processor(
            images,
            size={"height": side, "width": side},
            input_data_format="channels_last",
            return_tensors="pt",
        ).pixel_values.to(self.device)
        with torch.no_grad(), autocast(self.device, self.dtype), CpuKernels():
            patches = embed_in_crops(self.siglip.vision_model, pixels)
        return super().encode_with(encoder, images) | {"patches": patches.to(self.dtype)}

    def pipeline(self, prompt: Prompt, phrase: str) -> Sam2Head:
        return (PhraseHead if reads_text(prompt) else Sam2Head)(self, prompt, phrase)

    def embed_sentence(self, phrase: str) -> Tensor:
        """(E,): the mean of the phrase's embeddings in each template, at unit length."""
        if phrase not in self._sentences:
            words = self.tokenizer(
                [template.format(phrase) for template in TEMPLATES],
                padding="max_length",  # as SigLIP was trained: it reads the last position
                max_length=self.siglip.config.text_config.max_position_embeddings,
                truncation=True,
                return_tensors="pt",
            )
            with torch.no_grad(), CpuKernels():
                embedded = self.siglip.text_model(words.input_ids).pooler_output
            self._sentences[phrase] = F.normalize(F.normalize(embedded).sum(0), dim=0)
        return self._sentences[phrase].clone()


class PhraseHead(Sam2Head):
    """As published, it draws boxes where the patches match the phrase, and SAM 2.1 outlines them.

    Once it trains, maps of that match are added to SAM 2.1's cells instead. What is trained on the text side
    weighs the channels of the phrase's embedding, so that another phrase still gives other maps.
    """

    backgrounds: Tensor

    def __init__(self, backbone: Sam2, prompt: Prompt, phrase: str) -> None:
        super().__init__(backbone, prompt, phrase)
        backgrounds = torch.stack([backbone.embed_sentence(name) for name in BACKGROUNDS])
        self.register_buffer("backgrounds", backgrounds, persistent=False)
        self.emphasis = nn.Parameter(torch.zeros(MAPS, len(self.sentence)))
        self.map_projection = nn.Linear(MAPS, self.mask_decoder.hidden_size, bias=False)
        self.as_published = True

    def train(self, mode: bool = True) -> Self:
        self.as_published &= not mode
        return super().train(mode)

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        super().restore(weights)
        self.as_published = False

    def decode(self, features: Features, marks: Sequence[np.ndarray], size: Size) -> Tensor:
        patches, image = features["patches"], features["image"]
        if self.as_published:
            boxes = [
                _added(own, found) for own, found in zip(marks, self.propose(patches, size), strict=True)
            ]
            return self.decode_prompts(features, boxes, size, phrase=None)
        probes = (self.sentence - self.backgrounds.mean(0)) * (1 + EMPHASIS_SCALE * self.emphasis)
        maps = patches.flatten(0, 1) @ probes.T.to(patches.dtype)
        guided = torch.addmm(image.flatten(0, 1), maps, self.map_projection.weight.T.to(image.dtype))
        return super().decode(features | {"image": guided.view_as(image)}, marks, size)

    def propose(self, patches: Tensor, size: Size) -> list[np.ndarray]:
        """Each tile's (N, 4) pixel boxes around ground that matches the phrase about as well as any other."""
        patches = patches.float()
        lead = patches @ self.sentence - (patches @ self.backgrounds.T).amax(-1)
        lead = F.pad(to_image(lead[..., None]), (1, 1, 1, 1), mode="replicate")
        smooth = F.avg_pool2d(F.avg_pool2d(lead, 2, stride=1), 2, stride=1)
        matching = F.interpolate(smooth, size, mode="bilinear")[:, 0] > CUT
        return [_largest(object_boxes(mask)) for mask in matching.cpu().numpy()]


def _largest(boxes: np.ndarray) -> np.ndarray:
    return boxes[np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")[:MAX_BOXES]]


def _added(given: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The given boxes, and the found ones that touch none of them."""
    given = given.reshape(-1, 4)
    overlap = np.minimum(found[:, None, 2:], given[:, 2:]) > np.maximum(found[:, None, :2], given[:, :2])
    return np.vstack([given, found[~overlap.all(axis=2).any(axis=1)]])


def load(settings: BackboneSettings, device: torch.device, work_dir: Path, compile: bool) -> Backbone:
    return Sam2Siglip(settings, device)


def embed_in_crops(vision: Any, pixels: Tensor) -> Tensor:
    """(B, L, E) unit embeddings of (B, 3, side, side) pixels, seen in crops near SigLIP's own input size."""
    cells = pixels.shape[-1] // CELL_PX
    across = max(round(pixels.shape[-1] / vision.config.image_size), 1)
    crop = math.ceil(cells / across)
    corners = list(product(np.linspace(0, cells - crop, across).round().astype(int).tolist(), repeat=2))
    side = crop * CELL_PX
    crops = torch.cat([pixels[..., y * CELL_PX :, x * CELL_PX :][..., :side, :side] for y, x in corners])
    embedded = embed_patches(vision, crops).view(len(corners), len(pixels), crop, crop, -1)
    whole = embedded.new_empty(len(pixels), cells, cells, embedded.shape[-1])
    for (y, x), part in zip(corners, embedded, strict=True):
        whole[:, y : y + crop, x : x + crop] = part
    return whole.flatten(1, 2)


def embed_patches(vision: Any, crops: Tensor) -> Tensor:
    """What SigLIP's pooling head would make of each patch, if it attended to that patch alone."""
    patches = vision.embeddings(crops, interpolate_pos_encoding=True)
    patches = vision.post_layernorm(vision.encoder(inputs_embeds=patches).last_hidden_state)
    head, attention = vision.head, vision.head.attention
    values = F.linear(patches, attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2])
    pooled = attention.out_proj(values)
    return F.normalize((pooled + head.mlp(head.layernorm(pooled))).float(), dim=-1)
