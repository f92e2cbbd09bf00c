"""Settings of the model and its training: plain dataclasses, so a bare GPU host needs no pydantic."""

from dataclasses import dataclass
from typing import Literal

Family = Literal["sam3", "sam2"]
Prompt = Literal["text", "box", "hybrid"]
PROMPTS: tuple[Prompt, ...] = ("text", "box", "hybrid")
CHECKPOINTS = {"sam3": "facebook/sam3", "sam2": "facebook/sam2.1-hiera-tiny"}
SEED_PHRASE = "solar panels"
FILLED_BOXES = "filled_boxes"

METRIC_LABELS = {"precision": "precision", "recall": "recall", "f1": "F1", "iou": "IoU"}
REGIME_LABELS = {
    "zero_shot": "zero-shot",
    "independent": "independent",
    "transfer": "transfer",
    "cross_domain": "cross-domain",
    "no_model": "no model",
}


@dataclass(frozen=True)
class BackboneSettings:
    name: Family
    checkpoint: str | None = None  # a hub name or a local folder; by default the published weights
    readout: Literal["instances", "semantic"] = "instances"  # SAM3 only
    input_px: int | None = None  # SAM 2.1 only; by default twice the tile
    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"  # SAM 2.1 only
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"

    def __post_init__(self) -> None:
        if self.name == "sam3" and self.input_px is not None:
            raise ValueError("SAM3's position tables fit only its checkpoint's input size; remove input_px")
        if self.name == "sam2" and self.readout != "instances":
            raise ValueError("SAM 2.1 has no semantic head; remove readout")
        if self.input_px is not None and self.input_px not in range(64, 2049, 32):
            raise ValueError("input_px must be a multiple of 32 from 64 to 2048")

    @property
    def source(self) -> str:
        return self.checkpoint or CHECKPOINTS[self.name]

    def sam2_input_px(self, tile_px: int) -> int:
        return self.input_px or min(max(round(tile_px / 16) * 32, 64), 1024)

    @property
    def label(self) -> str:
        """The name that tables and figures carry."""
        family = {"sam3": "SAM3", "sam2": "SAM 2.1"}[self.name]
        return family if self.source == CHECKPOINTS[self.name] else f"{family} (custom checkpoint)"


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. The first three defaults are the paper's."""

    epochs: int = 25
    batch_size: int = 2
    learning_rate: float = 1e-4
    focal_weight: float = 20.0
    dice_weight: float = 1.0
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0
    validate_every: int | None = None  # epochs between validation scores; the last epoch always has one

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate", "validate_every"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above zero")
        if min(self.focal_weight, self.dice_weight, self.focal_gamma) < 0 or not 0 <= self.focal_alpha <= 1:
            raise ValueError("loss weights and focal_gamma cannot be negative, and focal_alpha lies in 0..1")
        if self.focal_weight == self.dice_weight == 0:
            raise ValueError("focal_weight and dice_weight cannot both be zero")

    @property
    def validation_epochs(self) -> set[int]:
        every = self.validate_every or self.epochs
        return {*range(every, self.epochs, every), self.epochs}


@dataclass(frozen=True)
class Adaptation:
    """How a fully automatic model is trained. This goes beyond the paper."""

    steps: int = 3000
    learning_rate: float = 4e-4
    encoder_learning_rate: float = 1e-4  # 0 freezes the encoder
    frozen_stages: int = 2  # the first of the four stages of SAM 2.1's encoder
    align: bool = True  # learn how far the labels sit off the imagery
    augment: bool = True  # rotation, scale and colour; flips and crops are always on
    pv_free_share: float = 0.15  # of the small crops
    emptied_share: float = 0.1  # of the whole tiles, whose PV is covered over
    unet: str | None = None  # a timm encoder, such as resnet18: train a U-Net on it instead of SAM

    def __post_init__(self) -> None:
        if min(self.steps, self.learning_rate) <= 0 or self.encoder_learning_rate < 0:
            raise ValueError(
                "steps and learning_rate must be above zero, and encoder_learning_rate not below"
            )
        if not 0 <= self.frozen_stages <= 3:
            raise ValueError("frozen_stages must be from 0 to 3")
        if not all(0 <= share < 1 for share in (self.pv_free_share, self.emptied_share)):
            raise ValueError("pv_free_share and emptied_share must be at least 0 and below 1")


def prompt_label(prompt: str, backbone: str) -> str:
    """`backbone` is "sam3" or "sam2". SAM 2.1 has no text input, and the label says so."""
    if prompt == FILLED_BOXES:
        return "filled boxes (no model)"
    return "text (learned token)" if (prompt, backbone) == ("text", "sam2") else prompt
