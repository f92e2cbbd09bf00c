"""The records of a report folder: what the experiments write and the analyses read."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pvlib_sam3.errors import StudyError, check_format
from pvlib_sam3.files import atomic, write_json
from pvlib_sam3.metrics import METRICS, metrics, summarise
from pvlib_sam3.recipes import FILLED_BOXES
from pvlib_sam3.study import Study, load_study

FORMAT = 1

Stage = Literal["selection", "training", "external", "controls", "automatic"]
Role = Literal["primary", "external"]
STAGE_NOTEBOOKS = {
    "selection": "02_prompt_selection",
    "training": "03_training",
    "external": "04_external_benchmarks",
    "controls": "07_controls",
    "automatic": "08_automatic_mapping",
}
DETECTED = "detected"  # the condition of runs whose boxes are not the ground truth's
TRAINED = ("independent", "transfer")

# Runs of one setting differ only in their seed.
SETTING_COLUMNS = [
    *("stage", "backbone", "dataset", "acquisition", "gsd_m", "prompt", "phrase"),
    *("regime", "n_train", "source", "condition"),
]
RUN_COLUMNS = ["run", *SETTING_COLUMNS, "seed"]
COUNTS = ["tp", "fp", "fn"]
SCORE_COLUMNS = [*RUN_COLUMNS, "tile", "block", *COUNTS]
_SCORE_TYPES: dict[str, Any] = (
    dict.fromkeys(SCORE_COLUMNS, str)
    | dict.fromkeys(["n_train", "seed", *COUNTS], "int64")
    | {"gsd_m": float}
)
_GALLERY_ARRAYS = ("image", "mask", "predicted")


def save_stage(out: str | Path, stage: Stage, scores: pd.DataFrame, records: list[dict[str, Any]]) -> None:
    """Replace a stage's per-tile scores and run records. With no scores, remove them."""
    table, log = _path(out, f"{stage}.parquet"), _path(out, f"{stage}.json")
    if scores.empty:
        table.unlink(missing_ok=True)
        log.unlink(missing_ok=True)
        return
    _write_json(log, records)
    _write_table(table, scores.assign(stage=stage)[SCORE_COLUMNS].astype(_SCORE_TYPES))


def save_acquisitions(out: str | Path, role: Role, table: pd.DataFrame) -> None:
    """Replace the description of the primary or the external acquisitions, a row each."""
    path = _path(out, f"acquisitions_{role}.parquet")
    if table.empty:
        path.unlink(missing_ok=True)
    else:
        _write_table(path, table.assign(role=role))


def save_absent(out: str | Path, absent: Mapping[str, str]) -> None:
    """Record the data sets that were not run, each with how to get it."""
    _write_json(_path(out, "absent.json"), dict(absent))


def save_credits(out: str | Path, credits: Mapping[str, Mapping[str, str]]) -> None:
    """Record the `label` and `credit` of each data set and checkpoint that the study names."""
    _write_json(_path(out, "credits.json"), credits)


def save_explorer(out: str | Path, views: Mapping[str, Any] | None) -> None:
    if views:
        _write_json(_path(out, "explorer.json"), views)
    else:
        _path(out, "explorer.json").unlink(missing_ok=True)


def save_loss(out: str | Path, source: str) -> None:
    """Record the source of a notebook's own loss. With none, the package's was used."""
    if source:
        _write_json(_path(out, "loss.json"), source)
    else:
        _path(out, "loss.json").unlink(missing_ok=True)


def save_gallery(out: str | Path, entries: Sequence[Mapping[str, Any]] | None) -> None:
    """Keep example tiles: `prompt`, `rank`, `tile`, `iou` and the arrays `image`, `mask`, `predicted`."""
    path = _path(out, "gallery.npz")
    if not entries:
        path.unlink(missing_ok=True)
        return
    arrays: dict[str, Any] = {"format": FORMAT}
    for key, kind in (("prompt", str), ("rank", str), ("tile", str), ("iou", float)):
        arrays[key] = np.array([entry[key] for entry in entries], dtype=kind)
    for index, entry in enumerate(entries):
        arrays |= {f"{key}_{index}": entry[key] for key in _GALLERY_ARRAYS}
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def read_acquisitions(folder: str | Path) -> pd.DataFrame:
    """Primary, then external acquisitions, told apart by `role`. Empty before notebook 01 has run."""
    paths = [_path(folder, f"acquisitions_{role}.parquet") for role in get_args(Role)]
    tables = [_read_table(path) for path in paths if path.exists()]
    if not tables:
        return pd.DataFrame(columns=["role", "dataset", "label", "acquisition", "origin", "generated"])
    return pd.concat(tables, ignore_index=True)


