"""Masks and prompts drawn over imagery: an overlay, a contact sheet, and a widget to draw prompts in."""

import heapq
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import check_replaceable, key_of, users_file
from pvlib_sam3.tile import Tile

FORMATS = ("png", "jpg", "jpeg", "pdf")
MAX_TILES, COLUMNS, SIDE_IN = 24, 6, 2.2
SHOWN_PX = 2000  # larger images are thinned out for display
CANVAS_PX = 640  # the least side of an image that is drawn on
CLICK_PX = 4  # on screen; a smaller box is a click


def save_sheet(tiles: Iterable[Tile], path: Path, work_dir: Path) -> None:
    """A fixed sample of the tiles, those with PV first. Only the sample is held in memory."""
    if (kind := path.suffix[1:].lower()) not in FORMATS:
        raise StudyError(
            f"Cannot save a contact sheet as {path}. End its name in one of {', '.join(FORMATS)}."
        )
    check_replaceable(path, work_dir)
    shown = heapq.nsmallest(MAX_TILES, tiles, key=lambda tile: (not tile.mask.any(), key_of(tile.name)))
    rows = max(math.ceil(len(shown) / COLUMNS), 1)
    columns = min(max(len(shown), 2), COLUMNS)
    figure = Figure((columns * SIDE_IN, rows * (SIDE_IN + 0.15) + 0.3), layout="constrained")
    figure.suptitle("Labels are outlined in yellow. Nodata is magenta.", fontsize=10)
    for place, tile in enumerate(shown, 1):
        image = np.where(tile.valid[..., None], tile.image, np.array([255, 0, 255], np.uint8))
        overlay(
            figure.add_subplot(rows, columns, place), image, tile.mask, title=tile.name[-34:], title_size=7
        )
    with users_file(path, work_dir) as partial:
        figure.savefig(partial, format=kind, dpi=130)


def overlay(
    ax: Axes,
    image: np.ndarray,
    mask: np.ndarray,
    boxes: Any = (),
    points: Any = (),
    title: str = "",
    title_size: float = 9,
) -> None:
    """The mask outlined in yellow, and the prompts in cyan. The axes are the image's pixel coordinates."""
    height, width = mask.shape
    step = math.ceil(max(height, width) / SHOWN_PX)
    ax.imshow(image[::step, ::step], extent=(0, width, height, 0))
    if (shown := np.pad(mask[::step, ::step], 1)).any():  # the margin closes outlines at the image's edge
        y, x = ((np.arange(size) - 0.5) * step for size in shown.shape)
        ax.contour(x, y, shown, [0.5], colors="yellow", linewidths=1)
    for x0, y0, x1, y1 in boxes:
        ax.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color="cyan", linewidth=0.7))
    ax.plot(*np.reshape(points, (-1, 2)).T, "+", color="cyan")
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_title(title, fontsize=title_size, parse_math=False)
    ax.set_axis_off()


class Sketch:
    """An image to draw on in Jupyter. `boxes` and `points` hold what is drawn now, in the image's pixels."""

    def __init__(self, pixels: np.ndarray, boxes: Any, points: Any) -> None:
        from jupyter_bbox_widget import BBoxWidget

        longest = max(pixels.shape[:2])
        self._zoom = min(max(longest, CANVAS_PX), SHOWN_PX) / longest
        shown, png = Image.fromarray(pixels), io.BytesIO()
        shown.resize((round(shown.width * self._zoom), round(shown.height * self._zoom))).save(png, "png")
        self._limits = pixels.shape[1::-1] * 2
        marks = np.vstack([np.reshape(boxes, (-1, 4)), np.tile(np.reshape(points, (-1, 2)), 2)]) * self._zoom
        drawn = [
            {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "label": ""}
            for x0, y0, x1, y1 in marks.tolist()
        ]
        self.widget = BBoxWidget(
            bboxes=drawn, colors=["cyan"], hide_buttons=True, layout={"max_width": f"{CANVAS_PX}px"}
        )
        self.widget.image_bytes = png.getvalue()

    @property
    def boxes(self) -> list[list[float]]:
        marks, is_click = self._drawn()
        return marks[~is_click].round(1).tolist()

    @property
    def points(self) -> list[list[float]]:
        marks, is_click = self._drawn()
        return marks[is_click].reshape(-1, 2, 2).mean(axis=1).round(1).tolist()

    def _drawn(self) -> tuple[np.ndarray, np.ndarray]:
        keys = ("x", "y", "width", "height")
        corners, sides = np.hsplit(
            np.reshape([[box[key] for key in keys] for box in self.widget.bboxes], (-1, 4)), 2
        )
        marks = np.hstack([corners, corners + sides]) / self._zoom
        return marks.clip(0, self._limits), sides.min(axis=1) < CLICK_PX

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle, metadata = self.widget._repr_mimebundle_(**options)
        return bundle | {"text/plain": f"Boxes: {self.boxes}. Points: {self.points}."}, metadata


def draw(image: str | Path | np.ndarray, boxes: Any = (), points: Any = ()) -> Sketch:
    """Show an image in Jupyter, to drag boxes on or click. It starts with `boxes` and `points`."""
    from pvlib_sam3.segmenting import open_picture

    return Sketch(open_picture(image).pixels, boxes, points)
