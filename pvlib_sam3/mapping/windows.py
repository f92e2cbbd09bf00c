"""Where a model looks in an image: through every window, or those in which its scout suspects PV."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.network import DEFAULTS, Predict

CELL_PX = 8  # of a scout's answer


class Span(NamedTuple):
    """A window along one axis, and its core: the pixels that lie deeper in it than in any other."""

    start: int
    core_start: int
    core_stop: int

    @property
    def core(self) -> slice:
        return slice(self.core_start, self.core_stop)

    @property
    def core_in_window(self) -> slice:
        return slice(self.core_start - self.start, self.core_stop - self.start)


@dataclass(frozen=True)
class Scouted:
    """A `Predict` that comes with a cheap first look."""

    predict: Predict
    suspect: Callable[[np.ndarray], np.ndarray]  # (H, W, 3) uint8 RGB to a bool for each cell

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.predict(images)


def spans(size_px: int, window_px: int, overlap_px: int) -> list[Span]:
    """The fewest windows that overlap by at least that much, evenly spread, with none over the edge."""
    slack_px = max(size_px - window_px, 0)
    count = math.ceil(slack_px / (window_px - overlap_px)) + 1
    starts = [index * slack_px // max(count - 1, 1) for index in range(count)]
    cuts = [0, *((one + window_px + other) // 2 for one, other in pairwise(starts)), size_px]
    return [Span(start, *core) for start, core in zip(starts, pairwise(cuts), strict=True)]


def span_groups(size_px: int, window_px: int, overlap_px: int, chunk_px: int) -> list[list[Span]]:
    """`spans`, in runs of about `chunk_px` that are held in memory together."""
    axis, count = spans(size_px, window_px, overlap_px), max(1, chunk_px // (window_px - overlap_px))
    return [axis[start : start + count] for start in range(0, len(axis), count)]


def scan(
    image: np.ndarray,
    rows: Sequence[Span],
    columns: Sequence[Span],
    side: int,
    predict: Predict,
    name: str = "the image",
) -> np.ndarray:
    """(H, W) float32 probabilities over the windows' cores, NaN on nodata. `image` is what they cover."""
    rows, columns = (
        [Span(*(edge - axis[0].start for edge in span)) for span in axis] for axis in (rows, columns)
    )
    # Nodata is black here, and so is the collar of a file that has no nodata tag.
    wanted = [(y, x) for y, x in product(rows, columns) if image[y.core, x.core].any()]
    probability = np.full(image.shape[:2], np.nan, np.float32)
    for y, x in wanted:
        probability[y.core, x.core] = 0
    if wanted and isinstance(predict, Scouted):
        suspect = predict.suspect(image).repeat(CELL_PX, 0).repeat(CELL_PX, 1)
        wanted = [(y, x) for y, x in wanted if suspect[y.core, x.core].any()]
    if wanted:
        images = np.stack([image[y.start : y.start + side, x.start : x.start + side] for y, x in wanted])
        answers = predict(images)
        if answers.shape != images.shape[:3] or not (answers.min() >= 0 and answers.max() <= 1):
            raise StudyError(
                f"The model did not give each pixel a probability on {name}. "
                "Check its weights, or pass --precision fp32."
            )
        for (y, x), answer in zip(wanted, answers, strict=True):
            probability[y.core, x.core] = answer[y.core_in_window, x.core_in_window]
    return probability[rows[0].core_start : rows[-1].core_stop, columns[0].core_start : columns[-1].core_stop]


def scan_image(image: np.ndarray, window_px: int, predict: Predict) -> np.ndarray:
    """`scan` of a whole image of any size, in the chunks and windows of `map`, with 0 on nodata."""
    height, width = image.shape[:2]
    padded = np.pad(image, [(0, max(window_px - height, 0)), (0, max(window_px - width, 0)), (0, 0)])
    found = np.zeros((height, width), np.float32)
    axes = (
        span_groups(size, window_px, default_overlap(window_px), DEFAULTS.chunk_px) for size in found.shape
    )
    for rows, columns in product(*axes):
        seen = padded[
            rows[0].start : rows[-1].start + window_px, columns[0].start : columns[-1].start + window_px
        ]
        core = tuple(slice(axis[0].core_start, axis[-1].core_stop) for axis in (rows, columns))
        found[core] = np.nan_to_num(scan(seen, rows, columns, window_px, predict))
    return found


def default_overlap(window_px: int) -> int:
    return min(DEFAULTS.overlap_px, window_px // 2)