def pool(scores: pd.DataFrame) -> pd.DataFrame:
    """Per-tile scores as a row a run, with the pooled metrics and `mean_tile_iou`."""
    rows = [
        (*run, *summarise(*counts.to_numpy().T).values())
        for run, counts in scores.groupby(RUN_COLUMNS, sort=False, dropna=False)[COUNTS]
    ]
    columns = [*METRICS, "mean_tile_iou"]
    return pd.DataFrame(rows, columns=[*RUN_COLUMNS, *columns]).astype(dict.fromkeys(columns, float))


class Results:
    """A report folder's records, each read on first use."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / "study.yaml").is_file():
            raise StudyError(f"{folder} holds no report. Name one that `pvlib-sam3 run` has written.")

    @cached_property
    def study(self) -> Study:
        return load_study(self.folder / "study.yaml")

    @property
    def stages(self) -> list[str]:
        """The stages that have run."""
        return [stage for stage in STAGE_NOTEBOOKS if _path(self.folder, f"{stage}.parquet").exists()]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row per run and test tile, of every stage that has run."""
        if not self.stages:
            raise self._not_run("scores", STAGE_NOTEBOOKS["training"])
        tables = [_read_table(_path(self.folder, f"{stage}.parquet")) for stage in self.stages]
        return pd.concat(tables, ignore_index=True)

    def stage(self, stage: Stage) -> pd.DataFrame:
        """The scores of a stage that the caller cannot do without."""
        if stage not in self.stages:
            raise self._not_run(f"{stage} scores", STAGE_NOTEBOOKS[stage])
        return self.scores[self.scores.stage == stage]

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """Each run's settings, versions, loss curve and time."""
        return [record for stage in self.stages for record in _read_json(_path(self.folder, f"{stage}.json"))]

    @cached_property
    def acquisitions(self) -> pd.DataFrame:
        table = read_acquisitions(self.folder)
        if "primary" not in set(table.role):
            raise self._not_run("description of the primary data", "01_data_preparation")
        return table

    @cached_property
    def absent(self) -> dict[str, str]:
        return self._optional("absent.json", {})

    @cached_property
    def credits(self) -> dict[str, dict[str, str]]:
        """`label` and `credit`, by the name of a data set or checkpoint."""
        described = read_acquisitions(self.folder).reindex(columns=["dataset", "label", "credit"]).fillna("")
        rows = described.drop_duplicates("dataset").set_index("dataset").to_dict("index")
        return rows | self._optional("credits.json", {})

    @property
    def explorer(self) -> dict[str, Any] | None:
        """The test tiles as `examples.tile_views` gives them, unless the study hides them."""
        return self._optional("explorer.json", None) if self.study.shows_predictions else None

    @property
    def loss_source(self) -> str:
        """The code of the loss that notebook 03 put in place of the package's, or nothing."""
        return self._optional("loss.json", "")

    @cached_property
    def gallery(self) -> list[dict[str, Any]] | None:
        path = _path(self.folder, "gallery.npz")
        if not (self.study.show_imagery and path.exists()):
            return None
        with np.load(path, allow_pickle=False) as saved:
            check_format(path, saved.get("format"), FORMAT)
            return [
                {key: saved[key][index].item() for key in ("prompt", "rank", "tile", "iou")}
                | {key: saved[f"{key}_{index}"] for key in _GALLERY_ARRAYS}
                for index in range(len(saved["tile"]))
            ]

    def name_of(self, dataset: str) -> str:
        return self.credits.get(dataset, {}).get("label") or dataset

    def runs(self) -> pd.DataFrame:
        """A row a run, with the pooled metrics and `mean_tile_iou`."""
        return pool(self.scores)

    def _optional(self, name: str, default: Any) -> Any:
        path = _path(self.folder, name)
        return _read_json(path) if path.exists() else default

    def _not_run(self, what: str, notebook: str) -> StudyError:
        return StudyError(f"{self.folder} holds no {what}. Run notebook {notebook} first.")


