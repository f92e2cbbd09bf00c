"""One look for every figure, and the plots that several notebooks draw."""

from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pvlib_sam3.analysis.bootstrap import Bootstrap
from pvlib_sam3.metrics import sort_pixels
from pvlib_sam3.recipes import METRIC_LABELS, PROMPTS, prompt_label
from pvlib_sam3.results import FILLED_BOXES

COLOURS = {name: kind.colour for name, kind in PROMPTS.items()} | {FILLED_BOXES: "#555555"}
MARKERS = {name: kind.marker for name, kind in PROMPTS.items()} | {FILLED_BOXES: "x"}
OTHER_COLOURS = ["#555555", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # for what is not a prompt
PAGE_WIDTH_IN = 7.2

_REGIME_LOOKS = {  # the line, and a suffix for the legend
    "independent": ("-", ""),
    "transfer": (":", ", transfer"),
}

ERROR_COLOURS = {"found": "#FFFFFF", "false alarm": "#F0E442", "missed": "#CC79A7"}


def use_theme() -> None:
    mpl.rcParams.update(
        {
            "font.size": 8.5,
            "axes.titlesize": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "axes.grid.axis": "y",
            "axes.axisbelow": True,
            "axes.prop_cycle": cycler(color=OTHER_COLOURS),
            "grid.color": "0.92",
            "lines.linewidth": 1.3,
            "lines.markersize": 4,
            "legend.frameon": False,
            "figure.figsize": (PAGE_WIDTH_IN, 3),
            "figure.facecolor": "white",
            "figure.constrained_layout.use": True,
            "pdf.fonttype": 42,  # journals refuse Type 3 fonts
            "text.parse_math": False,  # a dollar sign in a name is not mathematics
        }
    )


def panels(
    count: int, columns: int = 4, height_in: float = 2.5, sharey: bool = True
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, in rows of at most `columns`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    size = (min(PAGE_WIDTH_IN, 2 + 2.6 * columns), height_in * rows + 0.3)
    fig, grid = plt.subplots(rows, columns, figsize=size, sharey=sharey, squeeze=False, layout="constrained")
    for spare in grid.flat[count:]:
        spare.remove()
    return fig, list(grid.flat[:count])


def filled_boxes_line(ax: Axes, value: float, *, vertical: bool = False) -> None:
    """Mark the score of ground-truth boxes filled in with no model: what a box prompt gives away."""
    draw = ax.axvline if vertical else ax.axhline
    draw(
        value, color=COLOURS[FILLED_BOXES], linestyle="--", linewidth=1, label=prompt_label(FILLED_BOXES, "")
    )


def shared_legend(fig: Figure) -> None:
    """One legend above all panels, each label once."""
    entries: dict[str, Artist] = {}
    for ax in fig.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    if entries:
        columns = 4 if fig.get_figwidth() > 6 else 2
        fig.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=columns)


def prompt_points(
    ax: Axes, table: pd.DataFrame, x: str, backbone: str, linestyle: str = "-", suffix: str = ""
) -> None:
    """A table from `Bootstrap.means` or `.differences` against its column `x`: a line a prompt, with bars.

    A column of text is spaced evenly, with the prompts side by side and not joined.
    """
    prompts = [prompt for prompt in COLOURS if prompt in set(table.prompt)]
    levels = None if pd.api.types.is_numeric_dtype(table[x]) else list(table[x].unique())
    for place, prompt in enumerate(prompts):
        rows = table[table.prompt == prompt]
        if levels is None:
            rows = rows.sort_values(x)
            positions, line = rows[x], "--" if prompt == FILLED_BOXES else linestyle
        else:
            positions, line = rows[x].map(levels.index) + 0.14 * (place - (len(prompts) - 1) / 2), "none"
        colour, label = COLOURS[prompt], prompt_label(prompt, backbone) + suffix
        face = "white" if suffix else colour
        ax.vlines(positions, rows.ci_low, rows.ci_high, color=colour, linewidth=1, alpha=0.6)
        ax.plot(
            positions,
            rows.estimate,
            linestyle=line,
            marker=MARKERS[prompt],
            color=colour,
            mfc=face,
            label=label,
        )
    if levels is not None:
        ax.set_xticks(range(len(levels)), levels)
        ax.set_xlim(-0.5, len(levels) - 0.5)


def learning_curves(boot: Bootstrap, rows: pd.DataFrame, metric: str = "iou") -> Figure:
    """The metric against training size, a panel an acquisition, for `rows` of `boot.settings`.

    Transfer is dotted, zero-shot stands at 0 tiles, and filled boxes are a dashed line.
    """
    rows = rows[rows.prompt != FILLED_BOXES]
    groups = rows.groupby(["dataset", "acquisition"], sort=False)
    fig, axes = panels(max(len(groups), 1), columns=3 if len(groups) in (5, 6) else 4)
    for ax, ((dataset, acquisition), group) in zip(axes, groups, strict=False):
        backbone = group.backbone.iloc[0]
        means = boot.means(group, ["regime", "prompt", "n_train"], metric)
        for regime, look in _REGIME_LOOKS.items():
            prompt_points(ax, means[means.regime == regime], "n_train", backbone, *look)
        prompt_points(ax, means[means.regime == "zero_shot"], "n_train", backbone)
        if np.isfinite(filled := boot.mean(boot.filled_boxes(group), metric).value):
            filled_boxes_line(ax, filled)
        title = acquisition if rows.dataset.nunique() == 1 else f"{dataset}: {acquisition}"
        largest = max(rows.n_train[rows.dataset == dataset].max(), 1)
        ax.set(title=title, ylim=(-0.02, 1.02), xlim=(-0.06 * largest, 1.06 * largest))
        ax.locator_params(axis="x", integer=True, nbins=4)
    fig.supxlabel(
        "training tiles" + (" (0 is zero-shot)" if (rows.regime == "zero_shot").any() else ""), size="medium"
    )
    fig.supylabel(f"pooled {METRIC_LABELS[metric]}", size="medium")
    shared_legend(fig)
    return fig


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
