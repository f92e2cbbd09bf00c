"""The plain transformers way, one whole forward pass at a time: what the fast paths must agree with."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pvlib_sam3.settings import Prompt
from pvlib_sam3.tile import Tile


def sam3_logits(
    model: Any, processor: Any, tiles: Sequence[Tile], prompt: Prompt, phrase: str, readout: str
) -> Tensor:
    """(B, H, W) logits. Either every tile has boxes or none has, since stock pads a mixed batch wrongly."""
    boxed = prompt != "text" and len(tiles[0].boxes) > 0
    inputs = processor(
        images=[tile.image for tile in tiles],
        text=[None if prompt == "box" else phrase] * len(tiles),
        input_boxes=[tile.boxes.tolist() for tile in tiles] if boxed else None,
        input_boxes_labels=[[1] * len(tile.boxes) for tile in tiles] if boxed else None,
        return_tensors="pt",
    )
    del inputs["original_sizes"]
    output = model(**inputs.to(model.mask_decoder.device))
    if readout == "semantic":
        logits = output.semantic_seg.float()
    else:
        scores = F.logsigmoid(output.pred_logits.float()) + F.logsigmoid(output.presence_logits.float())
        log_p = (
            (F.logsigmoid(output.pred_masks.float()) + scores[..., None, None]).max(1, keepdim=True).values
        )
        logits = log_p - (-log_p.expm1()).log()
    return F.interpolate(logits, tiles[0].mask.shape, mode="bilinear")[:, 0]


def relative_error(ours: Tensor, stock: Tensor) -> float:
    """The largest difference, as a share of the largest stock value."""
    return float((ours - stock).abs().max() / stock.abs().max().clamp(min=torch.finfo(stock.dtype).tiny))