def runs_table(results: Results) -> pd.DataFrame:
    """The model runs on the primary and external data, as tables/runs.csv lists them."""
    runs = results.runs()
    runs = runs[runs.stage.isin(["training", "external"]) & (runs.prompt != FILLED_BOXES)]
    columns = ["backbone", "dataset", "acquisition", "gsd_m", "prompt", "regime", "n_train", "seed", *METRICS]
    return runs[[*columns, "mean_tile_iou"]].reset_index(drop=True)


def _path(folder: str | Path, name: str) -> Path:
    return Path(folder) / "records" / name


def _damaged(path: Path) -> StudyError:
    return StudyError(f"{path} is missing or damaged. Rerun the study to write it again.")


def _write_table(path: Path, frame: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata({"format": str(FORMAT)})
    with atomic(path) as partial:
        pq.write_table(table, partial, compression="zstd")


def _read_table(path: Path) -> pd.DataFrame:
    try:
        table = pq.ParquetFile(path).read()
    except (OSError, pa.ArrowException) as error:
        raise _damaged(path) from error
    check_format(path, (table.schema.metadata or {}).get(b"format", b"none").decode(), FORMAT)
    return table.to_pandas()


def _write_json(path: Path, content: Any) -> None:
    write_json(path, {"format": FORMAT, "content": content})


def _read_json(path: Path) -> Any:
    try:
        saved = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(path) from error
    check_format(path, saved.get("format") if isinstance(saved, dict) else None, FORMAT)
    return saved["content"]


def dataset_names(acquisitions: pd.DataFrame) -> dict[str, str]:
    return dict(zip(acquisitions.dataset, acquisitions.label, strict=True))


def data_label(study: Study, acquisitions: pd.DataFrame, datasets: Sequence[str] | None = None) -> str:
    """Name `datasets` (by default the primary one), and say which are generated or derived."""
    derived = {design.name for design in study.designs if design.derived}
    labels = []
    for name in datasets if datasets is not None else [study.data.name]:
        rows = acquisitions[acquisitions.dataset == name]
        label = str(rows.label.iloc[0]) if len(rows) else name
        if rows.generated.any() and "generated" not in label.lower():
            label += " (generated)"
        labels.append(label + (", with derived acquisitions" if name in derived else ""))
    return "; ".join(labels)


def backbone_caveat(study: Study) -> str:
    """What a reader must know about the model before reading a number. Empty for the paper's own."""
    label, family = study.backbone.label, study.backbone.family
    if family.caveat or label == family.label:
        return family.caveat.format(label=label)
    return (
        f"This is a custom checkpoint. It speaks for {family.label} only if it holds the published weights."
    )


def headline_runs(training: pd.DataFrame) -> pd.DataFrame:
    """The training stage's scores of each prompt's largest model on the first acquisition, with one seed."""
    rows = training[training.regime == "independent"]
    rows = rows[rows.acquisition.isin(rows.acquisition.head(1))]
    return rows[(rows.n_train == rows.n_train.max()) & (rows.seed == rows.seed.min())]


def example_tiles(training: pd.DataFrame) -> pd.DataFrame:
    """The best, median and worst tile with PV, by the mean IoU of the `headline_runs`.

    Gives `run, prompt, rank, tile, iou, tp, fp, fn`.
    """
    rows = headline_runs(training[training.tp + training.fn > 0])
    rows = rows.assign(iou=metrics(rows.tp, rows.fp, rows.fn)["iou"])
    order = rows.groupby("tile").iou.mean().sort_values(kind="stable").index
    ranks = {"best": -1, "median": len(order) // 2, "worst": 0} if len(order) else {}
    chosen = pd.DataFrame({"rank": list(ranks), "tile": order[list(ranks.values())]})
    return chosen.merge(rows)[["run", "prompt", "rank", "tile", "iou", "tp", "fp", "fn"]]
