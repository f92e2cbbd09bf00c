"""Methods with and without ground-truth boxes, on the same tiles and on imagery with no labels."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
from scipy.stats import chi2
from tqdm import tqdm

from pvlib_sam3.automatic.lessons import Lessons, study_lessons
from pvlib_sam3.automatic.trained import (
    predictions,
    train_automatic,
    training_seconds,
    training_tiles,
)
from pvlib_sam3.data.locate import Scene
from pvlib_sam3.data.mosaic import open_sources
from pvlib_sam3.data.objects import match_masks, object_boxes
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import MAIN_SPLITS
from pvlib_sam3.errors import DataAbsent
from pvlib_sam3.experiment.grid import chosen_phrase, run_grid
from pvlib_sam3.experiment.plan import Run, largest_runs
from pvlib_sam3.experiment.runs import Job, read_predictions, remembered_masks, score_rows
from pvlib_sam3.files import key_of
from pvlib_sam3.interface import load
from pvlib_sam3.labelling.run import label_tile
from pvlib_sam3.method import LABELLING, Loss, method_of, model_code
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.models.card import read_card
from pvlib_sam3.recipes import Adaptation
from pvlib_sam3.study import Automatic, Study
from pvlib_sam3.tile import Tile

OBJECT_COUNTS = ["objects_tp", "objects_fp", "objects_fn"]


@dataclass(frozen=True)
class Validation:
    """The ground that methods are chosen on: never the test tiles, nor the second half of `no_pv`."""

    study: Study
    ground: dict[str, list[Tile]]
    no_pv: Scene | None = None
    _lessons: dict[bool, Lessons] = field(default_factory=dict)

    def trial(self, recipe: Adaptation, scout: bool = True) -> dict[str, float | None]:
        folder = self.trained(recipe)
        masks = {name: predictions(self.study, folder, tiles, scout) for name, tiles in self.ground.items()}
        row = {"steps": recipe.steps, "minutes": training_seconds(folder) / 60} | self._ious(masks)
        if self.no_pv and len(own := false_alarms(self.study, folder, self.no_pv, scout).query("choosing")):
            row["false_m2"] = own.area_m2.sum()
        return row

    def trained(self, recipe: Adaptation) -> Path:
        return train_automatic(self.study, recipe, self.lessons(recipe))

    def lessons(self, recipe: Adaptation) -> Lessons:
        if recipe.spare_ground not in self._lessons:
            self._lessons[recipe.spare_ground] = study_lessons(self.study, recipe.spare_ground)
        return self._lessons[recipe.spare_ground]

    def _ious(self, masks: Mapping[str, np.ndarray]) -> dict[str, float | None]:
        scores = {
            name: summarise(**count_pixels(zip(tiles, masks[name], strict=True)))
            for name, tiles in self.ground.items()
        }
        return {
            f"{kind}_{name}": own[kind] for kind in ("iou", "mean_tile_iou") for name, own in scores.items()
        }


def validation_ground(study: Study, automatic: Automatic, no_pv: Scene | None = None) -> Validation:
    """The primary validation tiles, and all tiles of the `unseen` set if it is here."""
    ground = {"validation": training_tiles(study).read_split("validation")}
    if automatic.unseen:
        with suppress(DataAbsent):
            unseen = prepare(study, study.design(automatic.unseen))[0]
            ground["unseen"] = [tile for split in MAIN_SPLITS for tile in unseen.read_split(split)]
    return Validation(study, {name: tiles for name, tiles in ground.items() if tiles}, no_pv)


def paper_models(study: Study, loss: Loss | None = None) -> list[Job]:
    """Filled boxes, and each pipeline's largest models on the first acquisition."""
    return run_grid(study, largest_runs(study, chosen_phrase(study)), loss)


