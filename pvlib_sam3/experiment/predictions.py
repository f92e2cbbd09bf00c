"""Looking into saved predictions: scores object by object, and example tiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from pvlib_sam3.analysis.gallery import example_tiles
from pvlib_sam3.data.objects import label_objects
from pvlib_sam3.experiment.jobs import Job
from pvlib_sam3.experiment.records import collect, read_predictions
from pvlib_sam3.metrics import sort_pixels


def object_scores(jobs: Sequence[Job]) -> pd.DataFrame:
    """Like `collect`'s scores, but a row per run and object, with `area_m2`. The jobs share a test set.

    A false-positive pixel counts against the nearest object of its tile. Tiles without PV have no rows.
    """
    predictions = {job.key: read_predictions(job) for job in jobs}
    tiles, rows = jobs[0].tiles, []
    for tile in map(tiles.read, jobs[0].test):
        labels, count = label_objects(tile.mask)
        if not count:
            continue
        nearest = labels[
            tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))
        ]
        for run, masks in predictions.items():
            kinds = sort_pixels(tile.mask, masks[tile.name] & tile.valid)
            counts = [np.bincount(nearest[pixels], minlength=count + 1)[1:] for pixels in kinds]
            rows += [(run, tile.name, *each) for each in zip(*counts, strict=True)]
    objects = pd.DataFrame(rows, columns=["run", "tile", "tp", "fp", "fn"])
    objects["area_m2"] = (objects.tp + objects.fn) * tiles.gsd_m**2
    return collect(jobs)[0].drop(columns=["tp", "fp", "fn"]).merge(objects, on=["run", "tile"])


def gallery_entries(jobs: Sequence[Job], scores: pd.DataFrame) -> list[dict[str, Any]]:
    """The best, median and worst test tiles with their pixels, for `save_gallery`."""
    by_key, entries = {job.key: job for job in jobs}, []
    for run, examples in example_tiles(scores).groupby("run", sort=False):
        masks = read_predictions(by_key[run])
        for example in examples.to_dict("records"):
            tile = by_key[run].tiles.read(example["tile"])
            entries.append(example | {"image": tile.image, "mask": tile.mask, "predicted": masks[tile.name]})
    return entries
