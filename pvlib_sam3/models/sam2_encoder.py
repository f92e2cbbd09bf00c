"""SAM 2.1's image encoder over the stock layers, without the work that stock does and then discards.

Maps are (B, H, W, C) throughout.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.sam2.modeling_sam2 import window_partition, window_unpartition

from pvlib_sam3.models.cpu import PackedLinear


def encode_levels(encoder: Any, decoder: Any, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The fine, middle and coarse maps that the mask decoder reads, from (B, 3, side, side) pixels."""
    hiera = encoder.backbone
    cells = hiera.patch_embed(pixels.contiguous(memory_format=torch.channels_last))
    cells = cells + (_positions if hiera.pos_embed.requires_grad else _fixed_positions)(
        hiera, cells.shape[1:3]
    )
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


def pack(encoder: Any) -> None:
    """Make the encoder faster in bf16 on a CPU. It can then be neither trained nor saved."""
    for block in encoder.backbone.blocks:
        attention, mlp = block.attn, block.mlp
        attention.qkv, attention.proj = PackedLinear(attention.qkv), PackedLinear(attention.proj)
        mlp.proj_in, mlp.activation = PackedLinear(mlp.proj_in, gelu=True), nn.Identity()
        mlp.proj_out = PackedLinear(mlp.proj_out)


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
