"""The check that the SAM3 fast path gives stock's answer on the checkpoint in hand."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of, write_json
from pvlib_sam3.recipes import PROMPTS, SEED_PHRASE, Prompt
from pvlib_sam3.tile import Tile

if TYPE_CHECKING:
    from pvlib_sam3.models.sam3 import Sam3

TOLERANCE = 1e-3


def verify_once(backbone: "Sam3", fingerprint: str, work_dir: Path) -> None:
    """Stop unless the two agree. A pass is remembered until the weights, libraries or model code change."""
    code = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    libraries = (torch.__version__, transformers.__version__)
    key = key_of(fingerprint, backbone.settings.readout, backbone.device.type, libraries, code)
    passed = work_dir / "checkpoints" / f"{key}.verified.json"
    if passed.exists():
        return
    error = difference_from_stock(backbone)
    if not error <= TOLERANCE:
        raise StudyError(
            f"On {backbone.settings.source} the fast path differs from stock Sam3Model by {error:.1e} "
            f"(limit {TOLERANCE:.0e}), so nothing was run. Please report this, with torch {libraries[0]} "
            f"and transformers {libraries[1]}."
        )
    write_json(passed, {"relative_error": error})


@torch.no_grad()
def difference_from_stock(backbone: "Sam3") -> float:
    """Relative error of the hybrid pipeline's logits on one tile, in fp32."""
    exact = copy.copy(backbone)
    exact.dtype = torch.float32
    tile = probe_tile()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        ours = exact.head("hybrid", SEED_PHRASE)(exact.encode(tile.image), [tile.boxes], tile.mask.shape)
        exact.model.text_encoder.to(exact.device)
        theirs = sam3_logits(
            exact.model, exact.processor, [tile], "hybrid", SEED_PHRASE, exact.settings.readout
        )
        exact.model.text_encoder.cpu()
    return relative_error(ours, theirs)


def probe_tile(seed: int = 0, tile_px: int = 256, objects: int = 2) -> Tile:
    """A generated tile: dark rectangles on noisy ground. The paper's tiles hold 1.8 objects on average."""
    generator = np.random.default_rng(seed)
    image = generator.integers(120, 220, (tile_px, tile_px, 3), dtype=np.uint8)
    mask = np.zeros((tile_px, tile_px), bool)
    corners = generator.integers(0, tile_px - 24, (objects, 2))
    boxes = np.hstack([corners, corners + generator.integers(8, 24, (objects, 2))])
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    image[mask] //= 4
    return Tile(f"probe-{seed}", image, mask, np.ones_like(mask), boxes.astype(np.float32))


def sam3_logits(
    model: Any, processor: Any, tiles: Sequence[Tile], prompt: Prompt, phrase: str, readout: str
) -> Tensor:
    """(B, H, W) logits. Either every tile has boxes or none has, since stock pads a mixed batch wrongly."""
    boxed = bool(PROMPTS[prompt].marks) and len(tiles[0].boxes) > 0
    inputs = processor(
        images=[tile.image for tile in tiles],
        text=[phrase if PROMPTS[prompt].reads_text else None] * len(tiles),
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
