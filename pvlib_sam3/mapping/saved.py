"""A saved model as a network to map with."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from pvlib_sam3.files import key_of
from pvlib_sam3.mapping.network import Network, Predict
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.checkpoints import digest, fingerprint
from pvlib_sam3.study import Machine


def saved_network(card: ModelCard, folder: Path | None, machine: Machine) -> Network:
    """`card` and `folder` are as `find_model` returns them."""
    if folder:
        folder = folder.resolve()
        weights = [digest(path, machine.work_dir) for path in sorted(folder.glob("*.safetensors"))]
    else:
        weights = [fingerprint(card.backbone, machine.work_dir)]
    return Network(
        load=partial(_load, card, folder, machine.work_dir, machine.device),
        key=key_of(asdict(card), weights),
        window_px=card.tile_px,
        gsd_m=card.gsd_m,
        stretch=(card.stretch[0], card.stretch[1]) if card.stretch else None,
    )


def _load(card: ModelCard, folder: Path | None, work_dir: Path, device: str) -> Predict:
    from pvlib_sam3.mapping.segmenter import Segmenter  # only a process that predicts needs torch

    return Segmenter(card, folder, work_dir, device)
