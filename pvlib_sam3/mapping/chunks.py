"""Overlapping windows over a canvas, in square groups that are mapped, and resumed, on their own."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.windows import Window

from pvlib_sam3.data.ground import part_of, window_on
from pvlib_sam3.data.mosaic import Source, coverage, read_mosaic
from pvlib_sam3.mapping.canvas import Canvas
from pvlib_sam3.mapping.network import Predict
from pvlib_sam3.mapping.windows import Span, scan, span_groups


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


def plan_chunks(canvas: Canvas, window_px: int, overlap_px: int, chunk_px: int) -> list[Chunk]:
    """The chunks under which some file stores pixels, row by row."""
    grid = canvas.grid
    rows, columns = (span_groups(size, window_px, overlap_px, chunk_px) for size in (grid.height, grid.width))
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
    seen, core, sources = chunk.seen, chunk.core, chunk.canvas.sources
    image, owner = read_mosaic(sources, part_of(chunk.canvas.grid, seen))
    probability = scan(image, chunk.rows, chunk.columns, chunk.window_px, predict, str(sources[0].grid.path))
    inner = Window(core.col_off - seen.col_off, core.row_off - seen.row_off, core.width, core.height)
    probability[owner[inner.toslices()] < 0] = np.nan
    return probability
