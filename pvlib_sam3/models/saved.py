"""A trained model on disk: model.json beside the trained weights. The frozen ones stay in their checkpoint."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic, write_json
from pvlib_sam3.models.backbone import Head
from pvlib_sam3.settings import BackboneSettings, Prompt

FORMAT = 1


@dataclass(frozen=True)
class ModelCard:
    backbone: BackboneSettings
    fingerprint: str  # of the pretrained weights
    prompt: Prompt
    phrase: str
    tile_px: int
    gsd_m: float


def save_model(
    folder: Path, head: Head, fingerprint: str, tile_px: int, gsd_m: float, keep_text_encoder: bool = False
) -> None:
    weights = {
        name: each.detach().cpu().contiguous() for name, each in head.weights(keep_text_encoder).items()
    }
    with atomic(folder / "weights.safetensors") as partial:
        save_file(weights, partial)
    card = ModelCard(head.backbone.settings, fingerprint, head.prompt, head.phrase, tile_px, gsd_m)
    write_json(folder / "model.json", {"format": FORMAT} | asdict(card))


def read_card(folder: Path) -> ModelCard:
    try:
        card = json.loads((folder / "model.json").read_bytes())
        if (found := card.pop("format")) != FORMAT:
            raise StudyError(
                f"{folder} has model format {found}, and this version reads {FORMAT}. Upgrade pvlib-sam3."
            )
        return ModelCard(**card | {"backbone": BackboneSettings(**card["backbone"])})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StudyError(f"{folder} is not a saved model: it has no readable model.json.") from error


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return load_file(folder / "weights.safetensors")
    except (OSError, SafetensorError) as error:
        raise StudyError(
            f"The weights in {folder} are missing or damaged. Delete the folder and train again."
        ) from error
