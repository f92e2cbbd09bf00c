"""From settings to a ready backbone."""

from pathlib import Path

from pvlib_sam3.models.backbone import Backbone
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.models.cpu import keep_freed_memory
from pvlib_sam3.models.device import choose_device
from pvlib_sam3.settings import BackboneSettings


def load_backbone(
    settings: BackboneSettings, work_dir: Path, device: str = "auto", compile: bool = False
) -> Backbone:
    """The backbone that `settings` names, or an error. Neither ever stands in for the other."""
    chosen = choose_device(device)
    if chosen.type == "cpu":
        keep_freed_memory()
    if settings.name == "sam2":
        from pvlib_sam3.models.sam2 import Sam2

        return Sam2(settings, chosen)
    from pvlib_sam3.models.sam3 import Sam3
    from pvlib_sam3.models.verify import verify_once

    backbone = Sam3(settings, chosen, compile)
    verify_once(backbone, fingerprint(settings, work_dir), work_dir)
    return backbone
