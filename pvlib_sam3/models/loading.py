"""From settings to a ready model: pretrained checkpoints, loaded strictly, and weights trained over them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pvlib_sam3.automatic.heads import Adapted, AutomaticHead, Scout, UNet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic, key_of
from pvlib_sam3.method import method_of, model_code
from pvlib_sam3.models.backbone import Backbone, Head
from pvlib_sam3.models.card import ModelCard, write_card
from pvlib_sam3.models.checkpoints import digest, fingerprints, locate
from pvlib_sam3.models.cpu import keep_freed_memory
from pvlib_sam3.models.device import announce, choose_device, hardware
from pvlib_sam3.recipes import Adaptation, BackboneSettings

_SCOUT = "scout."


def load_backbone(
    settings: BackboneSettings, work_dir: Path, device: str = "auto", compile: bool = False
) -> Backbone:
    """The backbone that `settings` names, or an error. None ever stands in for another."""
    module = import_module(f"{__package__}.{settings.name}")
    return module.load(settings, _ready(device, settings.precision), work_dir, compile)


def load_head(card: ModelCard, folder: Path | None, work_dir: Path, device: str = "auto") -> Head:
    """The model that `card` describes: as saved in `folder` and ready to predict, or else untrained."""
    check_checkpoint(card, folder, work_dir)
    weights, scouts = read_parts(folder) if folder else (None, {})
    if card.automatic is None:
        return load_backbone(card.backbone, work_dir, device).head(card.prompt, card.phrase, weights)
    head = automatic_head(card, card.automatic, work_dir, device, pretrained=weights is None)
    if folder and weights:
        head.restore(weights)
        if card.automatic.scout:
            head.scout = new_scout(card, device, pretrained=False)
            head.scout.restore(scouts)
        own, code = digest(folder / "weights.safetensors", work_dir), method_of(*model_code(card.backbone))
        head.finish(card.tile_px, work_dir / "compiled" / key_of(own, card.fingerprint, code))
    return head


def check_checkpoint(card: ModelCard, folder: Path | None, work_dir: Path) -> None:
    if card.fingerprint and card.fingerprint not in fingerprints(card.backbone, work_dir):
        raise StudyError(
            f"{folder} was trained over other weights than those in {card.backbone.source}. "
            "Name the original ones with --checkpoint."
        )


def automatic_head(
    card: ModelCard, recipe: Adaptation, work_dir: Path, device: str, pretrained: bool = True
) -> AutomaticHead:
    head: AutomaticHead
    if recipe.unet:
        head = UNet(recipe, _ready(device, card.backbone.precision), card.backbone.precision, pretrained)
    else:
        head = Adapted(load_backbone(card.backbone, work_dir, device), card.phrase, recipe)
    return head.to(head.device).eval()


def new_scout(card: ModelCard, device: str, pretrained: bool) -> Scout:
    precision = card.backbone.precision
    scout = Scout(Adaptation().for_scout(), _ready(device, precision), precision, pretrained)
    return scout.to(scout.device).eval()


def with_scout(weights: dict[str, Tensor], scout: Scout | None) -> dict[str, Tensor]:
    return weights | {_SCOUT + name: each for name, each in (scout.weights() if scout else {}).items()}


def read_parts(folder: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """A saved model's own weights, and its scout's."""
    weights = read_weights(folder)
    scouts = {
        name.removeprefix(_SCOUT): weights.pop(name) for name in list(weights) if name.startswith(_SCOUT)
    }
    return weights, scouts


def _ready(device: str, precision: str) -> torch.device:
    announce(*hardware(device, precision))
    chosen = choose_device(device)
    if chosen.type == "cpu":
        keep_freed_memory()
    return chosen


def load_frozen(
    model_class: Any, source: str, model_types: tuple[str, ...] = (), unused: tuple[str, ...] = ()
) -> Any:
    """The model in fp32, frozen and in eval mode. Every weight must come from the checkpoint.

    `model_types` are the config types accepted, and `unused` the key prefixes that may be left over.
    """
    from transformers import PreTrainedConfig

    folder = locate(source)
    found = PreTrainedConfig.get_config_dict(folder)[0].get("model_type")
    if model_types and found not in model_types:
        raise StudyError(f"{source} is a {found} checkpoint, but the study's backbone is {model_types[0]}.")
    try:
        with quiet():
            model, loaded = model_class.from_pretrained(
                folder,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # reported below, by name
            )
    except (OSError, SafetensorError) as error:
        raise StudyError(f"Cannot read the weights of {source}: {error}. Fetch them again.") from error
    faults = {
        "missing": loaded["missing_keys"],
        "of another shape": [key for key, *_ in loaded["mismatched_keys"]],
        "unknown": [key for key in loaded["unexpected_keys"] if not key.startswith(unused)],
    }
    if any(faults.values()):
        listed = [f"{len(keys)} {fault} (first: {min(keys)})" for fault, keys in faults.items() if keys]
        raise StudyError(f"The weights in {source} do not fit {type(model).__name__}: {', '.join(listed)}.")
    return model.eval().requires_grad_(False)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' bars and notices, such as that a video checkpoint is feeding an image model."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def save_model(folder: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    save_weights(folder, weights)
    write_card(folder, card)


def save_weights(folder: Path, weights: Mapping[str, Tensor]) -> None:
    save_tensors(folder / "weights.safetensors", weights)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as partial:
        try:
            save_file(
                {name: each.detach().cpu().contiguous() for name, each in tensors.items()}, partial, metadata
            )
        except SafetensorError as error:
            raise StudyError(f"Cannot write {path}: {error}") from error


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return load_file(folder / "weights.safetensors")
    except (OSError, SafetensorError) as error:
        raise StudyError(
            f"The weights in {folder} are missing or damaged. Delete the folder and train again."
        ) from error
