"""From settings to a ready backbone."""

from importlib import import_module
from pathlib import Path

import torch

from pvlib_sam3.automatic.heads import Adapted, AutomaticHead, UNet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.backbone import Backbone, Head
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.checkpoints import fingerprints
from pvlib_sam3.models.cpu import keep_freed_memory
from pvlib_sam3.models.device import announce, choose_device, hardware
from pvlib_sam3.models.weights import read_weights
from pvlib_sam3.recipes import Adaptation, BackboneSettings


def load_backbone(
    settings: BackboneSettings, work_dir: Path, device: str = "auto", compile: bool = False
) -> Backbone:
    """The backbone that `settings` names, or an error. None ever stands in for another."""
    module = import_module(f"{__package__}.{settings.family.modules[0]}")
    return module.load(settings, _ready(device, settings.precision), work_dir, compile)


def load_head(card: ModelCard, folder: Path | None, work_dir: Path, device: str = "auto") -> Head:
    """The model that `card` describes: as saved in `folder` and ready to predict, or else untrained."""
    if card.fingerprint and card.fingerprint not in fingerprints(card.backbone, work_dir):
        raise StudyError(
            f"{folder} was trained over other weights than those in {card.backbone.source}. "
            "Name the original ones with --checkpoint."
        )
    weights = read_weights(folder) if folder else None
    if card.automatic is None:
        return load_backbone(card.backbone, work_dir, device).head(card.prompt, card.phrase, weights)
    head = automatic_head(card, card.automatic, work_dir, device, pretrained=weights is None)
    if weights is not None:
        head.restore(weights)
        head.finish()
    return head


def automatic_head(
    card: ModelCard, recipe: Adaptation, work_dir: Path, device: str, pretrained: bool = True
) -> AutomaticHead:
    head: AutomaticHead
    if recipe.unet:
        head = UNet(recipe, _ready(device, card.backbone.precision), card.backbone.precision, pretrained)
    else:
        head = Adapted(load_backbone(card.backbone, work_dir, device), card.phrase, recipe)
    return head.to(head.device).eval()


def _ready(device: str, precision: str) -> torch.device:
    announce(*hardware(device, precision))
    chosen = choose_device(device)
    if chosen.type == "cpu":
        keep_freed_memory()
    return chosen
