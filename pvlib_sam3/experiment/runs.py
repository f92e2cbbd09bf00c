"""A planned run bound to its tiles and weights: its key, and what it leaves in its folder."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open

from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.splits import check_no_leak
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.data.user_boxes import read_boxes
from pvlib_sam3.errors import StudyError, check_format
from pvlib_sam3.experiment.keys import Footing, backbone_identity, bearing, code_of, stored_runs
from pvlib_sam3.experiment.plan import UNRELATED_PHRASE, WITHOUT_BOXES, Run, keeping_text_encoder, recipe_of
from pvlib_sam3.files import atomic, key_of, write_json
from pvlib_sam3.method import Loss, method_of
from pvlib_sam3.models.card import MODEL_FILES
from pvlib_sam3.results import DETECTED
from pvlib_sam3.study import Split, Study

SCORING_COST = 1 / 3  # of a training step on the same tile

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Job:
    run: Run
    study: Study
    footing: Footing
    loss: Loss | None  # in place of the package's
    tiles: TileSet
    train: list[str]
    validation: list[str]
    test: list[str]
    source: "Job | None"
    keep_text_encoder: bool
    settings: dict[str, Any]
    key: str  # names its folder

    @property
    def folder(self) -> Path:
        return self.study.work_dir / "runs" / self.key

    @property
    def lineage(self) -> list["Job"]:
        return [*(self.source.lineage if self.source else ()), self]

    @property
    def stage(self) -> str:
        if self.run.region or self.run.condition:
            return "selection" if self.run.region else "controls"
        return "training" if self.run.dataset == self.study.data.name else "external"

    @property
    def phrase(self) -> str:
        """The phrase that the model is given."""
        if self.run.condition == UNRELATED_PHRASE and self.study.controls:
            return self.study.controls.unrelated_phrase
        return self.run.phrase


def bind(study: Study, runs: Sequence[Run], footing: Footing, loss: Loss | None = None) -> list[Job]:
    """One job a run, in order. Prepares the tiles if that is still to do."""

    @cache
    def tilesets(dataset: str) -> dict[str, TileSet]:
        return {tiles.acquisition: tiles for tiles in prepare(study, study.design(dataset))}

    @cache
    def digests(tiles: TileSet) -> dict[str, str]:
        return dict(zip(tiles.table.tile, tiles.table.digest, strict=True))

    keepers = keeping_text_encoder(study, [each for run in runs for each in run.lineage])
    names_in, no_leak, method_in = cache(TileSet.names), cache(check_no_leak), cache(method_of)
    boxes_key = cache(partial(_boxes_key, study))
    stored, stored_keys, keys = stored_runs(study.work_dir), dict[Run, str](), dict[Run, str]()
    shared = {
        "backbone": backbone_identity(study, footing.weights, footing.precision),
        "controls": study.controls and study.controls.model_dump(),
    }

    @cache
    def job(run: Run) -> Job:
        tiles = tilesets(run.dataset)[run.acquisition]
        source = job(run.source) if run.source else None
        if source and not run.condition:
            no_leak(source.tiles, tiles)
        train = tiles.subset(f"{run.region}train", run.n_train, run.seed) if run.trains else []
        validation = names_in(tiles, f"{run.region}validation") if run.trains else []
        test = names_in(tiles, f"{run.region}test")
        own_loss = loss if run.trains else None
        settings = bearing(
            vars(run)
            | shared
            | {
                "method": method_in(*code_of(study, run)),
                "training": asdict(recipe_of(study, run)) if run.trains else None,
                "source": run.source and keys[run.source],
                "tiles": key_of(
                    *([digests(tiles)[name] for name in names] for names in (train, validation, test))
                ),
            }
            | ({"loss": own_loss.key} if own_loss else {})
            | ({"boxes": boxes_key(tiles)} if run.condition == DETECTED else {})
        )
        key = keys[run] = key_of(settings)
        if stored:
            backbone = settings["backbone"] and settings["backbone"] | {"checkpoint": footing.stored_weights}
            stored_keys[run] = key_of(
                settings | {"backbone": backbone, "source": run.source and stored_keys[run.source]}
            )
            key = stored.get(stored_keys[run], key)
        return Job(
            run,
            study,
            footing,
            own_loss,
            tiles,
            train,
            validation,
            test,
            source,
            run in keepers,
            settings,
            key,
        )

    return [job(run) for run in runs]


def supplied_boxes(study: Study, tiles: TileSet) -> dict[str, np.ndarray] | None:
    """Each test tile's (N, 4) pixel boxes, if the study names a file for this acquisition."""
    if (
        not (study.controls and study.controls.boxes)
        or tiles.acquisition != acquisition_names(study, study.data)[0]
    ):
        return None
    return read_boxes(Path(study.controls.boxes), tiles, tiles.names("test"))


def _boxes_key(study: Study, tiles: TileSet) -> str:
    """Of the supplied boxes, or else of the tiles that the detector trains on."""
    if (supplied := supplied_boxes(study, tiles)) is not None:
        return key_of({name: boxes.tolist() for name, boxes in supplied.items()})
    return key_of(tiles.table.digest[tiles.table.split == "train"].tolist())


def with_sources(jobs: Sequence[Job]) -> list[Job]:
    """Each job once, after the one it starts from, and beside those that read the same features."""
    unique = {each.key: each for job in jobs for each in job.lineage}
    groups = list(dict.fromkeys(job.tiles for job in unique.values()))
    ordered = sorted(unique.values(), key=lambda job: groups.index(job.tiles))
    return list({each.key: each for job in ordered for each in job.lineage}.values())


def region_split(study: Study, run: Run) -> Split:
    return study.selection.split if run.region and study.selection else study.design(run.dataset).split


def validates(study: Study, run: Run) -> bool:
    """Validation decides nothing, so an acquisition with a reduced grid is spared encoding those tiles."""
    return run.trains and run.acquisition not in study.design(run.dataset).reduced


def tile_steps(study: Study, run: Run) -> int:
    passes = 2 if run.condition == WITHOUT_BOXES else 1
    return passes * run.n_train * recipe_of(study, run).epochs if run.trains else 0


def cost(study: Study, run: Run) -> int:
    """Training and scoring together, in tile-steps."""
    if run.regime == "no_model":
        return 0
    split = region_split(study, run)
    validations = len(recipe_of(study, run).validation_epochs) if validates(study, run) else 0
    return tile_steps(study, run) + round(SCORING_COST * (split.test + validations * split.validation))


def is_done(job: Job) -> bool:
    """The record is written last, so its presence means that the rest is whole."""
    needed = ["record.json", "predictions.npz", *["model/model.json"] * job.run.trains]
    if not all((job.folder / name).exists() for name in needed):
        return False
    if not job.keep_text_encoder:
        return True
    with (
        suppress(OSError, SafetensorError),
        safe_open(job.folder / "model" / MODEL_FILES[0], "np") as weights,
    ):
        return any(name.startswith("text_encoder.") for name in weights.keys())  # noqa: SIM118
    return False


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
    with atomic(path) as unfinished, unfinished.open("wb") as file:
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
