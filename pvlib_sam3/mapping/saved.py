"""A saved model as a network to map with."""

import hashlib
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from pvlib_sam3.files import key_of
from pvlib_sam3.mapping.network import Network, Predict
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.study import Machine


def saved_network(card: ModelCard, folder: Path | None, machine: Machine) -> Network:
    """`card` and `folder` are as `find_model` returns them."""
    if folder:
        folder = folder.resolve()
        weights = [_digest(path) for path in sorted(folder.glob("*.safetensors"))]
    else:
        weights = [fingerprint(card.backbone, machine.work_dir)]
    return Network(
        load=partial(_load, card, folder, machine.work_dir, machine.device),
        key=key_of(asdict(card), weights),
        window_px=card.tile_px,
        gsd_m=card.gsd_m,
        stretch=(card.stretch[0], card.stretch[1]) if card.stretch else None,
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load(card: ModelCard, folder: Path | None, work_dir: Path, device: str) -> Predict:
    from pvlib_sam3.experiment.segmenter import Segmenter  # only a process that predicts needs torch

    segmenter = Segmenter(card, folder, work_dir, device)
    size = segmenter.head.scoring_batch_size
    return lambda images: np.concatenate(
        [segmenter(images[start : start + size]) for start in range(0, len(images), size)]
    )
