"""What a prompt, a backbone and a training are, as data. A bare GPU host can import this: no pydantic."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

SEED_PHRASE = "solar panels"
ADAPTING_STEPS = 200
SCOUT_WEIGHTS = "timm/resnet18.a1_in1k"
FILLED_BOXES = "filled_boxes"  # stands where a prompt would, for the true boxes filled in with no model
LABEL_SOURCES = {"from_outlines": "drawn outlines", "from_boxes": "boxes", "from_points": "clicks"}
_METHOD_LABELS = {
    FILLED_BOXES: "filled boxes (no model)",
    "automatic": "automatic model",
    "unscouted": "automatic model with no scout",
    "unet": "U-Net",
} | {name: f"trained on {source}" for name, source in LABEL_SOURCES.items()}
METRIC_LABELS = {"precision": "precision", "recall": "recall", "f1": "F1", "iou": "IoU"}
REGIME_LABELS = {
    "zero_shot": "zero-shot",
    "independent": "independent",
    "transfer": "transfer",
    "cross_domain": "cross-domain",
    "no_model": "no model",
}


@dataclass(frozen=True)
class PromptKind:
    reads_text: bool
    marks: str | None  # the attribute of a `Tile` that says where its objects are
    colour: str  # Okabe and Ito's stay apart under colour blindness; the markers, in greyscale
    marker: str

    @property
    def needs_marks(self) -> bool:
        """Whether a tile without any is predicted empty."""
        return bool(self.marks) and not self.reads_text


PROMPTS = {
    "text": PromptKind(reads_text=True, marks=None, colour="#D55E00", marker="o"),
    "box": PromptKind(reads_text=False, marks="boxes", colour="#0072B2", marker="s"),
    "hybrid": PromptKind(reads_text=True, marks="boxes", colour="#009E73", marker="^"),
    "point": PromptKind(reads_text=False, marks="points", colour="#E69F00", marker="D"),
    "none": PromptKind(reads_text=False, marks=None, colour="#CC79A7", marker="x"),  # a learned token
}
PAPER_PROMPTS = ("text", "box", "hybrid")


@dataclass(frozen=True)
class Family:
    """A backbone. Its code is the module of the same name in `models`, which has `load`."""

    label: str
    checkpoint: str  # the published weights
    prompts: tuple[str, ...]
    reads_language: bool  # if not, a phrase is only a learned constant and means nothing before training
    model_gb: float  # of what a run saves
    text_encoder_gb: float = 0  # of its own text encoder, which is trained
    text_encoder: str = ""  # or else the published, frozen model that embeds the phrase
    patch_values: int = 0  # cached from that model for each cell of the image
    without_language: str = ""  # the backbone that automatic models, which take no prompt, are built on
    fixed_features: int | None = None  # cached values a tile, if the checkpoint fixes the input size
    readouts: tuple[str, ...] = ("instances",)
    needs_gpu: bool = False
    caveat: str = ""  # what a reader must know before reading a number


BACKBONES = {
    "sam3": Family(
        "SAM3",
        "facebook/sam3",
        prompts=PAPER_PROMPTS,  # stock Sam3Model takes no points, so nothing could check ours
        reads_language=True,
        model_gb=0.042,
        text_encoder_gb=1.42,
        fixed_features=72 * 72 * (1024 + 256 + 256),
        readouts=("instances", "semantic"),
        needs_gpu=True,
    ),
    "sam2_siglip": Family(
        "SAM 2.1 + SigLIP",
        "facebook/sam2.1-hiera-tiny",
        prompts=tuple(PROMPTS),
        reads_language=True,
        model_gb=0.017,
        text_encoder="google/siglip-base-patch16-224",
        patch_values=768,
        without_language="sam2",
        caveat="This is not SAM3. The study ran on {label}: SigLIP compares each patch of the image with the "
        "phrase, and that map prompts SAM 2.1. Every verdict is an analogue on another model, not a test of "
        "SAM3.",
    ),
    "sam2": Family(
        "SAM 2.1",
        "facebook/sam2.1-hiera-tiny",
        prompts=(*PAPER_PROMPTS, "point"),
        reads_language=False,
        model_gb=0.017,
        text_encoder="sentence-transformers/all-MiniLM-L6-v2",
        caveat="This is not SAM3. The study ran on {label}, which has no text input: a phrase enters as one "
        "learned token, so the text arm is labelled “no prompt”. Every verdict is an analogue on another "
        "model, not a test of SAM3.",
    ),
}

if TYPE_CHECKING:
    Prompt = str
    BackboneName = str
else:  # so that settings and options are checked against the tables
    Prompt, BackboneName = Literal[*PROMPTS], Literal[*BACKBONES]


@dataclass(frozen=True)
class BackboneSettings:
    name: BackboneName
    checkpoint: str | None = None  # a hub name or a local folder; by default the published weights
    readout: Literal["instances", "semantic"] = "instances"
    input_px: int | None = None  # by default twice the tile, unless the checkpoint fixes it
    text_encoder: str | None = None  # for a backbone that has none of its own; by default the published one
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"

    def __post_init__(self) -> None:
        label = self.family.label
        if self.family.text_encoder in ("", self.text_encoder):  # so that equal settings compare equal
            object.__setattr__(self, "text_encoder", None)
        if self.family.fixed_features and self.input_px is not None:
            raise ValueError(
                f"{label}'s position tables fit only its checkpoint's input size; remove input_px"
            )
        if self.readout not in self.family.readouts:
            raise ValueError(f"{label} has no {self.readout} head; remove readout")
        if self.input_px is not None and self.input_px not in range(64, 2049, 32):
            raise ValueError("input_px must be a multiple of 32 from 64 to 2048")

    @property
    def family(self) -> Family:
        return BACKBONES[self.name]

    @property
    def source(self) -> str:
        return self.checkpoint or self.family.checkpoint

    @property
    def text_source(self) -> str:
        return self.text_encoder or self.family.text_encoder

    @property
    def without_language(self) -> "BackboneSettings":
        name = self.family.without_language
        return replace(self, name=name, text_encoder=None) if name else self

    @property
    def label(self) -> str:
        """The name that tables and figures carry."""
        return self.family.label + " (custom checkpoint)" * (self.source != self.family.checkpoint)

    def input_px_for(self, tile_px: int) -> int:
        return self.input_px or min(max(round(tile_px / 16) * 32, 64), 1024)

    def prompts(self, trained: bool = True) -> list[str]:
        """The prompts that it can use after training, or as published."""
        return [
            name
            for name in self.family.prompts
            if trained or PROMPTS[name].needs_marks or (reads_text(name) and self.family.reads_language)
        ]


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
    pv_free_share: float = 0.1  # of the small crops
    mined_share: float = 0.2  # of the small crops, around what the scout mistakes for PV
    emptied_share: float = 0.1  # of the whole tiles, whose PV is covered over
    averaged_share: float = 0.5  # of the steps, the last, whose weights are averaged
    spare_ground: bool = True  # also learn from the tiles that the split leaves over, with PV or without
    scout: bool = True  # a small network picks the places that are worth the model's look
    scout_steps: int | None = None  # by default as many as the model's
    unet: str | None = None  # a timm encoder, such as resnet18: train a U-Net on it instead of SAM

    def __post_init__(self) -> None:
        if min(self.steps, self.scout_steps or 1, self.learning_rate) <= 0 or self.encoder_learning_rate < 0:
            raise ValueError(
                "steps and learning_rate must be above zero, and encoder_learning_rate not below"
            )
        if not 0 <= self.frozen_stages <= 3:
            raise ValueError("frozen_stages must be from 0 to 3")
        shares = (self.pv_free_share, self.mined_share, self.emptied_share, self.averaged_share)
        if not all(0 <= share < 1 for share in shares):
            raise ValueError("each share must be at least 0 and below 1")

    def label(self, backbone: BackboneSettings) -> str:
        """What tables and figures call the model that it makes in a study on that backbone."""
        return f"U-Net ({self.unet})" if self.unet else backbone.without_language.label

    def for_scout(self) -> "Adaptation":
        return Adaptation(
            self.scout_steps or self.steps,
            1e-3,
            5e-4,
            align=False,
            pv_free_share=0.3,
            mined_share=0,
            averaged_share=0,
        )

    def continued(self) -> "Adaptation":
        """For a model that is already trained: half the rates."""
        return replace(
            self, learning_rate=self.learning_rate / 2, encoder_learning_rate=self.encoder_learning_rate / 2
        )


def reads_text(prompt: str) -> bool:
    return prompt in PROMPTS and PROMPTS[prompt].reads_text


def marks_of(prompt: str) -> str | None:
    """What a method takes from the labels of the tiles that it is scored on, if anything."""
    return PROMPTS[prompt].marks if prompt in PROMPTS else "boxes" if prompt == FILLED_BOXES else None


def prompt_label(prompt: str, backbone: str) -> str:
    """What tables and figures call a prompt on the backbone of that name."""
    if prompt in _METHOD_LABELS:
        return _METHOD_LABELS[prompt]
    is_constant = prompt == "none" or (prompt == "text" and not BACKBONES[backbone].reads_language)
    return "no prompt" if is_constant else prompt


def prompt_words(prompt: str, backbone: str) -> str:
    """The same for a sentence, in which "no prompt is better" would say something else."""
    return prompt_label(prompt, backbone).replace("no prompt", "the unprompted model")
