"""Example tiles: which ones to show, and their errors in colour."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pvlib_sam3.analysis.labels import prompt_label
from pvlib_sam3.analysis.style import PAGE_WIDTH_IN
from pvlib_sam3.metrics import metrics, sort_pixels

ERROR_COLOURS = {"found": "#FFFFFF", "false alarm": "#F0E442", "missed": "#CC79A7"}


def example_tiles(training: pd.DataFrame) -> pd.DataFrame:
    """The best, median and worst tile with PV, for each prompt's largest model on the first acquisition.

    Takes the training stage's scores and gives `run, prompt, rank, tile, iou, tp, fp, fn`.
    """
    rows = training[(training.regime == "independent") & (training.tp + training.fn > 0)]
    rows = rows[rows.acquisition.isin(rows.acquisition.head(1))]
    rows = rows[(rows.n_train == rows.n_train.max()) & (rows.seed == rows.seed.min())]
    rows = rows.assign(iou=metrics(rows.tp, rows.fp, rows.fn)["iou"])
    chosen = [
        tiles.sort_values(["iou", "tile"])
        .iloc[[-1, len(tiles) // 2, 0]]
        .assign(rank=["best", "median", "worst"])
        for _, tiles in rows.groupby("prompt", sort=False)
    ]
    columns = ["run", "prompt", "rank", "tile", "iou", "tp", "fp", "fn"]
    return pd.concat(chosen, ignore_index=True)[columns] if chosen else pd.DataFrame(columns=columns)


def paint_errors(image: np.ndarray, mask: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A darkened (H, W, 3) uint8 image as floats in 0..1, with `ERROR_COLOURS` laid over it."""
    painted = np.repeat(image.mean(axis=2, keepdims=True), 3, axis=2) / 255 * 0.45
    regions = sort_pixels(mask.astype(bool), predicted.astype(bool))
    for region, colour in zip(regions, ERROR_COLOURS.values(), strict=True):
        painted[region] = to_rgb(colour)
    return painted


def gallery_figure(entries: list[dict[str, Any]], backbone: str) -> Figure:
    """A row a prompt; for each rank, the tile and its errors side by side."""
    prompts, ranks = (list(dict.fromkeys(entry[key] for entry in entries)) for key in ("prompt", "rank"))
    size = (PAGE_WIDTH_IN, 1.4 * len(prompts) + 0.35)
    fig, grid = plt.subplots(len(prompts), 2 * len(ranks), figsize=size, squeeze=False, layout="constrained")
    for ax in grid.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
    for entry in entries:
        row, column = grid[prompts.index(entry["prompt"])], 2 * ranks.index(entry["rank"])
        row[0].set_ylabel(prompt_label(entry["prompt"], backbone))
        row[column].imshow(entry["image"])
        row[column].set_title(entry["rank"])
        row[column + 1].imshow(paint_errors(entry["image"], entry["mask"], entry["predicted"]))
        row[column + 1].set_title(f"IoU {entry['iou']:.2f}")
    keys = [Patch(facecolor=colour, edgecolor="0.3", label=name) for name, colour in ERROR_COLOURS.items()]
    fig.legend(handles=keys, loc="outside upper center", ncols=3)
    return fig
