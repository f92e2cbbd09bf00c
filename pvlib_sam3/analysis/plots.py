"""One look for every figure, and the plots that several notebooks draw."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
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
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from pvlib_sam3.analysis.bootstrap import Bootstrap
from pvlib_sam3.data.objects import object_boxes, object_points
from pvlib_sam3.drawing import overlay
from pvlib_sam3.metrics import sort_pixels
from pvlib_sam3.recipes import METRIC_LABELS, PROMPTS, marks_of, prompt_label
from pvlib_sam3.results import FILLED_BOXES

COLOURS = {name: kind.colour for name, kind in PROMPTS.items()} | {FILLED_BOXES: "#555555"}
MARKERS = {name: kind.marker for name, kind in PROMPTS.items()} | {FILLED_BOXES: "x"}
OTHER_COLOURS = ["#555555", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # for what is not a prompt
PAGE_WIDTH_IN = 7.2
SEEDS_DISAGREE = 0.02  # the range of their scores

_REGIME_LOOKS = {  # the line, and a suffix for the legend
    ("zero_shot", "independent"): ("-", ""),
    ("cross_domain", "transfer"): (":", ", transfer"),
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
            "image.interpolation": "none",  # tiles keep their own pixels, and files stay small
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
    size = (min(PAGE_WIDTH_IN, 2.8 + 2.2 * columns), height_in * rows + 0.3)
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
        columns = 4 if fig.get_figwidth() > 6 else 3
        fig.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=columns)


def prompt_points(
    ax: Axes,
    table: pd.DataFrame,
    x: str,
    backbone: str,
    linestyle: str = "-",
    suffix: str = "",
    levels: Sequence[Any] | None = None,
    runs: pd.DataFrame | None = None,
) -> None:
    """A table from `Bootstrap.means` or `.differences` against its column `x`, with bars.

    The `levels` of `x`, by default those in the table, are spaced evenly, with the prompts side by side.
    Numbers are joined by a line. `runs` has an `estimate` for each seed, drawn where the seeds disagree.
    """
    prompts = [prompt for prompt in COLOURS if prompt in set(table.prompt)]
    is_number = pd.api.types.is_numeric_dtype(table[x])
    levels = list(levels or (sorted(table[x].unique()) if is_number else table[x].unique()))
    for place, prompt in enumerate(prompts):
        rows = table[table.prompt == prompt]
        rows = rows.sort_values(x) if is_number else rows
        shift = 0.15 * (place - (len(prompts) - 1) / 2) + 0.06 * bool(suffix)
        positions, colour = rows[x].map(levels.index) + shift, COLOURS[prompt]
        ax.vlines(positions, rows.ci_low, rows.ci_high, color=colour, linewidth=1, alpha=0.6)
        ax.plot(
            positions,
            rows.estimate,
            linestyle=("--" if prompt == FILLED_BOXES else linestyle) if is_number else "none",
            marker=MARKERS[prompt],
            color=colour,
            mfc="white" if suffix else colour,
            label=prompt_label(prompt, backbone) + suffix,
        )
        if runs is not None:
            own = runs[runs.prompt == prompt]
            apart = own[own.groupby(x).estimate.transform(np.ptp) > SEEDS_DISAGREE]
            if len(apart):
                ax.plot(
                    apart[x].map(levels.index) + shift, apart.estimate, "k.", ms=2, label="one seed", zorder=4
                )
    labels = [f"{level:g}" if is_number else str(level) for level in levels]
    ax.set_xticks(range(len(levels)), labels, rotation=90 * (is_number and len(levels) > 6))
    ax.set_xlim(-0.5, len(levels) - 0.5)


def paired_figure(
    table: pd.DataFrame,
    x: str,
    backbone: str,
    xlabel: str,
    ylabel: str,
    by: str | None = None,
    columns: int = 4,
) -> Figure:
    """Paired differences around a line at zero, with a panel for each value of the column `by`."""
    groups = list(table.groupby(by, sort=False)) if by else [("", table)]
    fig, axes = panels(len(groups), columns)
    for ax, (title, rows) in zip(axes, groups, strict=True):
        ax.axhline(0, color="black", linewidth=0.6)
        width = 2 + round(fig.get_figwidth() * 11 / min(len(groups), columns) / rows[x].nunique())
        labels = rows[x].astype(str).map(partial(textwrap.fill, width=width, break_long_words=False))
        prompt_points(ax, rows.assign(**{x: labels}), x, backbone)
        ax.set_title(str(title))
    fig.supxlabel(xlabel, size="medium")
    fig.supylabel(ylabel, size="medium")
    shared_legend(fig)
    return fig


def interval_rows(ax: Axes, table: pd.DataFrame, y: str, shift: float = 0, **look: Any) -> None:
    """A row for each `estimate` with its interval, from the top, named by the column `y`."""
    rows, look = np.arange(len(table)), {"color": "black", "marker": "o"} | look
    ax.hlines(rows + shift, table.ci_low, table.ci_high, color=look["color"], linewidth=1, alpha=0.7)
    ax.plot(table.estimate, rows + shift, linestyle="none", **look)
    ax.set_yticks(rows, table[y])
    ax.set_ylim(len(table) - 0.5, -0.5)


def scale_bar(ax: Axes, width_m: float) -> None:
    """A bar of a round length on a map or tile whose axes span `width_m`."""
    power = 10 ** np.floor(np.log10(width_m / 4))
    length_m = max(step * power for step in (1, 2, 5) if step * power <= width_m / 4)
    bar = AnchoredSizeBar(ax.transAxes, length_m / width_m, f"{length_m:g} m", "lower right", pad=0.3, sep=3)
    ax.add_artist(bar)


def learning_curves(
    boot: Bootstrap, rows: pd.DataFrame, metric: str = "iou", names: Mapping[str, str] | None = None
) -> Figure:
    """The metric against training size, a panel an acquisition, for `rows` of `boot.settings`.

    Transfer is dotted, zero-shot stands at 0 tiles, and filled boxes are a dashed line. `names` are
    what to call the data sets.
    """
    rows = rows[rows.prompt != FILLED_BOXES]
    groups = rows.groupby(["dataset", "acquisition"], sort=False)
    fig, axes = panels(max(len(groups), 1), columns=3 if len(groups) in (5, 6) or names else 4)
    for ax, ((dataset, acquisition), group) in zip(axes, groups, strict=False):
        backbone = group.backbone.iloc[0]
        means = boot.means(group, ["regime", "prompt", "n_train"], metric)
        runs = boot.by_seed(group).assign(estimate=lambda runs: runs[metric])
        sizes = sorted(group.n_train.unique())
        for regimes, look in _REGIME_LOOKS.items():
            own, seeds = (each[each.regime.isin(regimes)] for each in (means, runs))
            prompt_points(ax, own, "n_train", backbone, *look, levels=sizes, runs=seeds)
        if np.isfinite(filled := boot.mean(boot.filled_boxes(group), metric).value):
            filled_boxes_line(ax, filled)
        title = f"{names[dataset]}\n{acquisition}" if names else acquisition
        ax.set(title=title, ylim=(-0.02, 1.02))
    fig.supxlabel(
        "training tiles" + " (0 is no training on this imagery)" * bool((rows.n_train == 0).any()),
        size="medium",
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


def gallery_figure(entries: list[dict[str, Any]], backbone: str, gsd_m: float | None = None) -> Figure:
    """A row a rank: the tile, and then each prompt's errors, with the boxes or clicks that it was given."""
    prompts, ranks = (list(dict.fromkeys(entry[key] for entry in entries)) for key in ("prompt", "rank"))
    side_in = PAGE_WIDTH_IN / max(len(prompts) + 1, 4)
    size = (side_in * (len(prompts) + 1), (side_in + 0.1) * len(ranks) + 0.3)
    fig, grid = plt.subplots(len(ranks), len(prompts) + 1, figsize=size, squeeze=False, layout="constrained")
    for entry in entries:
        row, prompt, mask = grid[ranks.index(entry["rank"])], entry["prompt"], entry["mask"]
        if prompt == prompts[0]:
            overlay(row[0], entry["image"], np.zeros_like(mask), title=f"{entry['rank']} tile")
            if gsd_m:
                scale_bar(row[0], gsd_m * len(mask))
        overlay(
            row[1 + prompts.index(prompt)],
            paint_errors(entry["image"], mask, entry["predicted"]),
            np.zeros_like(mask),
            object_boxes(mask) if marks_of(prompt) == "boxes" else (),
            object_points(mask) if marks_of(prompt) == "points" else (),
            f"{prompt_label(prompt, backbone)}: IoU {entry['iou']:.2f}",
        )
    keys = [Patch(facecolor=colour, edgecolor="0.3", label=name) for name, colour in ERROR_COLOURS.items()]
    keys.append(Patch(fill=False, edgecolor="cyan", label="given box or click"))
    fig.legend(handles=keys, loc="outside upper center", ncols=4)
    return fig
