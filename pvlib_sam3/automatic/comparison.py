"""Methods with and without ground-truth boxes, on the same tiles and on imagery with no labels."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
from scipy.stats import chi2

from pvlib_sam3.automatic.trained import (
    SEED,
    predictions,
    prompted_predictions,
    train_automatic,
    training_seconds,
    training_tiles,
)
from pvlib_sam3.data.locate import Scene
from pvlib_sam3.data.objects import match_masks, object_boxes
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import MAIN_SPLITS
from pvlib_sam3.errors import DataAbsent
from pvlib_sam3.experiment.grid import chosen_phrase, run_grid
from pvlib_sam3.experiment.plan import Run, largest_runs
from pvlib_sam3.experiment.runs import Job, read_predictions, score_rows
from pvlib_sam3.interface import load
from pvlib_sam3.method import Loss
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.recipes import Adaptation
from pvlib_sam3.study import Automatic, Study
from pvlib_sam3.tile import Tile

OBJECT_COUNTS = ["objects_tp", "objects_fp", "objects_fn"]


@dataclass(frozen=True)
class Validation:
    """The tiles that methods are chosen on: never the primary test tiles."""

    study: Study
    ground: dict[str, list[Tile]]

    def trial(self, recipe: Adaptation) -> dict[str, float | None]:
        folder = train_automatic(self.study, recipe)
        masks = {name: predictions(self.study, folder, tiles) for name, tiles in self.ground.items()}
        return {"steps": recipe.steps, "minutes": training_seconds(folder) / 60} | self._ious(masks)

    def refined(self, recipe: Adaptation, box_model: Job) -> dict[str, float | None]:
        """Boxes drawn around the automatic model's objects, and given to the box pipeline."""
        folder, masks = train_automatic(self.study, recipe), {}
        for name, tiles in self.ground.items():
            own = zip(tiles, predictions(self.study, folder, tiles), strict=True)
            masks[name] = prompted_predictions(
                box_model, tiles, {tile.name: object_boxes(mask) for tile, mask in own}
            )
        return self.trial(recipe) | self._ious(masks)

    def _ious(self, masks: Mapping[str, np.ndarray]) -> dict[str, float | None]:
        scores = {
            name: summarise(**count_pixels(zip(tiles, masks[name], strict=True)))
            for name, tiles in self.ground.items()
        }
        return {
            f"{kind}_{name}": own[kind] for kind in ("iou", "mean_tile_iou") for name, own in scores.items()
        }


def validation_ground(study: Study, automatic: Automatic) -> Validation:
    """The primary validation tiles, and all tiles of the `unseen` set if it is here."""
    ground = {"validation": training_tiles(study).read_split("validation")}
    if automatic.unseen:
        with suppress(DataAbsent):
            unseen = prepare(study, study.design(automatic.unseen))[0]
            ground["unseen"] = [tile for split in MAIN_SPLITS for tile in unseen.read_split(split)]
    return Validation(study, {name: tiles for name, tiles in ground.items() if tiles})


def paper_models(study: Study, loss: Loss | None = None) -> list[Job]:
    """Filled boxes, and each pipeline's largest models on the first acquisition."""
    return run_grid(study, largest_runs(study, chosen_phrase(study)), loss)


def compare(study: Study, jobs: Sequence[Job], models: Mapping[str, Path]) -> pd.DataFrame:
    """A row per test tile for each job and named model, with pixel counts and `OBJECT_COUNTS`."""
    tileset = training_tiles(study)
    tiles = tileset.read_split("test")
    methods: list[tuple[Run, str, Sequence[np.ndarray] | np.ndarray]] = [
        (job.run, job.key, list(read_predictions(job).values())) for job in jobs
    ]
    for name, folder in models.items():
        run = Run(study.data.name, tileset.acquisition, name, "", "independent", study.data.split.train, SEED)
        methods.append((run, folder.name, predictions(study, folder, tiles)))

    frames = []
    for run, key, masks in methods:
        pairs = list(zip(tiles, masks, strict=True))
        frame = score_rows(
            study, run, key, tileset, {"tile": [tile.name for tile in tiles]} | count_pixels(pairs)
        )
        frame[OBJECT_COUNTS] = [match_masks(*pair) for pair in pairs]
        frames.append(frame)
    return pd.concat(frames, ignore_index=True).assign(stage="automatic")


def map_imagery(study: Study, model: Path, scene: Scene) -> geopandas.GeoDataFrame:
    """What `pvlib-sam3 map` finds at its defaults. A scene is too small to repay starting workers."""
    loaded = load(model, checkpoint=study.backbone.checkpoint, work_dir=study.work_dir, device=study.device)
    return loaded.map(scene.path, gsd_m=scene.gsd_m)


def poisson_rate(count: int, area_km2: float) -> dict[str, float]:
    """Events per km², with Garwood's exact 95% interval."""
    low, high = chi2.ppf(0.025, 2 * count) / 2 if count else 0.0, chi2.ppf(0.975, 2 * count + 2) / 2
    return {"per_km2": count / area_km2, "ci_low": low / area_km2, "ci_high": high / area_km2}
