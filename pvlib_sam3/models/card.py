"""model.json: what a saved model is, and what it needs."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pvlib_sam3.errors import StudyError, check_format
from pvlib_sam3.files import write_json
from pvlib_sam3.recipes import (
    BACKBONES,
    SEED_PHRASE,
    Adaptation,
    BackboneSettings,
    Prompt,
)

FORMAT = 4
# How models up to each format were trained, with no key to say so.
_UNSTATED_RECIPES: dict[int, dict[str, Any]] = {
    1: {"frozen_stages": 0, "align": False, "emptied_share": 0.0},
    3: {"mined_share": 0.0, "averaged_share": 0.0, "spare_ground": False, "scout": False},
}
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
    # So that `evaluate` can leave them out: the training tiles' pixel digests and, unless the study hides
    # its imagery, their west, south, east and north in degrees.
    seen_pixels: list[str] = field(default_factory=list)
    seen_ground: list[list[float]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.automatic.label(self.backbone) if self.automatic else self.backbone.label

    @property
    def tones(self) -> tuple[float, float] | None:
        return (self.stretch[0], self.stretch[1]) if self.stretch else None

    @property
    def unscouted(self) -> "ModelCard":
        return replace(self, automatic=self.automatic and replace(self.automatic, scout=False))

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
    """The card and folder of MODEL: a saved model, a run's key, or a backbone's name, which has none."""
    if model in BACKBONES:
        backbone = BackboneSettings(model, checkpoint)
        return ModelCard(backbone, None, prompt or "text", phrase or SEED_PHRASE, 256, None), None
    of_run = work_dir / "runs" / model / "model"
    folder = of_run if of_run.is_dir() else Path(model)
    if not folder.is_dir():
        raise StudyError(f"{model} is no folder, no run in {work_dir}, and none of {', '.join(BACKBONES)}.")
    card = read_card(folder)
    if phrase not in (None, card.phrase):
        raise StudyError(f"{model} answers to the phrase it was trained on. Leave out --phrase.")
    return card.over(checkpoint), folder


def read_card(folder: Path) -> ModelCard:
    from pydantic import TypeAdapter  # a bare GPU host writes cards, and has no pydantic

    try:
        card = json.loads((folder / "model.json").read_bytes())
        check_format(folder, found := card.pop("format"), *range(1, FORMAT + 1))
        for last, unstated in _UNSTATED_RECIPES.items():
            if found <= last and card.get("automatic"):
                card["automatic"] |= unstated
        return TypeAdapter(ModelCard).validate_python(card)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StudyError(f"{folder} is not a saved model: it has no readable model.json.") from error
