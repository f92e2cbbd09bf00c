"""A model as mapping sees it: images in, probabilities out, and no labels."""

from pathlib import Path

import numpy as np
import torch

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.backbone import no_boxes
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.loading import load_head


class Segmenter:
    def __init__(self, card: ModelCard, folder: Path | None, work_dir: Path, device: str = "auto") -> None:
        if card.prompt == "box":
            raise StudyError(
                "A box model needs boxes, so it cannot map. Make one that can with `pvlib-sam3 train`."
            )
        self.head = load_head(card, folder, work_dir, device)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """(B, H, W) float32 probabilities of (B, H, W, 3) uint8 RGB images at the card's `gsd_m`."""
        size = self.head.scoring_batch_size
        return np.concatenate([self._batch(images[at : at + size]) for at in range(0, len(images), size)])

    @torch.no_grad()
    def _batch(self, images: np.ndarray) -> np.ndarray:
        features = {name: each.to(self.head.device) for name, each in self.head.prepare(list(images)).items()}
        return self.head(features, no_boxes(len(images)), images.shape[1:3]).sigmoid().cpu().numpy()
