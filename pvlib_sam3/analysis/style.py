"""One look for every figure."""

import matplotlib as mpl
import matplotlib.pyplot as plt
from cycler import cycler
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pvlib_sam3.analysis.labels import prompt_label
from pvlib_sam3.results import FILLED_BOXES

# Okabe and Ito's colours stay apart under colour blindness; the markers, in greyscale.
COLOURS = {"text": "#D55E00", "box": "#0072B2", "hybrid": "#009E73", FILLED_BOXES: "#555555"}
MARKERS = {"text": "o", "box": "s", "hybrid": "^", FILLED_BOXES: "x"}
OTHER_COLOURS = ["#555555", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # for what is not a prompt
PAGE_WIDTH_IN = 7.2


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
