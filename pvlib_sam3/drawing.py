"""A contact sheet: tiles with their labels drawn on."""

import heapq
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic, key_of
from pvlib_sam3.tile import Tile

FORMATS = ("png", "jpg", "jpeg", "pdf")
MAX_TILES, COLUMNS, SIDE_IN = 24, 6, 2.2


def save_sheet(tiles: Iterable[Tile], path: Path) -> None:
    """A fixed sample of the tiles, those with PV first. Only the sample is held in memory."""
    if (kind := path.suffix[1:].lower()) not in FORMATS:
        raise StudyError(
            f"Cannot save a contact sheet as {path}. End its name in one of {', '.join(FORMATS)}."
        )
    shown = heapq.nsmallest(MAX_TILES, tiles, key=lambda tile: (not tile.mask.any(), key_of(tile.name)))
    rows = max(math.ceil(len(shown) / COLUMNS), 1)
    columns = min(max(len(shown), 2), COLUMNS)
    figure = Figure((columns * SIDE_IN, rows * (SIDE_IN + 0.15) + 0.3), layout="constrained")
    figure.suptitle("Labels are outlined in yellow. Nodata is magenta.", fontsize=10)
    for place, tile in enumerate(shown, 1):
        _draw(figure.add_subplot(rows, columns, place), tile)
    with atomic(path) as partial:
        figure.savefig(partial, format=kind, dpi=130)


def _draw(ax: Axes, tile: Tile) -> None:
    ax.imshow(np.where(tile.valid[..., None], tile.image, np.array([255, 0, 255], np.uint8)))
    if tile.mask.any():
        # The margin closes the outlines of objects that reach the tile's edge.
        centres = np.arange(-1, len(tile.mask) + 1)
        ax.contour(centres, centres, np.pad(tile.mask, 1), [0.5], colors="yellow", linewidths=1)
    ax.set_title(tile.name[-34:], fontsize=7, parse_math=False)
    ax.set_axis_off()
