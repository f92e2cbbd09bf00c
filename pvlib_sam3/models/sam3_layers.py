"""`Sam3Model.forward` in pieces, over the stock layers, leaving out what a read-out does not use.

Tokens are (B, L, C). `prompts` are (B, T, C) phrase and box tokens, and `keep` (B, T) is False on padding.
Nothing here reads a value back from the device.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align
from transformers.models.sam3.modeling_sam3 import box_cxcywh_to_xyxy, inverse_sigmoid

from pvlib_sam3.models.backbone import to_image, to_tokens


def encode_phrase(encoder: Any, projection: Any, ids: Tensor) -> Tensor:
    words = encoder.text_model(input_ids=ids).last_hidden_state
    return projection(words.to(projection.weight.device))


def encode_boxes(
    encoder: Any, coarse: Tensor, positions: Tensor, boxes: Tensor, regions: Tensor, real: Tensor
) -> tuple[Tensor, Tensor]:
    """Box tokens followed by the class token, and their `keep`. The boxes come from `sam3_boxes`."""
    coarse = coarse.float()
    # In fp32: roi_align has no bf16 kernel on a CPU, and half precision would round the coordinates.
    with torch.autocast("cuda" if coarse.is_cuda else "cpu", enabled=False):
        pooled = roi_align(to_image(encoder.vision_layer_norm(coarse)), regions, encoder.roi_size)
        tokens = (
            encoder.boxes_direct_project(boxes)
            + encoder.boxes_pool_project(pooled).view(*real.shape, -1)
            + encoder.boxes_pos_enc_project(encoder._encode_box_coordinates(*boxes.flatten(0, 1).T)).view(
                *real.shape, -1
            )
            + encoder.label_embed.weight[1]
        )
        tokens = torch.cat([tokens, encoder.cls_embed.weight.expand(len(tokens), 1, -1)], dim=1)
        tokens = encoder.prompt_layer_norm(encoder.final_proj(tokens))
    visible = _attention_mask(F.pad(real, (0, 1), value=True))
    for layer in encoder.layers:
        tokens = layer(tokens, coarse, positions, visible)
    # Run alone, a tile without boxes gets no class token, so it must not see one in a batch either.
    return encoder.output_layer_norm(tokens), torch.cat([real, real.any(1, keepdim=True)], dim=1)


def attend_to_self(layer: Any, tokens: Tensor, positions: Tensor) -> Tensor:
    normed = layer.layer_norm1(tokens)
    placed = normed + positions
    return tokens + layer.self_attn(query=placed, key=placed, value=normed)[0]


def fuse(encoder: Any, attended: Tensor, positions: Tensor, prompts: Tensor, keep: Tensor) -> Tensor:
    """The frozen DETR encoder, resumed after its first self-attention, which no prompt reaches."""
    tokens = attended
    for depth, layer in enumerate(encoder.layers):
        if depth:
            tokens = attend_to_self(layer, tokens, positions)
        tokens = tokens + _attend_to_prompts(layer.cross_attn, layer.layer_norm2(tokens), prompts, keep)
        tokens = tokens + layer.mlp(layer.layer_norm3(tokens))
    return tokens


def embed_pixels(
    decoder: Any, neck: Any, vit: Tensor, fused: Tensor, prompts: Tensor, keep: Tensor
) -> Tensor:
    """(B, C, 4 side, 4 side) pixel embeddings."""
    attended = _attend_to_prompts(
        decoder.prompt_cross_attn, decoder.prompt_cross_attn_norm(fused), prompts, keep
    )
    fused = fused + decoder.prompt_cross_attn_dropout(attended)
    fine, middle = (level(to_image(vit)) for level in neck.fpn_layers[:2])
    return decoder.pixel_decoder([fine, middle, to_image(fused.to(fine.dtype))])


def detect(
    model: Any, fused: Tensor, positions: Tensor, prompts: Tensor, keep: Tensor
) -> tuple[Tensor, Tensor]:
    """(B, Q, C) object queries and the (B, Q) log of query score x presence."""
    decoder = model.detr_decoder
    tokens = torch.cat([decoder.presence_token.weight, decoder.query_embed.weight]).expand(len(fused), -1, -1)
    boxes = decoder.reference_points.weight.sigmoid().expand(len(fused), -1, -1)
    for layer in decoder.layers:
        tokens = layer(
            tokens,
            query_pos=decoder.ref_point_head(decoder.position_encoding.encode_boxes(boxes)),
            text_features=prompts,
            vision_features=fused,
            vision_pos_encoding=positions,
            text_cross_attn_mask=_attention_mask(keep),
            vision_cross_attn_mask=_box_bias(decoder, boxes, math.isqrt(fused.shape[1])),
        )
        queries = decoder.output_layer_norm(tokens[:, 1:])
        boxes = (decoder.box_head(queries.detach()) + inverse_sigmoid(boxes)).sigmoid()
    limit = decoder.clamp_presence_logit_max_val
    presence = decoder.presence_head(decoder.presence_layer_norm(tokens[:, 0])).clamp(-limit, limit)
    scores = model.dot_product_scoring(queries[None], prompts, keep)[0, ..., 0]
    return queries, F.logsigmoid(scores.float()) + F.logsigmoid(presence.float())


def _box_bias(decoder: Any, boxes: Tensor, side: int) -> Tensor:
    """(B, heads, 1 + Q, L) pull of each query towards its box, written once and in its final layout."""
    edges = box_cxcywh_to_xyxy(boxes)[:, :, None]
    offsets = 8 * (torch.arange(side, device=boxes.device)[:, None] / side - edges)
    offsets = offsets.sign() * (offsets.abs() + 1).log2() / 3
    across, down = (
        F.pad(
            embed(offsets[..., axis::2]).permute(0, 3, 1, 2), (0, 0, 1, 0)
        ).contiguous()  # none for presence
        for axis, embed in enumerate((decoder.box_rpb_embed_x, decoder.box_rpb_embed_y))
    )
    return (down[..., :, None] + across[..., None, :]).flatten(-2)


def join_instances(decoder: Any, pixels: Tensor, queries: Tensor, log_scores: Tensor) -> Tensor:
    """(B, h, w) logit of the per-pixel maximum of mask x score.

    The pixel projection is folded into the queries, and only each pixel's winner is differentiated.
    """
    embeddings = decoder.mask_embedder(queries)
    projection = decoder.instance_projection
    kernels, offsets = embeddings @ projection.weight.flatten(1), embeddings @ projection.bias
    masks = torch.stack([F.linear(*tile) for tile in zip(to_tokens(pixels), kernels, offsets, strict=True)])
    with torch.no_grad():
        winners = masks.to(torch.float32, copy=True).sigmoid_().mul_(log_scores.exp()[:, None]).argmax(-1)
    log_p = F.logsigmoid(masks.gather(-1, winners[..., None])[..., 0].float()) + log_scores.gather(1, winners)
    return (log_p - (-log_p.expm1()).log()).unflatten(1, pixels.shape[-2:])


def _attend_to_prompts(attention: Any, tokens: Tensor, prompts: Tensor, keep: Tensor) -> Tensor:
    return attention(query=tokens, key=prompts, value=prompts, attention_mask=_attention_mask(keep))[0]


def _attention_mask(keep: Tensor) -> Tensor:
    """Given four dimensions, transformers passes a mask on without inspecting it on the host."""
    return keep[:, None, None]
