"""What a finished run leaves in its folder: record.json, predictions.npz and, if it trained, model/."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.jobs import Job
from pvlib_sam3.files import atomic, write_json

FORMAT = 1


def is_done(job: Job) -> bool:
    """The record is written last, so its presence means that the rest is whole."""
    needed = ["record.json", "predictions.npz", *["model/model.json"] * job.run.trains]
    return all((job.folder / name).exists() for name in needed)


def write_record(job: Job, record: dict[str, Any], predictions: Mapping[str, np.ndarray]) -> None:
    masks = np.stack([np.packbits(predictions[name], axis=-1) for name in job.test])
    with atomic(job.folder / "predictions.npz") as partial, partial.open("wb") as file:
        np.savez_compressed(file, masks=masks)
    write_json(
        job.folder / "record.json", {"format": FORMAT, "run": job.key, "settings": job.settings} | record
    )


def read_record(job: Job) -> dict[str, Any]:
    path = job.folder / "record.json"
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise StudyError(f"{path} is damaged. Delete it, and the run is done again.") from error
    if record["format"] != FORMAT:
        raise StudyError(
            f"{path} has format {record['format']}, and this version reads {FORMAT}. Upgrade pvlib-sam3."
        )
    return record


def read_predictions(job: Job) -> dict[str, np.ndarray]:
    """Each test tile's (H, W) bool predicted mask."""
    with np.load(job.folder / "predictions.npz") as saved:
        masks = np.unpackbits(saved["masks"], axis=-1, count=job.tiles.tile_px).view(bool)
    return dict(zip(job.test, masks, strict=True))


def collect(jobs: Sequence[Job]) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """A row per run and test tile, and the rest of each record."""
    records = [read_record(job) for job in jobs]
    scores = [_scores(job, record.pop("test")) for job, record in zip(jobs, records, strict=True)]
    return (pd.concat(scores, ignore_index=True) if jobs else pd.DataFrame()), records


def _scores(job: Job, counts: dict[str, list]) -> pd.DataFrame:
    run = job.run
    columns = {
        "run": job.key,
        "backbone": job.study.backbone.name,
        "gsd_m": job.tiles.gsd_m,
        **{
            name: getattr(run, name)
            for name in ("dataset", "acquisition", "prompt", "regime", "n_train", "seed", "condition")
        },
        "phrase": job.phrase,
        "source": f"{run.source.dataset}/{run.source.acquisition}"
        if run.source and not run.condition
        else "",
        "block": job.tiles.table.set_index("tile").block[counts["tile"]].to_numpy(),
    }
    return pd.DataFrame(columns | counts)
