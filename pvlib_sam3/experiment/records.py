"""What a finished run leaves in its folder: record.json, predictions.npz and, if it trained, model/."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError, check_format
from pvlib_sam3.experiment.jobs import Job
from pvlib_sam3.experiment.plan import Run
from pvlib_sam3.files import atomic, key_of, write_json
from pvlib_sam3.study import Study

FORMAT = 1


def is_done(job: Job) -> bool:
    """The record is written last, so its presence means that the rest is whole."""
    needed = ["record.json", "predictions.npz", *["model/model.json"] * job.run.trains]
    return all((job.folder / name).exists() for name in needed)


def write_record(job: Job, record: dict[str, Any], predictions: Mapping[str, np.ndarray]) -> None:
    _write_masks(job.folder / "predictions.npz", [predictions[name] for name in job.test])
    write_json(
        job.folder / "record.json", {"format": FORMAT, "run": job.key, "settings": job.settings} | record
    )


def read_record(job: Job) -> dict[str, Any]:
    path = job.folder / "record.json"
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise _damaged(path) from error
    check_format(path, record["format"], FORMAT)
    return record


def read_predictions(job: Job) -> dict[str, np.ndarray]:
    """Each test tile's (H, W) bool predicted mask."""
    return dict(zip(job.test, _read_masks(job.folder / "predictions.npz"), strict=True))


def remembered_masks(folder: Path, inputs: Any, compute: Callable[[], Sequence[np.ndarray]]) -> np.ndarray:
    """The masks that the model in `folder` gives for `inputs`, computed once."""
    path = folder / f"masks-{key_of(inputs)}.npz"
    if not path.exists():
        _write_masks(path, compute())
    return _read_masks(path)


def _write_masks(path: Path, masks: Sequence[np.ndarray]) -> None:
    """Square bool masks of one size, a bit a pixel."""
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, masks=np.packbits(masks, axis=-1))


def _read_masks(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file, np.load(file) as saved:
            packed = saved["masks"]
    except (BadZipFile, EOFError, ValueError) as error:
        raise _damaged(path) from error
    return np.unpackbits(packed, axis=-1, count=packed.shape[1]).view(bool)


def _damaged(path: Path) -> StudyError:
    return StudyError(f"{path} is damaged. Delete it, and it is computed again.")


def collect(jobs: Sequence[Job]) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """A row per run and test tile, and the rest of each record."""
    records = [read_record(job) for job in jobs]
    scores = [
        score_rows(job.study, job.run, job.key, job.tiles, record.pop("test")).assign(
            stage=job.stage, phrase=job.phrase
        )
        for job, record in zip(jobs, records, strict=True)
    ]
    return (pd.concat(scores, ignore_index=True) if jobs else pd.DataFrame()), records


def score_rows(study: Study, run: Run, key: str, tiles: TileSet, counts: Mapping[str, list]) -> pd.DataFrame:
    """`counts` holds the lists `tile`, `tp`, `fp` and `fn`."""
    named = ("dataset", "acquisition", "prompt", "phrase", "regime", "n_train", "seed", "condition")
    columns = {name: getattr(run, name) for name in named} | {
        "run": key,
        "backbone": study.backbone.name,
        "gsd_m": tiles.gsd_m,
        "source": f"{run.source.dataset}/{run.source.acquisition}"
        if run.source and not run.condition
        else "",
        "block": tiles.table.set_index("tile").block[counts["tile"]].to_numpy(),
    }
    return pd.DataFrame(columns | dict(counts))
