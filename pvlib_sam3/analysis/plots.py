"""Plots that several notebooks draw."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pvlib_sam3.analysis.bootstrap import Bootstrap
from pvlib_sam3.analysis.labels import METRIC_LABELS, prompt_label
from pvlib_sam3.analysis.style import COLOURS, MARKERS, filled_boxes_line, panels, shared_legend
from pvlib_sam3.results import FILLED_BOXES

_REGIME_LOOKS = {  # the line, and a suffix for the legend
    "independent": ("-", ""),
    "transfer": (":", ", transfer"),
}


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
