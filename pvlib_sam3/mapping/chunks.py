"""Overlapping windows over a canvas, in square groups that are mapped, and resumed, on their own."""

import math
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from pvlib_sam3.data.ground import part_of, window_on
from pvlib_sam3.data.mosaic import Source, coverage, read_mosaic
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.canvas import Canvas
from pvlib_sam3.mapping.network import Predict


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
class Chunk:
    """Rows, columns and windows are in the pixels of the canvas."""

    canvas: Canvas  # with only the files that this chunk reads
    rows: list[Span]
    columns: list[Span]
    window_px: int

    @property
    def seen(self) -> Window:
        """What its windows cover."""
        return _seen(self.rows, self.columns, self.window_px)

    @property
    def core(self) -> Window:
        """What it answers for. The cores of a canvas's chunks never overlap."""
        axes = self.rows, self.columns
        return Window.from_slices(*((axis[0].core_start, axis[-1].core_stop) for axis in axes))

    @property
    def windows(self) -> int:
        return len(self.rows) * len(self.columns)


def spans(size_px: int, window_px: int, overlap_px: int) -> list[Span]:
    """The fewest windows that overlap by at least that much, evenly spread, with none over the edge."""
    slack_px = max(size_px - window_px, 0)
    count = math.ceil(slack_px / (window_px - overlap_px)) + 1
    starts = [index * slack_px // max(count - 1, 1) for index in range(count)]
    cuts = [0, *((one + window_px + other) // 2 for one, other in pairwise(starts)), size_px]
    return [Span(start, *core) for start, core in zip(starts, pairwise(cuts), strict=True)]


def plan_chunks(canvas: Canvas, window_px: int, overlap_px: int, chunk_px: int) -> list[Chunk]:
    """The chunks under which some file stores pixels, row by row."""
    grid, count = canvas.grid, max(1, chunk_px // (window_px - overlap_px))
    rows, columns = (
        [axis[start : start + count] for start in range(0, len(axis), count)]
        for axis in (spans(size_px, window_px, overlap_px) for size_px in (grid.height, grid.width))
    )
    row_edges, column_edges = (
        np.array([(group[0].start, group[-1].start + window_px) for group in axis])
        for axis in (rows, columns)
    )
    found: dict[tuple[int, int], list[Source]] = {}
    for source in canvas.sources:
        if not (reached := window_on(grid, source.grid)):
            continue
        down, across = reached.toranges()
        with source.open() as imagery:
            stores = coverage(imagery.raster)
            for row, column in product(_meeting(row_edges, *down), _meeting(column_edges, *across)):
                seen = part_of(grid, _seen(rows[row], columns[column], window_px))
                if (window := window_on(source.grid, seen)) and stores(window):
                    found.setdefault((row, column), []).append(source)
    return [
        Chunk(Canvas(grid, canvas.gsd_m, tuple(found[row, column])), rows[row], columns[column], window_px)
        for row, column in sorted(found)
    ]


def _seen(rows: list[Span], columns: list[Span], window_px: int) -> Window:
    return Window.from_slices(*((axis[0].start, axis[-1].start + window_px) for axis in (rows, columns)))


def _meeting(edges: np.ndarray, start: int, stop: int) -> list[int]:
    return np.flatnonzero((edges[:, 0] < stop) & (edges[:, 1] > start)).tolist()


def predict_chunk(chunk: Chunk, predict: Predict) -> np.ndarray:
    """(H, W) float32 probabilities over the chunk's core, NaN where nothing was mapped."""
    seen, side = chunk.seen, chunk.window_px
    image, owner = read_mosaic(chunk.canvas.sources, part_of(chunk.canvas.grid, seen))
    rows = [Span(*(edge - seen.row_off for edge in span)) for span in chunk.rows]
    columns = [Span(*(edge - seen.col_off for edge in span)) for span in chunk.columns]
    # Nodata is black here, and so is the collar of a file that has no nodata tag.
    wanted = [(y, x) for y, x in product(rows, columns) if image[y.core, x.core].any()]
    probability = np.full(owner.shape, np.nan, np.float32)
    if wanted:
        images = np.stack([image[y.start : y.start + side, x.start : x.start + side] for y, x in wanted])
        answers = predict(images)
        if answers.shape != images.shape[:3] or not (answers.min() >= 0 and answers.max() <= 1):
            raise StudyError(
                f"The model did not give each pixel a probability on {chunk.canvas.sources[0].grid.path}. "
                "Check its weights, or pass --precision fp32."
            )
        for (y, x), answer in zip(wanted, answers, strict=True):
            probability[y.core, x.core] = answer[y.core_in_window, x.core_in_window]
        probability[owner < 0] = np.nan
    return probability[rows[0].core_start : rows[-1].core_stop, columns[0].core_start : columns[-1].core_stop]
