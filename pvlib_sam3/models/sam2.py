"""SAM 2.1. It has no text input, so a phrase becomes one learned prompt token.

After the classes come its encoder and decoder over the stock layers, without the work that stock discards.
The encoder's maps are (B, H, W, C). The decoder has a few prompt tokens and hundreds of image cells, so its
attention projections are folded into the tokens. Cells keep their cached precision, and tokens stay in fp32
outside their MLP.
Shapes: N prompts, T tokens, L cells, C channels, H heads of D channels.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, Sam2ImageProcessor, Sam2Model
from transformers.models.sam2.modeling_sam2 import window_partition, window_unpartition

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
from pvlib_sam3.models.checkpoints import PROCESSOR, TOKENIZER, locate
from pvlib_sam3.models.compiled import Compiled, compile_network
from pvlib_sam3.models.cpu import CpuKernels
from pvlib_sam3.models.device import autocast
from pvlib_sam3.models.loading import load_frozen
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

_LEVELS = ("image", "middle", "fine")
_SINGLE_MASK_TOKEN = 2  # follows the object-score and IoU tokens; never switched by stability


class Sam2(Backbone):
    def __init__(self, settings: BackboneSettings, device: torch.device) -> None:
        super().__init__(settings, device)
        folder = locate(settings.source, needs=[PROCESSOR])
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
        network = encoder if isinstance(encoder, Compiled) else _Levels(encoder, self.model.mask_decoder)
        with autocast(self.device, self.dtype), CpuKernels():
            levels = network(pixels)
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

    def finish(self, encoder: nn.Module, tile_px: int, folder: Path) -> nn.Module:
        levels, side = _Levels(encoder, self.model.mask_decoder), self.settings.input_px_for(tile_px)
        if self.device.type == "cpu" and (compiled := compile_network(levels, side, self.dtype, folder)):
            return compiled
        return encoder if encoder is self.encoder else self.in_own_precision(encoder)

    def in_own_precision(self, network: nn.Module) -> nn.Module:
        """Autocast would convert the same weights in every call."""
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                layer.to(self.dtype)
        return network

    def feature_map(self, features: Features) -> Tensor:
        """The image embedding, with each cell's four middle-level pixels as further channels."""
        return to_image(torch.cat([features["image"], features["middle"].view_as(features["image"])], dim=-1))

    def head(self, prompt: Prompt, phrase: str, weights: Mapping[str, Tensor] | None = None) -> Head:
        head = self.pipeline(prompt, phrase)
        if weights is not None:
            head.restore(weights)
        return head.to(self.device).eval()

    def pipeline(self, prompt: Prompt, phrase: str) -> "Sam2Head":
        return Sam2Head(self, prompt, phrase)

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
        source = self.settings.text_source
        with torch.random.fork_rng([]):  # loading on first use must not move a run's seeded generator
            return AutoTokenizer.from_pretrained(locate(source, needs=[TOKENIZER])), load_frozen(
                AutoModel, source
            )


