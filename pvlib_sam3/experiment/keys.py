"""What decides a run's result, and so its key. Runs stored under keys of another form are found too."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pvlib_sam3 import method
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.plan import BOX_CONDITIONS, Run
from pvlib_sam3.files import key_of, remembered, write_json
from pvlib_sam3.models.checkpoints import fingerprints
from pvlib_sam3.recipes import FILLED_BOXES, marks_of
from pvlib_sam3.results import DETECTED
from pvlib_sam3.study import Study

Settings = dict[str, Any]
_PRECISIONS = {"torch.float32": "fp32", "torch.bfloat16": "bf16", "torch.float16": "fp16"}


@dataclass(frozen=True)
class Footing:
    """What a study's settings come to on this machine."""

    weights: str  # the checkpoint's fingerprint
    precision: str  # never auto
    stored_weights: str = ""  # the fingerprint as keys of the first form hold it


def footing(study: Study, download: bool = True) -> Footing:
    weights, stored_weights = fingerprints(study.backbone, study.work_dir, download)
    precision = study.backbone.precision
    return Footing(
        weights,
        study.hardware(study.backbone.precision)[1] if precision == "auto" else precision,
        stored_weights,
    )


def check_hardware(study: Study, trains: bool) -> None:
    """Say what computes, and refuse a CPU that nobody asked for where it would take months."""
    from pvlib_sam3.models.device import announce

    name, precision = study.hardware(study.backbone.precision)
    announce(name, precision)
    if trains and study.backbone.family.needs_gpu and name == "the CPU" and study.device != "cpu":
        raise StudyError(
            f"torch finds no GPU, and on a CPU {study.backbone.label} trains for months. If there is "
            "one, check its driver with nvidia-smi, and that torch is a CUDA build. "
            "To train on the CPU, set device=cpu."
        )


def backbone_identity(study: Study, weights: str, precision: str) -> Settings:
    """The backbone's settings with its weights named by content, so that moving them changes no key."""
    return asdict(study.backbone) | {"checkpoint": weights, "text_encoder": None, "precision": precision}


def code_of(study: Study, run: Run) -> tuple[str, ...]:
    """The parts of the method that the run goes through."""
    modelled = run.prompt != FILLED_BOXES
    return (
        *method.SCORING,
        *method.model_code(study.backbone) * modelled,
        *method.TRAINING * run.trains,
        *method.CONTROLS * bool(run.condition or not modelled),
        *method.DETECTOR * (run.condition == DETECTED),
        *method.CLICKS * (marks_of(run.prompt) == "points"),
    )


def bearing(settings: Settings) -> Settings:
    """A run's settings without those that cannot change its scores."""
    kept = {name: value for name, value in settings.items() if name != "keep_text_encoder"}
    if settings["training"]:
        kept["training"] = {
            name: value for name, value in settings["training"].items() if name != "validate_every"
        }
    used = (BOX_CONDITIONS | {DETECTED: "detector_epochs"}).get(settings["condition"], settings["condition"])
    kept["controls"] = {
        name: value for name, value in (settings["controls"] or {}).items() if name == used
    } or None
    if settings["prompt"] == FILLED_BOXES:
        kept["backbone"] = None
    return kept


def stored_runs(work_dir: Path) -> dict[str, str]:
    """The folders of runs whose keys have the first form, by the key of their `bearing` settings.

    That form held `precision: auto` and settings with no bearing. Each record is read for this only once.
    """
    runs, index = work_dir / "runs", work_dir / "run_keys.json"
    if not runs.is_dir():
        return {}
    known: dict[str, str | None] = remembered(index, dict)

    @cache
    def rekeyed(name: str) -> str | None:
        record = json.loads((runs / name / "record.json").read_bytes())
        if "keep_text_encoder" not in (settings := record["settings"]):
            return None
        settings["backbone"]["precision"] = _PRECISIONS.get(record["versions"].get("dtype"))
        return key_of(bearing(settings | {"source": settings["source"] and rekeyed(settings["source"])}))

    count = len(known)
    for folder in runs.iterdir():
        if folder.name not in known:
            with suppress(OSError, ValueError, KeyError):  # unfinished or damaged, so it will be run again
                known[folder.name] = rekeyed(folder.name)
    if len(known) > count:
        write_json(index, known)
    return {key: name for name, key in sorted(known.items()) if key}
