"""Scoring one model on any labelled data, with the pixels that `map` and `segment` would show it."""

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from tqdm import tqdm

from pvlib_sam3.data.ground import GSD_TOLERANCE, LON_LAT
from pvlib_sam3.data.locate import Located
from pvlib_sam3.data.reader import MAX_TILE_PX, Cut, Reader, open_readers
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.canvas import lay_canvases
from pvlib_sam3.mapping.chunks import Chunk, plan_chunks, predict_chunk
from pvlib_sam3.mapping.installations import THRESHOLD
from pvlib_sam3.mapping.network import DEFAULTS
from pvlib_sam3.mapping.saved import probabilities
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.recipes import marks_of
from pvlib_sam3.segmenting import Picture, View
from pvlib_sam3.tile import Tile

if TYPE_CHECKING:
    from pvlib_sam3.models.backbone import Head

_BOUNDS_SLACK = 0.06  # of a tile's side: its bounds in degrees reach a little into its neighbours


def score(
    card: ModelCard, located: Located, prompt: str, head: Callable[[], "Head"], include_trained: bool
) -> dict[str, Any]:
    """Pooled scores and `mean_tile_iou`, on the labels' own pixels. `head` loads the model."""
    readers = open_readers(located.acquisitions, card.tile_px, card.tones)
    was_seen, left_out = _training_tiles(card), 0

    def predictions() -> Iterator[tuple[Tile, np.ndarray]]:
        nonlocal left_out
        for reader in readers:
            gsd_m = _pixel_size(reader, card)
            predict = (
                _prompted(card, head, prompt, gsd_m)
                if marks_of(prompt)
                else _mapped(card, head, reader, gsd_m)
            )
            for cut in tqdm(reader.cuts(), unit=" tiles", delay=2, mininterval=2):
                if not include_trained and was_seen(cut):
                    left_out += 1
                else:
                    yield cut.tile, predict(cut)

    counts = count_pixels(predictions())
    if not counts["tp"]:
        raise StudyError(
            f"The model trained on all {left_out} of these tiles. Give other data, or pass --include-trained."
            if left_out
            else "The data holds only nodata. Check the nodata value and alpha band of its files."
        )
    is_known = card.seen_pixels or not card.gsd_m  # a stored model may not say what it trained on
    return summarise(**counts) | {
        "tiles": len(counts["tp"]),
        "tiles_left_out": left_out if is_known else None,
    }


def _pixel_size(reader: Reader, card: ModelCard) -> float | None:
    """Also has orthophotos cut into tiles that cover as much ground as the model's own."""
    if not (reader.acquisition.gsd_m or all(grid.crs for grid in reader.grids)):
        if card.gsd_m:
            print(f"With no --gsd, the pixels are taken to be the model's {card.gsd_m:g} m.", file=sys.stderr)
        return None
    if card.gsd_m and not reader.ready_made and abs(card.gsd_m / reader.gsd_m - 1) > GSD_TOLERANCE:
        reader.tile_px = min(max(round(card.tile_px * card.gsd_m / reader.gsd_m), 16), MAX_TILE_PX)
    return reader.gsd_m


def _training_tiles(card: ModelCard) -> Callable[[Cut], bool]:
    """A test of whether the model trained on a tile's pixels or on its ground."""
    pixels, bounds = set(card.seen_pixels), np.reshape(card.seen_ground, (-1, 2, 2))
    slack = _BOUNDS_SLACK * (bounds[:, 1] - bounds[:, 0])
    ground = shapely.STRtree(shapely.box(*(bounds[:, 0] + slack).T, *(bounds[:, 1] - slack).T))

    def was_seen(cut: Cut) -> bool:
        if cut.grid.crs and len(ground.query(shapely.Polygon(cut.grid.corners(LON_LAT)), "intersects")):
            return True
        return bool(pixels) and cut.tile.pixel_digest in pixels

    return was_seen


def _prompted(
    card: ModelCard, head: Callable[[], "Head"], prompt: str, gsd_m: float | None
) -> Callable[[Cut], np.ndarray]:
    def predict(cut: Cut) -> np.ndarray:
        view = View(Picture(cut.tile.image, np.ones_like(cut.tile.valid), cut.grid, gsd_m), card)
        return view.probability(head(), head().marks([cut.tile])[0]) > THRESHOLD

    return predict


def _mapped(
    card: ModelCard, head: Callable[[], "Head"], reader: Reader, gsd_m: float | None
) -> Callable[[Cut], np.ndarray]:
    """Looks each pixel of a tile up in the chunks that `map` would make of the reader's images."""
    groups = [reader.sources] if reader.on_one_ground else [[source] for source in reader.sources]
    stated_m = None if all(grid.crs for grid in reader.grids) else gsd_m or card.gsd_m or 1.0
    overlap_px = min(DEFAULTS.overlap_px, card.tile_px // 2)
    chunks: list[Chunk] = []
    of_image: dict[Any, tuple[int, shapely.STRtree]] = {}
    for canvas in (each for group in groups for each in lay_canvases(group, card.gsd_m, stated_m)):
        own = plan_chunks(canvas, card.tile_px, overlap_px, DEFAULTS.chunk_px)
        cores = shapely.STRtree(
            [shapely.box(*np.transpose(chunk.core.toranges())[:, ::-1].ravel()) for chunk in own]
        )
        of_image |= dict.fromkeys((source.grid.path for source in canvas.sources), (len(chunks), cores))
        chunks += own

    @cache  # tiles come row by row across all chunks, so each is kept, in little room
    def packed(index: int) -> bytes:
        found = predict_chunk(chunks[index], partial(probabilities, head())) > THRESHOLD
        return zlib.compress(found.tobytes(), 1)

    @lru_cache(maxsize=4)
    def mask(index: int) -> np.ndarray:
        return np.frombuffer(zlib.decompress(packed(index)), bool).reshape(chunks[index].core.height, -1)

    def predict(cut: Cut) -> np.ndarray:
        (first, cores), found = of_image[cut.grid.path], np.zeros_like(cut.tile.mask)
        if not len(cores):
            return found
        grid = chunks[first].canvas.grid
        rows, columns = np.indices(found.shape) + 0.5
        x, y = np.floor(~grid.transform @ cut.grid.place(columns, rows, grid.crs)).astype(int)
        for index in first + cores.query(
            shapely.box(x.min() + 0.5, y.min() + 0.5, x.max() + 0.5, y.max() + 0.5)
        ):
            (top, bottom), (left, right) = chunks[index].core.toranges()
            inside = (top <= y) & (y < bottom) & (left <= x) & (x < right)
            found[inside] = mask(index)[y[inside] - top, x[inside] - left]
        return found

    return predict