class Sam2Head(Pipeline):
    backbone: Sam2
    scoring_batch_size, marks_at_once = 4, 32
    sentence: Tensor

    def __init__(self, backbone: Sam2, prompt: Prompt, phrase: str) -> None:
        super().__init__(backbone, prompt, phrase)
        self.mask_decoder = copy.deepcopy(backbone.model.mask_decoder)
        del self.mask_decoder.conv_s0, self.mask_decoder.conv_s1  # they run while encoding, so stay frozen
        if self.kind.marks:
            self.point_embed = copy.deepcopy(backbone.model.prompt_encoder.point_embed)
            self.not_a_point_embed = copy.deepcopy(backbone.model.prompt_encoder.not_a_point_embed)
        if not self.kind.needs_marks:
            self.register_buffer("sentence", backbone.embed_sentence(phrase), persistent=False)
            self.phrase_projection = nn.Linear(len(self.sentence), self.mask_decoder.hidden_size)
        self.requires_grad_(True)

    def decode(self, features: Features, marks: Sequence[np.ndarray], size: Size) -> Tensor:
        phrase = None if self.kind.needs_marks else self.phrase_projection(self.sentence)[None, None]
        return self.decode_prompts(features, marks, size, phrase)

    def decode_prompts(
        self, features: Features, marks: Sequence[np.ndarray], size: Size, phrase: Tensor | None
    ) -> Tensor:
        """One mask per box or point, joined by maximum. A tile with none gets one from the phrase's token."""
        input_px = self.backbone.settings.input_px_for(max(size))
        positions = self.backbone.positions(input_px // CELL_PX)
        counts = [len(own) for own in marks]
        marked = [tile for tile, count in enumerate(counts) if count]
        bare = [tile for tile, count in enumerate(counts) if not count]
        words = [] if phrase is None else [phrase]
        masks: dict[int, Tensor] = {}

        def decode_for(owners: list[int], tokens: list[Tensor]) -> Tensor:
            index = torch.tensor(owners).to(positions.device, non_blocking=True)
            levels = {name: features[name].index_select(0, index) for name in _LEVELS}
            prompts = torch.cat([each.expand(len(owners), -1, -1) for each in tokens], dim=1)
            return decode_masks(self.mask_decoder, prompts, positions, **levels)

        if marked:
            tokens = self._mark_tokens(sam2_points(np.concatenate(marks), size, input_px))
            per_mark = decode_for([tile for tile in marked for _ in range(counts[tile])], [tokens, *words])
            masks |= {
                tile: each.max(0).values for tile, each in enumerate(per_mark.split(counts)) if len(each)
            }
        if bare and words:
            masks |= dict(zip(bare, decode_for(bare, words), strict=True))
        blank = torch.full((input_px // 4,) * 2, NOTHING, device=positions.device)
        return torch.stack([masks.get(tile, blank) for tile in range(len(marks))])

    def _mark_tokens(self, points: Tensor) -> Tensor:
        """(N, 3, C) for two corners or (N, 2, C) for a click, each with the padding token."""
        points = points.to(self.backbone.device, non_blocking=True)
        published = self.backbone.model.prompt_encoder
        embeds = self if self.kind.marks else published
        roles = embeds.point_embed.weight[2:] if points.shape[1] == 2 else embeds.point_embed.weight[1:2]
        placed = published.shared_embedding(points) + roles
        return torch.cat([placed, embeds.not_a_point_embed.weight.expand(len(points), 1, -1)], dim=1)


def load(settings: BackboneSettings, device: torch.device, work_dir: Path, compile: bool) -> Backbone:
    return Sam2(settings, device)


class _Levels(nn.Module):
    """`encode_levels` as a module, which can be traced."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return encode_levels(self.encoder, self.decoder, pixels)


def encode_levels(encoder: Any, decoder: Any, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The fine, middle and coarse maps that the mask decoder reads, from (B, 3, side, side) pixels."""
    hiera = encoder.backbone
    cells = hiera.patch_embed(pixels.contiguous(memory_format=torch.channels_last))
    is_fixed = not (hiera.pos_embed.requires_grad or torch.compiler.is_exporting())
    cells = cells + (_fixed_positions if is_fixed else _positions)(hiera, cells.shape[1:3])
    stages = []
    for depth, block in enumerate(hiera.blocks):
        cells = _block(block, cells)
        if depth in hiera.stage_ends:
            stages.append(cells)
    fine, middle, coarse, top = reversed(encoder.neck.convs)
    from_top = _project(stages[3], top).repeat_interleave(2, 1).repeat_interleave(2, 2)
    return (
        _project(stages[0], fine, decoder.conv_s0),
        _project(stages[1], middle, decoder.conv_s1),
        _project(stages[2], coarse) + from_top,
    )


def _positions(hiera: Any, size: torch.Size) -> Tensor:
    return hiera._get_pos_embed(size).contiguous()


_fixed_positions = lru_cache(maxsize=2)(_positions)


def _block(block: Any, cells: Tensor) -> Tensor:
    normed = block.layer_norm1(cells)
    shrink = 2 if block.query_stride else 1
    if block.dim != block.dim_out:
        cells = _pool(block.proj(normed), shrink)
    if block.window_size:
        windows, padded = window_partition(normed, block.window_size)
        padded = tuple(side // shrink for side in padded)
        attended = _attend(block.attn, windows, shrink)
        cells = cells + window_unpartition(attended, block.window_size // shrink, padded, cells.shape[1:3])
    else:
        cells = cells + _attend(block.attn, normed, shrink)
    return cells + block.mlp(block.layer_norm2(cells))


def _attend(attention: Any, cells: Tensor, shrink: int) -> Tensor:
    query, key, value = attention.qkv(cells).chunk(3, dim=-1)
    query = _pool(query, shrink)
    queries, keys, values = (
        each.flatten(1, 2).unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)
        for each in (query, key, value)
    )
    attended = F.scaled_dot_product_attention(queries, keys, values, scale=attention.scale)
    return attention.proj(attended.transpose(1, 2).reshape(query.shape))


def _pool(cells: Tensor, shrink: int) -> Tensor:
    if shrink == 1:
        return cells
    rows = torch.maximum(cells[:, ::2], cells[:, 1::2])
    return torch.maximum(rows[:, :, ::2], rows[:, :, 1::2])


def _project(cells: Tensor, first: Any, second: Any = None) -> Tensor:
    """One 1x1 convolution, or two folded into one."""
    weight, bias = first.weight.flatten(1), first.bias
    if second:
        weight, bias = second.weight.flatten(1) @ weight, second.weight.flatten(1) @ bias + second.bias
    return F.linear(cells, weight, bias)


def decode_masks(
    decoder: Any, prompts: Tensor, positions: Tensor, image: Tensor, middle: Tensor, fine: Tensor
) -> Tensor:
    """(N, 4√L, 4√L) float32 logits from (N, t, C) prompt tokens and each prompt's image features."""
    outputs = torch.cat(
        [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
    )
    tokens = initial = torch.cat([outputs.expand(len(prompts), -1, -1), prompts], dim=1)
    transformer = decoder.transformer
    for layer in transformer.layers:
        if layer.skip_first_layer_pe:
            tokens = _self_attention(layer.self_attn, tokens, tokens)
        else:
            tokens = tokens + _self_attention(layer.self_attn, tokens + initial, tokens)
        tokens = layer.layer_norm1(tokens)
        placed = image + positions
        tokens = layer.layer_norm2(
            tokens + _read(layer.cross_attn_token_to_image, tokens + initial, placed, image)
        )
        with autocast(tokens.device, image.dtype):  # most of the decoder's weights are here
            mixed = layer.mlp(tokens)
        tokens = layer.layer_norm3(tokens + mixed)
        image = _norm(
            layer.layer_norm4,
            _write(layer.cross_attn_image_to_token, tokens + initial, tokens, placed, image),
        )
    token, start = (each[:, _SINGLE_MASK_TOKEN, None] for each in (tokens, initial))
    token = token + _read(transformer.final_attn_token_to_image, token + start, image + positions, image)
    kernel = decoder.output_hypernetworks_mlps[0](transformer.layer_norm_final_attn(token))

    pixels = F.gelu(_norm(decoder.upscale_layer_norm, _double(decoder.upscale_conv1, image, middle)))
    pixels = F.gelu(_double(decoder.upscale_conv2, pixels, fine))
    # Four pixels at a time: the gradient of a product with one column is slow to compute.
    kernels = torch.kron(torch.eye(4, device=kernel.device)[None], kernel).to(pixels.dtype)
    logits = (pixels.view(len(pixels), -1, kernels.shape[-1]) @ kernels.mT).float()
    cells = math.isqrt(image.shape[1])
    return (
        logits.view(-1, cells, cells, 2, 2, 2, 2)
        .permute(0, 1, 3, 5, 2, 4, 6)
        .reshape(-1, 4 * cells, 4 * cells)
    )


def group_by_cell(level: Tensor, doublings: int) -> Tensor:
    """Reorder (B, pixels, C) from rows to the order in which `_double` emits them."""
    batch, pixels, channels = level.shape
    axis = (math.isqrt(pixels) >> doublings, *[2] * doublings)
    paired = [dim for row in range(1, len(axis) + 1) for dim in (row, row + len(axis))]
    return level.reshape(batch, *axis, *axis, channels).permute(0, *paired, -1).reshape(level.shape)


def _double(upscale: Any, cells: Tensor, skipped: Tensor) -> Tensor:
    """A 2x2 transposed convolution as a matrix product, plus `skipped`. Gives (N, 4L, C'), unshuffled."""
    weight = upscale.weight.permute(0, 2, 3, 1).flatten(1).to(cells.dtype)
    start = skipped.view(-1, weight.shape[1]) + upscale.bias.repeat(4).to(cells.dtype)
    return start.addmm_(cells.flatten(0, 1), weight).view_as(skipped)


def _norm(norm: Any, cells: Tensor) -> Tensor:
    return F.layer_norm(
        cells, norm.normalized_shape, norm.weight.to(cells.dtype), norm.bias.to(cells.dtype), norm.eps
    )


def _heads(attention: Any, tokens: Tensor) -> Tensor:
    """(N, T, H * D) to (N, H, T, D)."""
    return tokens.unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)


def _fold(heads: Tensor, weight: Tensor) -> Tensor:
    """(N, H, T, D) through each head's rows of an (H * D, C) weight: (N, H * T, C)."""
    return torch.einsum("nhtd,hdc->nhtc", heads, weight.unflatten(0, (heads.shape[1], -1))).flatten(1, 2)


def _scores(probes: Tensor, placed: Tensor) -> Tensor:
    """(N, H * T, L). With the cells on the left, their gradient comes back in their own memory order."""
    return (placed @ probes.to(placed.dtype).mT).mT.contiguous()


def _self_attention(attention: Any, placed: Tensor, tokens: Tensor) -> Tensor:
    return attention(query=placed[:, None], key=placed[:, None], value=tokens[:, None])[0][:, 0]


def _read(attention: Any, queries: Tensor, placed: Tensor, image: Tensor) -> Tensor:
    """What the tokens gather from the image. The key bias cancels in the softmax."""
    heads = attention.num_attention_heads
    probes = _fold(_heads(attention, attention.q_proj(queries) * attention.scaling), attention.k_proj.weight)
    gathered = _scores(probes, placed).softmax(-1) @ image
    values = torch.einsum(
        "nhtc,hdc->nthd",
        gathered.float().unflatten(1, (heads, -1)),
        attention.v_proj.weight.unflatten(0, (heads, -1)),
    )
    return attention.o_proj(values.flatten(2) + attention.v_proj.bias)


def _write(attention: Any, keys: Tensor, tokens: Tensor, placed: Tensor, image: Tensor) -> Tensor:
    """The image plus what its cells gather from the tokens."""
    heads = attention.num_attention_heads
    keys = _heads(attention, attention.k_proj(keys) * attention.scaling)
    offsets = (keys * attention.q_proj.bias.view(heads, 1, -1)).sum(-1).flatten(1)[..., None]
    scores = _scores(_fold(keys, attention.q_proj.weight), placed) + offsets.to(image.dtype)
    shares = scores.unflatten(1, (heads, -1)).softmax(2).flatten(1, 2)
    # Each head's shares sum to one, so each head carries its part of the output bias.
    values = (
        _fold(_heads(attention, attention.v_proj(tokens)), attention.o_proj.weight.T)
        + attention.o_proj.bias / heads
    )
    return torch.baddbmm(image, shares.mT, values.to(image.dtype))
