"""The network's answer over one chunk."""

from itertools import product

import numpy as np

from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.chunks import Chunk, Span
from pvlib_sam3.mapping.mosaic import read_mosaic
from pvlib_sam3.mapping.network import Predict
from pvlib_sam3.mapping.pixels import part_of


def predict_chunk(chunk: Chunk, predict: Predict) -> np.ndarray:
    """(H, W) float32 probabilities over the chunk's core, NaN where nothing was mapped."""
    seen, side = chunk.seen, chunk.window_px
    image, valid = read_mosaic(chunk.canvas.sources, part_of(chunk.canvas.grid, seen))
    rows = [Span(*(edge - seen.row_off for edge in span)) for span in chunk.rows]
    columns = [Span(*(edge - seen.col_off for edge in span)) for span in chunk.columns]
    # Nodata is black here, and so is the collar of a file that has no nodata tag.
    wanted = [(y, x) for y, x in product(rows, columns) if image[_core(y), _core(x)].any()]
    probability = np.full(valid.shape, np.nan, np.float32)
    if wanted:
        images = np.stack([image[y.start : y.start + side, x.start : x.start + side] for y, x in wanted])
        answers = predict(images)
        if answers.shape != images.shape[:3] or not (answers.min() >= 0 and answers.max() <= 1):
            raise StudyError(
                f"The model did not give each pixel a probability on {chunk.canvas.sources[0].grid.path}. "
                "Check its weights, or run it in fp32."
            )
        for (y, x), answer in zip(wanted, answers, strict=True):
            probability[_core(y), _core(x)] = answer[_core(y, y.start), _core(x, x.start)]
        probability[~valid] = np.nan
    return probability[rows[0].core_start : rows[-1].core_stop, columns[0].core_start : columns[-1].core_stop]


def _core(span: Span, origin: int = 0) -> slice:
    return slice(span.core_start - origin, span.core_stop - origin)
