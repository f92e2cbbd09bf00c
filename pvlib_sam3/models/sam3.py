"""SAM3, with the paper's frozen and trained parts.

After the classes comes `Sam3Model.forward` in pieces, over the stock layers, without what a read-out does not
use. Tokens are (B, L, C). `prompts` are (B, T, C) phrase and box tokens, and `keep` (B, T) is False on
padding. No piece reads a value back from the device.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align
from transformers import Sam3Model, Sam3Processor
from transformers.models.sam3.modeling_sam3 import box_cxcywh_to_xyxy, inverse_sigmoid

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.backbone import (
    Backbone,
    Features,
    Head,
    Pipeline,
    Size,
    sam3_boxes,
    to_image,
    to_tokens,
)
from pvlib_sam3.models.checkpoints import fingerprint, locate_all
from pvlib_sam3.models.cpu import CpuKernels
from pvlib_sam3.models.device import autocast
from pvlib_sam3.models.loading import load_frozen, quiet
from pvlib_sam3.models.verify import verify_once
from pvlib_sam3.recipes import BackboneSettings, Prompt

BOX_ONLY_PHRASE = "visual"  # what the stock processor encodes when it is given boxes alone
TRAINED_BLOCKS = 4  # of the ViT's 32, where the encoder is trained at all


class Sam3(Backbone):
    def __init__(self, settings: BackboneSettings, device: torch.device, compile: bool = False) -> None:
        super().__init__(settings, device)
        folder = locate_all(settings)[0]
        self.model = load_frozen(Sam3Model, settings.source, ("sam3", "sam3_video"))
        with quiet():
            self.processor = Sam3Processor.from_pretrained(folder)
        if torch.equal(*map(self.tokenise, ("sun", "car"))):  # stock would agree, being just as blind
            raise StudyError(f"The tokenizer in {settings.source} reads all phrases alike. Fetch it again.")
        vision = self.model.config.vision_config
        input_px, resized = vision.backbone_config.image_size, self.processor.image_processor.size
        if (resized["height"], resized["width"]) != (input_px, input_px):
            raise StudyError(
                f"In {settings.source} the model is built for {input_px} px, but the processor resizes to "
                f"{resized['height']} x {resized['width']}. Set the same size in both."
            )
        # The pretrained text encoder is only ever copied, so it takes no room on a GPU.
        for part in self.model.children():
            if part is not self.model.text_encoder:
                part.to(device)
        self.encoder = self.model.vision_encoder.backbone
        self.cells = input_px // vision.backbone_config.patch_size
        shape = torch.Size((1, vision.fpn_hidden_size, self.cells, self.cells))
        self.positions = to_tokens(
            self.model.vision_encoder.neck.position_encoding(shape, device, torch.float32)
        )
        self.fuse = torch.compile(fuse, dynamic=True) if compile else fuse

    def encode_with(self, encoder: nn.Module, images: Tensor) -> Features:
        """The ViT's output, its coarse pyramid level, and that level after the first DETR self-attention.

        The two finer levels are five times as large, so `decode` recomputes them.
        """
        pixels = self.processor.image_processor(
            images, input_data_format="channels_last", return_tensors="pt"
        )
        with autocast(self.device, self.dtype), CpuKernels():
            vit = encoder(pixels.pixel_values.to(self.device)).last_hidden_state
            coarse = to_tokens(self.model.vision_encoder.neck.fpn_layers[2](to_image(vit)))
            attended = attend_to_self(self.model.detr_encoder.layers[0], coarse.float(), self.positions)
        features = {"vit": vit, "coarse": coarse, "attended": attended}
        return {name: level.to(self.dtype).contiguous() for name, level in features.items()}

    def trainable_encoder(self, frozen_stages: int) -> nn.Module:
        """The ViT has no stages. Its last blocks are copied and trained, to fit a 16 GB card."""
        trained = {
            id(each) for each in self.model.vision_encoder.backbone.layers[-TRAINED_BLOCKS:].parameters()
        }
        shared = {id(each): each for each in self.encoder.parameters() if id(each) not in trained}
        encoder = copy.deepcopy(self.model.vision_encoder.backbone, shared)
        encoder.layers[-TRAINED_BLOCKS:].requires_grad_(True)
        return encoder

    def feature_map(self, features: Features) -> Tensor:
        return to_image(features["coarse"])

    def head(self, prompt: Prompt, phrase: str, weights: Mapping[str, Tensor] | None = None) -> Head:
        head = Sam3Head(self, prompt, phrase, None if weights is None else weights.get("phrase_features"))
        if weights is not None:
            head.restore({name: each for name, each in weights.items() if name != "phrase_features"})
        return head.to(self.device).eval()

    def tokenise(self, phrase: str) -> Tensor:
        """(1, T) ids with no padding. The encoder is causal and masks it later, so none is needed."""
        ids = self.processor.tokenizer(phrase, return_tensors="pt").input_ids
        limit = self.model.config.text_config.max_position_embeddings
        if ids.shape[1] > limit:
            raise StudyError(f"The phrase {phrase!r} is {ids.shape[1]} tokens long, and SAM3 reads {limit}.")
        return ids


class Sam3Head(Pipeline):
    backbone: Sam3
    phrase_ids: Tensor
    phrase_features: Tensor | None  # (1, T, C); None while the text encoder is being trained

    def __init__(self, backbone: Sam3, prompt: Prompt, phrase: str, phrase_features: Tensor | None) -> None:
        """With `phrase_features`, the head carries no text encoder and answers to that one phrase."""
        super().__init__(backbone, prompt, phrase)
        model = backbone.model
        self.mask_decoder = copy.deepcopy(model.mask_decoder)
        if self.kind.marks:
            self.geometry_encoder = copy.deepcopy(model.geometry_encoder)
        ids = backbone.tokenise(phrase if self.kind.reads_text else BOX_ONLY_PHRASE)
        self.trains_text = self.kind.reads_text and phrase_features is None
        if self.trains_text:
            self.text_encoder: nn.Module = copy.deepcopy(model.text_encoder)
            self.text_projection: nn.Module = copy.deepcopy(model.text_projection)
        elif phrase_features is None:
            phrase_features = encode_phrase(model.text_encoder, model.text_projection, ids)
        self.register_buffer("phrase_ids", ids, persistent=False)
        self.register_buffer("phrase_features", phrase_features, persistent=False)
        self.requires_grad_(True)

    def decode(self, features: Features, boxes: Sequence[np.ndarray], size: Size) -> Tensor:
        backbone, model = self.backbone, self.backbone.model
        prompts = self._phrase().expand(len(boxes), -1, -1)
        keep = torch.ones(prompts.shape[:2], dtype=torch.bool, device=backbone.device)
        with autocast(backbone.device, backbone.dtype), CpuKernels():
            if any(len(tile_boxes) for tile_boxes in boxes):
                forms = sam3_boxes(boxes, size, (backbone.cells, backbone.cells))
                geometry, real = encode_boxes(
                    self.geometry_encoder,
                    features["coarse"],
                    backbone.positions,
                    *(form.to(backbone.device, non_blocking=True) for form in forms),
                )
                prompts, keep = torch.cat([prompts, geometry], dim=1), torch.cat([keep, real], dim=1)
            fused = backbone.fuse(
                model.detr_encoder, features["attended"].float(), backbone.positions, prompts, keep
            )
            pixels = embed_pixels(
                self.mask_decoder, model.vision_encoder.neck, features["vit"], fused, prompts, keep
            )
            if backbone.settings.readout == "semantic":
                return self.mask_decoder.semantic_projection(pixels)[:, 0]
            queries, log_scores = detect(model, fused, backbone.positions, prompts, keep)
            return join_instances(self.mask_decoder, pixels, queries, log_scores)

    def weights(self, keep_text_encoder: bool = False) -> dict[str, Tensor]:
        """A trained text encoder is 1.4 GB, so by default the phrase's final embedding stands in for it."""
        weights = super().weights()
        if not self.kind.reads_text or (self.trains_text and keep_text_encoder):
            return weights
        with torch.no_grad():
            embedding = {"phrase_features": self._phrase()}
        return {name: each for name, each in weights.items() if not name.startswith("text_")} | embedding

    def train(self, mode: bool = True) -> "Sam3Head":
        if self.trains_text:
            self.phrase_features = None
        return super().train(mode)

    def _phrase(self) -> Tensor:
        """Encoded once a batch in training and once in all when scoring, in fp32: a few tokens are cheap."""
        if self.phrase_features is not None:
            return self.phrase_features
        features = encode_phrase(self.text_encoder, self.text_projection, self.phrase_ids)
        if not self.training and not torch.is_grad_enabled():
            self.phrase_features = features
        return features


def load(settings: BackboneSettings, device: torch.device, work_dir: Path, compile: bool) -> Backbone:
    backbone = Sam3(settings, device, compile)
    verify_once(backbone, fingerprint(settings, work_dir), work_dir)
    return backbone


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
