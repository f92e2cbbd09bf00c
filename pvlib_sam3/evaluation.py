"""Scoring one saved or pretrained model on any labelled tiles."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.scoring import predict
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.loading import load_head
from pvlib_sam3.recipes import Prompt
from pvlib_sam3.study import Machine
from pvlib_sam3.tile import Tile


def evaluate_model(
    card: ModelCard,
    folder: Path | None,
    tiles: Iterable[Tile],
    machine: Machine,
    prompt: Prompt | None = None,
) -> dict[str, Any]:
    """Pooled scores and `mean_tile_iou`. Only the prompts `box` and `hybrid` let a label reach the model."""
    prompt = prompt or "text"
    if prompt != card.prompt and (card.prompt, prompt) != ("hybrid", "text"):
        raise StudyError(f"This is a {card.prompt} model. Score it with --prompt {card.prompt}.")
    if prompt == "text":
        tiles = (replace(tile, boxes=tile.boxes[:0]) for tile in tiles)
    head = load_head(card, folder, machine.work_dir, machine.device)
    counts = count_pixels(predict(head, tqdm(tiles, unit=" tiles", mininterval=2), head.live))
    return summarise(**counts) | {
        "tiles": len(counts["tp"]),
        "backbone": card.backbone.label,
        "prompt": prompt,
    }
