"""A saved or pretrained model as mapping sees it: images in, probabilities out, and no labels."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pvlib_sam3 import method
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of
from pvlib_sam3.mapping.network import Network, Predict
from pvlib_sam3.mapping.windows import Scouted
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.checkpoints import digest, fingerprint
from pvlib_sam3.recipes import PROMPTS
from pvlib_sam3.study import Machine

if TYPE_CHECKING:
    from pvlib_sam3.models.backbone import Head

SUSPECT = 0.1  # the scout's probability from which a window is looked through


def saved_network(card: ModelCard, folder: Path | None, machine: Machine) -> Network:
    """`card` and `folder` are as `find_model` returns them."""
    if PROMPTS[card.prompt].needs_marks or card.prompt not in card.backbone.prompts(trained=bool(folder)):
        what = f"A {card.prompt} model" if folder else f"Untrained {card.label}"
        raise StudyError(
            f"{what} must be shown each object, so it cannot map. Make one with `pvlib-sam3 train`."
        )
    from pvlib_sam3.models.device import announce  # imports torch

    folder = folder and folder.resolve()
    code = method.method_of(*method.model_code(card.backbone), "automatic.heads")
    name, precision = machine.hardware(card.backbone.precision)
    announce(name, precision)
    return Network(
        load=partial(_load, card, folder, machine.work_dir, machine.device),
        key=key_of(asdict(card), _weights(card, folder, machine), code, precision),
        window_px=card.tile_px,
        gsd_m=card.gsd_m,
        stretch=card.tones,
        name=model_name(card, folder, machine),
    )


def model_name(card: ModelCard, folder: Path | None, machine: Machine) -> str:
    """What an output says of the model that made it: enough to tell it from any other, and no local path."""
    weights = "".join(_weights(card, folder, machine))
    return f"{card.label} as {'trained' if folder else 'published'}, weights {weights[:12]}"


def _weights(card: ModelCard, folder: Path | None, machine: Machine) -> list[str]:
    if folder:
        return [digest(path, machine.work_dir) for path in sorted(folder.glob("*.safetensors"))]
    return [fingerprint(card.backbone, machine.work_dir)]


def predictor(head: "Head") -> Predict:
    """With the model's scout, if it has one."""
    predict = partial(probabilities, head)
    if not (scout := getattr(head, "scout", None)):
        return predict
    return Scouted(predict, lambda image: ~(scout.cells(image) < SUSPECT))  # so that NaN hides nothing


def probabilities(head: "Head", images: np.ndarray) -> np.ndarray:
    """(B, H, W) float32 of (B, H, W, 3) uint8 RGB images, with no box or point."""
    from pvlib_sam3.models.backbone import no_boxes

    size = head.scoring_batch_size
    batches = (list(images[at : at + size]) for at in range(0, len(images), size))
    return np.concatenate(
        [head.probability(head.prepare(each), no_boxes(len(each)), images.shape[1:3]) for each in batches]
    )


def _load(card: ModelCard, folder: Path | None, work_dir: Path, device: str) -> Predict:
    from pvlib_sam3.models.loading import load_head

    return predictor(load_head(card, folder, work_dir, device))