def compare(study: Study, jobs: Sequence[Job], models: Mapping[str, Path]) -> pd.DataFrame:
    """A row per test tile for each job and named model, with pixel counts and `OBJECT_COUNTS`."""
    tileset = training_tiles(study)
    tiles = tileset.read_split("test")

    def scored(run: Run, key: str, masks: Iterable[np.ndarray]) -> pd.DataFrame:
        pairs = list(zip(tiles, masks, strict=True))
        frame = score_rows(
            study, run, key, tileset, {"tile": [tile.name for tile in tiles]} | count_pixels(pairs)
        )
        frame[OBJECT_COUNTS] = [match_masks(*pair) for pair in pairs]
        return frame

    frames = [scored(job.run, job.key, read_predictions(job).values()) for job in jobs]
    for name, folder in models.items():
        card, scout = read_card(folder), name != "unscouted"
        run = Run(study.data.name, tileset.acquisition, name, "", "independent", len(card.seen_pixels), 0)
        frame = scored(
            run, folder.name + "-unscouted" * (not scout), predictions(study, folder, tiles, scout)
        )
        frames.append(
            frame.assign(backbone="unet" if card.automatic and card.automatic.unet else card.backbone.name)
        )
    return pd.concat(frames, ignore_index=True).assign(stage="automatic")


def map_imagery(study: Study, model: Path, scene: Scene, scout: bool = True) -> geopandas.GeoDataFrame:
    """What `pvlib-sam3 map` finds at its defaults. A scene is too small to repay starting workers."""
    loaded = load(
        model, checkpoint=study.backbone.checkpoint, scout=scout, work_dir=study.work_dir, device=study.device
    )
    return loaded.map(scene.path, gsd_m=scene.gsd_m)


def false_alarms(study: Study, model: Path, no_pv: Scene, scout: bool = True) -> pd.DataFrame:
    """A row for each file of imagery without PV: `polygons`, `area_m2` and `mapped_km2`.

    `choosing` marks the first half by name, which keeps most neighbours together.
    """
    found = map_imagery(study, model, no_pv, scout)
    pixels = pd.Series(
        {each.grid.path.name: each.grid.width * each.grid.height for each in open_sources(no_pv.path)}
    )
    files = (
        found.groupby("file").area_m2.agg(polygons="size", area_m2="sum").reindex(pixels.index, fill_value=0)
    )
    return files.assign(
        mapped_km2=pixels / pixels.sum() * found.attrs["mapped_km2"],
        choosing=np.arange(len(files)) < len(files) // 2,
    )


def relabelled(study: Study, lessons: Lessons, marks: str) -> Lessons:
    """The same tiles, with the labels that `label` makes of their objects' `boxes` or `points`."""
    model = load(study.model_copy(update={"backbone": study.backbone.without_language}))
    outliner = model.outliner({4 if marks == "boxes" else 2})
    basis = (
        method_of(*LABELLING, *model_code(model.card.backbone)),
        model.name,
        model.machine.hardware(study.backbone.precision)[1],
    )

    def compute() -> list[np.ndarray]:
        tiles = tqdm(lessons.tiles, f"labelling from {marks}", mininterval=2)
        return [label_tile(tile, getattr(tile, marks), outliner, lessons.gsd_m).mask for tile in tiles]

    masks = remembered_masks(
        study.work_dir / "automatic" / key_of(basis, marks), [tile.digest for tile in lessons.tiles], compute
    )
    return replace(
        lessons,
        tiles=[
            replace(tile, mask=mask, boxes=object_boxes(mask))
            for tile, mask in zip(lessons.tiles, masks, strict=True)
        ],
    )


def poisson_rate(count: int, area_km2: float) -> dict[str, float]:
    """Events per km², with Garwood's exact 95% interval."""
    low, high = chi2.ppf(0.025, 2 * count) / 2 if count else 0.0, chi2.ppf(0.975, 2 * count + 2) / 2
    return {"per_km2": count / area_km2, "ci_low": low / area_km2, "ci_high": high / area_km2}
