"""Test tiles with each prompt's mask, for the report's gallery and its tile explorer."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from rasterio.features import shapes

from pvlib_sam3.data.objects import object_sizes_px
from pvlib_sam3.data.tileset import shuffled
from pvlib_sam3.experiment.runs import Job, read_predictions
from pvlib_sam3.recipes import marks_of, prompt_label
from pvlib_sam3.results import example_tiles, headline_runs

MAX_TILES = 1000  # in the explorer; of more, a seeded draw


def gallery(jobs: Sequence[Job], scores: pd.DataFrame) -> list[dict[str, Any]]:
    """The best, median and worst test tiles with their pixels."""
    by_key, entries = {job.key: job for job in jobs}, []
    for run, examples in example_tiles(scores).groupby("run", sort=False):
        masks = read_predictions(by_key[run])
        for example in examples.to_dict("records"):
            tile = by_key[run].tiles.read(example["tile"])
            entries.append(example | {"image": tile.image, "mask": tile.mask, "predicted": masks[tile.name]})
    return entries


def tile_views(jobs: Sequence[Job], scores: pd.DataFrame, names: Mapping[str, str]) -> dict[str, Any] | None:
    """What the explorer shows of the `headline_runs`, with tiles under these `names`.

    Where the study hides its imagery, only the predictions and counts are in it.
    """
    rows = headline_runs(scores).set_index(["run", "tile"])
    if not (jobs := [job for job in jobs if job.key in rows.index]):
        return None
    study, tiles, views = jobs[0].study, jobs[0].tiles, []
    predictions = {job.key: read_predictions(job) for job in jobs}
    counts = dict(zip(rows.index, rows[["tp", "fp", "fn"]].to_numpy().tolist(), strict=True))
    for tile in map(tiles.read, sorted(shuffled(jobs[0].test, "explorer")[:MAX_TILES])):
        sizes_m2 = object_sizes_px(tile.mask) * tiles.gsd_m**2
        view = {
            "name": names[tile.name],
            "objects": len(sizes_m2),
            "object_m2": round(float(np.median(sizes_m2)), 1) if len(sizes_m2) else 0,
            "outlines": [outline(masks[tile.name]) for masks in predictions.values()],
            "counts": [counts[run, tile.name] for run in predictions],
        }
        if study.show_imagery:
            marks = {"boxes": tile.boxes.tolist(), "points": tile.points.tolist()}
            view |= {"image": _jpeg(tile.image), "label": outline(tile.mask), **marks}
        views.append(view)
    return {
        "tile_px": tiles.tile_px,
        "gsd_m": tiles.gsd_m,
        "n_train": jobs[0].run.n_train,
        "prompts": [prompt_label(job.run.prompt, study.backbone.name) for job in jobs],
        "marks": [marks_of(job.run.prompt) for job in jobs],
        "tiles": views,
    }


def outline(mask: np.ndarray) -> str:
    """An SVG path along the pixel edges of an (H, W) bool mask, to be filled by the even-odd rule."""
    path = []
    for polygon, _ in shapes(mask.astype(np.uint8), mask):
        for ring in polygon["coordinates"]:
            steps = (
                f"h{x1 - x0:g}" if y0 == y1 else f"v{y1 - y0:g}" for (x0, y0), (x1, y1) in pairwise(ring[:-1])
            )
            path.append(f"M{ring[0][0]:g} {ring[0][1]:g}{''.join(steps)}z")
    return "".join(path)


def _jpeg(image: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "jpeg", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
