"""One object's outline from its box or click, seen through a window that is chosen for it alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio.windows import Window
from scipy import ndimage, special

from pvlib_sam3.data.ground import Bounds, transformed
from pvlib_sam3.data.objects import label_objects, object_boxes
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.installations import trace
from pvlib_sam3.mapping.outlines import SPECK_SHARE, simplified
from pvlib_sam3.models.card import ModelCard

if TYPE_CHECKING:
    from pvlib_sam3.models.backbone import Head

CONTEXT = 2  # a window's side over its object's
LEAST_WINDOW_PX = 48
VIEW_PX = (192, 320)  # the least and most that a window is resized to
BOX_CUT = -1.0  # at logit 0, SAM as published leaves out the modules' frames
CLICK_WINDOW_M, CLICK_WINDOW_PX = 24, 128  # of the first look; the second where the pixel size is unknown
CLICK_DOUBLINGS = 4
_STABILITY_LOGITS = 1.5


class Backdrop(NamedTuple):
    """An image that need not fit in memory. All coordinates are its pixels."""

    read: Callable[
        [Window, int], np.ndarray
    ]  # a square as uint8 RGB, reduced to that many pixels or not at all
    bounds: Bounds  # windows stay inside these where they can
    gsd_m: float | None


class Outline(NamedTuple):
    geometry: shapely.Geometry
    doubt: float  # from 0 to 1


class _Answer(NamedTuple):
    logits: np.ndarray  # above 0 on the object
    mask: np.ndarray
    window: Window

    @property
    def to_image(self) -> Affine:
        scale = self.window.width / len(self.mask)
        return Affine(scale, 0, self.window.col_off, 0, scale, self.window.row_off)

    @property
    def box(self) -> np.ndarray:
        boxes = object_boxes(self.mask)
        return np.r_[self.to_image @ boxes[:, :2].min(axis=0), self.to_image @ boxes[:, 2:].max(axis=0)]


@dataclass(frozen=True)
class Outliner:
    card: ModelCard
    head: Callable[[int], "Head"]  # for marks of that many numbers: 4 for a box, 2 for a click

    def __call__(self, backdrop: Backdrop, mark: np.ndarray) -> Outline:
        """`mark` is x0, y0, x1, y1 or x, y. If nothing is found, the mark stands in, with a doubt of 1."""
        is_box = len(mark) == 4
        answer = (
            self._look(backdrop, mark, mark, CONTEXT * _longest(mark))
            if is_box
            else self._clicked(backdrop, mark)
        )
        if not answer.mask.any():
            return Outline(shapely.box(*(mark if is_box else np.r_[mark - 2, mark + 2])), 1.0)
        pieces = trace(answer.mask.astype(np.float32), Window(0, 0, *answer.mask.shape), 1).geometry
        geometry = simplified(transformed(np.array([shapely.union_all(pieces)]), answer.to_image))[0]
        # Sure outlines stay put when the cut moves, and reach all four sides of their box.
        near = ndimage.maximum_filter(answer.mask, len(answer.mask) // 8)
        firm, loose = (
            int((near & (answer.logits > cut)).sum()) for cut in (_STABILITY_LOGITS, -_STABILITY_LOGITS)
        )
        filled = min(shapely.box(*answer.box).area / shapely.box(*mark).area, 1) if is_box else 1
        return Outline(geometry, 1 - filled * firm / max(loose, 1))

    def _clicked(self, backdrop: Backdrop, click: np.ndarray) -> _Answer:
        """A click says nothing of size, so the window grows until it holds the object, and then fits it."""
        side_px = CLICK_WINDOW_M / backdrop.gsd_m if backdrop.gsd_m else CLICK_WINDOW_PX
        for _ in range(CLICK_DOUBLINGS + 1):
            answer = self._look(backdrop, click, click, side_px)
            if not answer.mask.any() or not _is_cut(answer, backdrop.bounds):
                break
            side_px = 2 * answer.window.width
        if not answer.mask.any() or self.card.gsd_m:  # a trained model has its own scale
            return answer
        fitted = self._look(backdrop, click, answer.box, CONTEXT * _longest(answer.box))
        return fitted if fitted.mask.any() else answer

    def _look(self, backdrop: Backdrop, mark: np.ndarray, around: np.ndarray, side_px: float) -> _Answer:
        side, view = self._sizes(side_px, backdrop.gsd_m)
        low, high = np.reshape(backdrop.bounds, (2, 2))
        centred = around.reshape(-1, 2).mean(axis=0) - side / 2
        corner = np.rint(centred.clip(np.minimum(low, high - side), np.maximum(low, high - side)))
        window = Window(*corner.astype(int).tolist(), side, side)
        pixels = np.array(
            Image.fromarray(backdrop.read(window, view)).resize((view, view), Image.Resampling.BICUBIC)
        )
        seen = ((mark.reshape(-1, 2) - corner) * view / side).astype(np.float32)
        head = self.head(len(mark))
        probability = head.probability(head.prepare([pixels]), [seen.reshape(1, -1)], (view, view))[0]
        if np.isnan(probability).any():
            raise StudyError("The model returned NaN. Pass --precision fp32.")
        logits = special.logit(probability) - (BOX_CUT if len(mark) == 4 and not self.card.gsd_m else 0)
        centres = np.arange(view) + 0.5
        allowed = seen if len(mark) == 4 else (np.array([low, high]) - corner) * view / side
        across, down = ((start <= centres) & (centres <= stop) for start, stop in allowed.T)
        logits[~(down[:, None] & across)] = -np.inf
        return _Answer(logits, _object(logits > 0, seen), window)

    def _sizes(self, side_px: float, gsd_m: float | None) -> tuple[int, int]:
        """A window's side in the image, and as the model sees it."""
        card = self.card
        if card.gsd_m or card.backbone.family.fixed_features:
            own_px = card.tile_px * (card.gsd_m / gsd_m if card.gsd_m and gsd_m else 1)
            return math.ceil(max(side_px, own_px)), card.tile_px
        side = math.ceil(max(side_px, LEAST_WINDOW_PX))
        return side, int(np.clip(round(side / 32) * 32, *VIEW_PX))


def _longest(box: np.ndarray) -> float:
    return float((box[2:] - box[:2]).max())


def _object(mask: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The piece nearest a click, or a box's pieces, without specks and pinholes."""
    pieces, count = label_objects(mask)
    if not count:
        return mask
    sizes = np.bincount(pieces.ravel())[1:]
    if len(seen) == 1:
        rows, columns = np.nonzero(mask)
        nearest = np.hypot(columns + 0.5 - seen[0, 0], rows + 0.5 - seen[0, 1]).argmin()
        mask = pieces == pieces[rows[nearest], columns[nearest]]
    else:
        mask = np.r_[False, sizes >= SPECK_SHARE * sizes.max()][pieces]
    holes, _ = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)
    return mask | np.r_[False, np.bincount(holes.ravel())[1:] < SPECK_SHARE * mask.sum()][holes]


def _is_cut(answer: _Answer, bounds: Bounds) -> bool:
    """Whether the object reaches an edge of its window that is not the image's."""
    column, row, side, _ = answer.window.flatten()
    edges = np.array([column, row, column + side, row + side])
    is_inner = np.r_[edges[:2] > bounds[:2], edges[2:] < bounds[2:]]
    return bool((is_inner & (np.abs(answer.box - edges) < 0.02 * side)).any())
