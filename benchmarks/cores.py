"""How well a CPU is used: over a grid, beside a busy process, and for a derived acquisition."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import Row, isolated, seconds
from pvlib_sam3.data.derived import derive
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tile_files import read_grid, write_tileset
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.experiment import cores
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.keys import footing
from pvlib_sam3.experiment.plan import grid_runs
from pvlib_sam3.files import write_json
from pvlib_sam3.recipes import SEED_PHRASE, Recipe
from pvlib_sam3.study import Derived, Study

SPLIT = {"train": 40, "validation": 0, "test": 8}
# About two objects a tile, as in the paper.
SCENES = {"sites": 64, "site_px": 224, "seed": 0, "flights": [{"name": "flight", "gsd_m": 0.13}]}
SPINNING = {"GOMP_SPINCOUNT": "300000"}  # as torch comes


def rows(scratch: Path) -> Iterator[Row]:
    study = _study(scratch)
    alone_s = isolated(_step_seconds, study)[0]  # also fills the feature cache, which all sides share
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside_s, peak_gb = isolated(_step_seconds, study)
        finally:
            busy.kill()
    yield Row("beside_busy", "cpu", beside_s, alone_s, peak_gb)

    (ours_s, stored_s), peak_gb = isolated(_derive_seconds, study)
    yield Row("derive", "cpu", ours_s, stored_s, peak_gb)

    ours_s, peak_gb = isolated(_grid_seconds, study, False)
    (study.work_dir / "runs").rename(scratch / "runs")
    with patch.dict("os.environ", SPINNING):
        yield Row("grid", "cpu", ours_s, isolated(_grid_seconds, study, True)[0], peak_gb)


def _study(scratch: Path) -> Study:
    write_json(scratch / "manifest.yaml", {"datasets": {"scenes": {"generate": SCENES}}})
    design = {"name": "scenes", "tile_px": 224, "split": SPLIT, "train_sizes": [SPLIT["train"]]}
    return Study.model_validate(
        {"name": "cores", "manifest": scratch / "manifest.yaml", "work_dir": scratch / "work"}
        | {"backbone": {"name": "sam2"}, "device": "cpu", "prompts": ["hybrid", "text"]}
        | {"data": design | {"seeds": [0, 1], "regimes": ["independent"]}}
    )


def _grid_seconds(study: Study, in_one_process: bool) -> float:
    """Four runs of 25 epochs, with the start of the processes and the loading of the model."""
    with patch.object(cores, "MIN_TILE_STEPS", 10**9 if in_one_process else cores.MIN_TILE_STEPS):
        return seconds(lambda: run_grid(study, grid_runs(study, study.data, SEED_PHRASE)))


def _step_seconds(study: Study) -> float:
    """An epoch of the hybrid pipeline from the cache, on all threads."""
    from pvlib_sam3.experiment.training import Trainer
    from pvlib_sam3.experiment.worker import feature_cache

    tiles = prepare(study, study.data)[0]
    train, features = tiles.read_split("train"), feature_cache(study, footing(study), [])
    features(train + tiles.read_split("test"))
    epochs = Trainer(features.backbone.head("hybrid", SEED_PHRASE), Recipe()).epochs(train, features, 0)
    next(epochs)
    return seconds(lambda: next(epochs), repeats=3)


def _derive_seconds(study: Study) -> tuple[float, float]:
    """Making a coarser and a hazy acquisition and reading each tile once; and the same, stored on the way."""
    source = prepare(study, study.data)[0]
    steps = [
        Derived(name="coarse", source="flight", gsd_m=0.195),
        Derived(name="hazy", source="flight", haze=0.3),
    ]

    def read(store: bool) -> None:
        for step in steps:
            tiles = derive(source, step, study.work_dir / step.name)
            if store:
                rows = tiles.table.itertuples()
                made = (
                    (tiles.read(row.tile), read_grid(source.folder / row.split, row.tile)) for row in rows
                )
                write_tileset(
                    TileSet(**{name: getattr(tiles, name) for name in TileSet.__annotations__}),
                    tiles.table,
                    made,
                )
                tiles = TileSet.open(tiles.folder)
            for name in tiles.table.tile:
                tiles.read(name)

    return seconds(lambda: read(False), repeats=5), seconds(lambda: read(True), repeats=5)
