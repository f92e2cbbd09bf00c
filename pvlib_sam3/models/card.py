"""model.json: what a saved model is, and what it needs."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import cast

from pvlib_sam3.errors import StudyError, check_format
from pvlib_sam3.files import write_json
from pvlib_sam3.recipes import CHECKPOINTS, SEED_PHRASE, Adaptation, BackboneSettings, Family, Prompt

FORMAT = 2
# How models of format 1 were trained, with no key to say so.
_FORMAT_1_RECIPE = {"frozen_stages": 0, "align": False, "emptied_share": 0.0}
MODEL_FILES = ("weights.safetensors", "model.json")  # in the order written: the card marks a whole model


@dataclass(frozen=True)
class ModelCard:
    backbone: BackboneSettings
    fingerprint: str | None  # of the pretrained weights that it was trained over
    prompt: Prompt
    phrase: str
    tile_px: int
    gsd_m: float | None
    stretch: list[float] | None = None  # the raw pixel values that became 0 and 255 in training
    automatic: Adaptation | None = None  # set if the model was trained whole, and not as the paper does
    trained_on: str = ""

    def over(self, checkpoint: str | None) -> "ModelCard":
        """The same model, with its pretrained weights looked for in `checkpoint` if that is given."""
        return replace(
            self, backbone=replace(self.backbone, checkpoint=checkpoint or self.backbone.checkpoint)
        )


def write_card(folder: Path, card: ModelCard) -> None:
    write_json(folder / "model.json", {"format": FORMAT} | asdict(card))


def find_model(
    model: str,
    work_dir: Path,
    prompt: Prompt | None = None,
    phrase: str | None = None,
    checkpoint: str | None = None,
) -> tuple[ModelCard, Path | None]:
    """The card and folder of MODEL: a saved model, a run's key, or `sam3` or `sam2`, which have none."""
    if model == "sam2" and prompt != "box":
        raise StudyError(
            "Untrained SAM 2.1 takes boxes only, so text and hybrid are not applicable. Pass --prompt box."
        )
    if model in CHECKPOINTS:
        backbone = BackboneSettings(cast(Family, model), checkpoint)
        return ModelCard(backbone, None, prompt or "text", phrase or SEED_PHRASE, 256, None), None
    of_run = work_dir / "runs" / model / "model"
    folder = of_run if of_run.is_dir() else Path(model)
    card = read_card(folder)
    if phrase not in (None, card.phrase):
        raise StudyError(f"{model} answers to the phrase it was trained on. Leave out --phrase.")
    return card.over(checkpoint), folder


def read_card(folder: Path) -> ModelCard:
    try:
        card = json.loads((folder / "model.json").read_bytes())
        check_format(folder, found := card.pop("format"), 1, FORMAT)
        if found == 1 and card.get("automatic"):
            card["automatic"] |= _FORMAT_1_RECIPE
        automatic = Adaptation(**card["automatic"]) if card.get("automatic") else None
        return ModelCard(**card | {"backbone": BackboneSettings(**card["backbone"]), "automatic": automatic})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StudyError(f"{folder} is not a saved model: it has no readable model.json.") from error
