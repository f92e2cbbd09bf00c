"""SAM 2.1. It has no text input, so a phrase becomes one learned prompt token."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, Sam2ImageProcessor, Sam2Model

from pvlib_sam3.models.backbone import (
    NOTHING,
    Backbone,
    Features,
    Head,
    Pipeline,
    Size,
    sam2_points,
    to_image,
)
from pvlib_sam3.models.checkpoints import locate, locate_all
from pvlib_sam3.models.cpu import CpuKernels
from pvlib_sam3.models.device import autocast
from pvlib_sam3.models.sam2_layers import decode_masks, encode_levels, group_by_cell
from pvlib_sam3.models.weights import load_frozen
from pvlib_sam3.recipes import BackboneSettings, Prompt

CELL_PX = 16  # input pixels per cell of the image embedding
_VIDEO_ONLY = (
    "memory_",
    "no_memory_positional",
    "no_object_",
    "object_pointer",
    "mask_downsample",
    "temporal_",
    "occlusion_",
)


class Sam2(Backbone):
    def __init__(self, settings: BackboneSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        folder = locate_all(settings)[0]
        self.model = load_frozen(Sam2Model, settings.source, ("sam2", "sam2_video"), _VIDEO_ONLY).to(device)
        self.processor = Sam2ImageProcessor.from_pretrained(folder)
        self.encoder = self.model.vision_encoder
        self._positions: dict[int, Tensor] = {}

    def encode_with(self, encoder: nn.Module, images: Tensor) -> Features:
        side = self.settings.input_px_for(max(images.shape[1:3]))
        pixels = self.processor(
            images,
            size={"height": side, "width": side},
            input_data_format="channels_last",
            return_tensors="pt",
        ).pixel_values.to(self.device)
        with autocast(self.device, self.dtype), CpuKernels():
            levels = encode_levels(encoder, self.model.mask_decoder, pixels)
        fine, middle, coarse = (level.flatten(1, 2) for level in levels)
        no_prompt = self.model.no_memory_embedding + self.model.prompt_encoder.no_mask_embed.weight
        features = {
            "image": coarse + no_prompt,
            "middle": group_by_cell(middle, doublings=1),
            "fine": group_by_cell(fine, doublings=2),
        }
        return {name: level.to(self.dtype).contiguous() for name, level in features.items()}

    def trainable_encoder(self, frozen_stages: int) -> nn.Module:
        encoder = copy.deepcopy(self.model.vision_encoder).requires_grad_(True)
        if frozen_stages:
            hiera = encoder.backbone.requires_grad_(False)
            hiera.blocks[hiera.stage_ends[frozen_stages - 1] + 1 :].requires_grad_(True)
        return encoder

    def finish(self, encoder: nn.Module) -> None:
        """Autocast would convert the same weights in every call."""
        for layer in encoder.modules() if encoder is not self.encoder else ():
            if isinstance(layer, nn.Linear):
                layer.to(self.dtype)

    def feature_map(self, features: Features) -> Tensor:
        """The image embedding, with each cell's four middle-level pixels as further channels."""
        return to_image(torch.cat([features["image"], features["middle"].view_as(features["image"])], dim=-1))

    def head(self, prompt: Prompt, phrase: str, weights: Mapping[str, Tensor] | None = None) -> Head:
        head = Sam2Head(self, prompt, phrase)
        if weights is not None:
            head.restore(weights)
        return head.to(self.device).eval()

    def positions(self, cells: int) -> Tensor:
        """(cells², C) position codes of a square image embedding."""
        if cells not in self._positions:
            centres = (torch.arange(cells, device=self.device) + 0.5) / cells
            points = torch.cartesian_prod(centres, centres).flip(-1)
            self._positions[cells] = self.model.shared_image_embedding(points).to(self.dtype)
        return self._positions[cells]

    @torch.no_grad()
    def embed_sentence(self, phrase: str) -> Tensor:
        """The frozen text encoder's unit-length embedding of `phrase`."""
        tokenizer, encoder = self._text_encoder
        words = encoder(**tokenizer(phrase, truncation=True, return_tensors="pt")).last_hidden_state
        return F.normalize(words[0].mean(0), dim=0)

    @cached_property
    def _text_encoder(self) -> tuple[Any, Any]:
        source = self.settings.text_encoder
        with torch.random.fork_rng([]):  # loading on first use must not move a run's seeded generator
            return AutoTokenizer.from_pretrained(locate(source)), load_frozen(AutoModel, source)


class Sam2Head(Pipeline):
    backbone: Sam2
    scoring_batch_size = 4
    sentence: Tensor

    def __init__(self, backbone: Sam2, prompt: Prompt, phrase: str) -> None:
        super().__init__(backbone, prompt, phrase)
        self.mask_decoder = copy.deepcopy(backbone.model.mask_decoder)
        del self.mask_decoder.conv_s0, self.mask_decoder.conv_s1  # they run while encoding, so stay frozen
        if self.kind.marks:
            self.point_embed = copy.deepcopy(backbone.model.prompt_encoder.point_embed)
            self.not_a_point_embed = copy.deepcopy(backbone.model.prompt_encoder.not_a_point_embed)
        if self.kind.reads_text:
            self.register_buffer("sentence", backbone.embed_sentence(phrase), persistent=False)
            self.phrase_projection = nn.Linear(len(self.sentence), self.mask_decoder.hidden_size)
        self.requires_grad_(True)

    def decode(self, features: Features, marks: Sequence[np.ndarray], size: Size) -> Tensor:
        """One mask per box or point, joined by maximum. A tile with none gets one from the phrase alone."""
        input_px = self.backbone.settings.input_px_for(max(size))
        positions = self.backbone.positions(input_px // CELL_PX)
        counts = [len(own) for own in marks]
        marked = [tile for tile, count in enumerate(counts) if count]
        bare = [tile for tile, count in enumerate(counts) if not count]
        phrase = [self.phrase_projection(self.sentence)[None, None]] if self.kind.reads_text else []
        masks: dict[int, Tensor] = {}

        def decode_for(owners: list[int], tokens: list[Tensor]) -> Tensor:
            index = torch.tensor(owners).to(positions.device, non_blocking=True)
            levels = {name: level.index_select(0, index) for name, level in features.items()}
            prompts = torch.cat([each.expand(len(owners), -1, -1) for each in tokens], dim=1)
            return decode_masks(self.mask_decoder, prompts, positions, **levels)

        if marked:
            tokens = self._mark_tokens(sam2_points(np.concatenate(marks), size, input_px))
            per_mark = decode_for([tile for tile in marked for _ in range(counts[tile])], [tokens, *phrase])
            masks |= {
                tile: each.max(0).values for tile, each in enumerate(per_mark.split(counts)) if len(each)
            }
        if bare and phrase:
            masks |= dict(zip(bare, decode_for(bare, phrase), strict=True))
        blank = torch.full_like(next(iter(masks.values())), NOTHING)
        return torch.stack([masks.get(tile, blank) for tile in range(len(marks))])

    def _mark_tokens(self, points: Tensor) -> Tensor:
        """(N, 3, C) for two corners or (N, 2, C) for a click, each with the padding token."""
        points = points.to(self.backbone.device, non_blocking=True)
        roles = self.point_embed.weight[2:] if points.shape[1] == 2 else self.point_embed.weight[1:2]
        placed = self.backbone.model.prompt_encoder.shared_embedding(points) + roles
        return torch.cat([placed, self.not_a_point_embed.weight.expand(len(points), 1, -1)], dim=1)


def load(settings: BackboneSettings, device: torch.device, work_dir: Path, compile: bool) -> Backbone:
    return Sam2(settings, device)
