"""Scoring a file of polygons on any labelled data, or a model with the pixels that `map` would show it."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import shapely
from rasterio.windows import Window
from tqdm import tqdm

from pvlib_sam3.data.ground import LON_LAT
from pvlib_sam3.data.labels.shapes import OUTLINE, PolygonLabels
from pvlib_sam3.data.labels.vectors import VectorFile
from pvlib_sam3.data.locate import Located
from pvlib_sam3.data.objects import ObjectMatcher
from pvlib_sam3.data.reader import Cut, Reader, open_readers
from pvlib_sam3.data.sources import Reading, find_data
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.canvas import lay_canvases
from pvlib_sam3.mapping.chunks import Chunk, plan_chunks, predict_chunk
from pvlib_sam3.mapping.installations import THRESHOLD
from pvlib_sam3.mapping.network import DEFAULTS
from pvlib_sam3.mapping.saved import predictor
from pvlib_sam3.mapping.windows import default_overlap
from pvlib_sam3.metrics import count_pixels, summarise
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.recipes import marks_of
from pvlib_sam3.segmenting import Picture, View
from pvlib_sam3.study import Machine
from pvlib_sam3.tile import Tile

if TYPE_CHECKING:
    from pvlib_sam3.models.backbone import Head

_BOUNDS_SLACK = 0.06  # of a tile's side: its bounds in degrees reach a little into its neighbours
_LAYER_TILE_PX = 256
_NODATA = "The data holds only nodata. Check the nodata value and alpha band of its files."

Prediction = tuple[Reader, Cut, np.ndarray]


def score(
    card: ModelCard, located: Located, prompt: str, head: Callable[[], "Head"], include_trained: bool
) -> dict[str, Any]:
    """Scores of pixels and of objects, on the labels' own pixels. `head` loads the model."""
    readers = open_readers(located.acquisitions, card.tile_px, card.tones)
    was_seen, left_out = _training_tiles(card), 0

    def predictions() -> Iterator[Prediction]:
        nonlocal left_out
        for reader in readers:
            if gsd_m := _pixel_size(reader, card):
                reader = reader.covering(card.tile_px, card.gsd_m)
            predict = (
                _prompted(card, head, prompt, gsd_m)
                if marks_of(prompt)
                else _mapped(card, head, reader, gsd_m)
            )
            for cut in reader.cuts():
                if not include_trained and was_seen(cut):
                    left_out += 1
                else:
                    yield reader, cut, predict(cut)

    scores = _scores(predictions())
    if not scores["tiles"]:
        raise StudyError(
            f"The model trained on all {left_out} of these tiles. Give other data, or pass --include-trained."
            if left_out
            else _NODATA
        )
    is_known = card.seen_pixels or not card.gsd_m  # a stored model may not say what it trained on
    return scores | {"tiles_left_out": left_out if is_known else None}


def evaluate(
    polygons: str | Path, data: str | Path, *, machine: Machine | None = None, **reading: Unpack[Reading]
) -> dict[str, Any]:
    """Score a GIS file of polygons, such as `map` and `label` write, against labelled data."""
    if not (path := Path(polygons).expanduser()).is_file():
        raise StudyError(f"{path} does not exist. Name a GIS file of polygons, or a model.")
    vectors = VectorFile(path)
    readers = open_readers(find_data(str(data), machine or Machine(), reading).acquisitions, _LAYER_TILE_PX)
    grids = {grid.path: grid for reader in readers for grid in reader.grids}
    shapes = {image: vectors.shapes_on(grid) for image, grid in grids.items()}
    if vectors.parts and not any(shape.form == OUTLINE for own in shapes.values() for shape in own):
        raise StudyError(f"No polygon of {path} lies on {data}. Check that both state the right CRS.")
    drawn = {image: PolygonLabels([shape.geometry for shape in own], []) for image, own in shapes.items()}
    scores = _scores(
        (reader, cut, drawn[cut.grid.path].read(Window(cut.column, cut.row, *cut.tile.mask.shape))[0])
        for reader in readers
        for cut in reader.cuts()
    )
    if not scores["tiles"]:
        raise StudyError(_NODATA)
    return scores


def _scores(predictions: Iterable[Prediction]) -> dict[str, Any]:
    objects = ObjectMatcher()

    def matched() -> Iterator[tuple[Tile, np.ndarray]]:
        for reader, cut, mask in tqdm(predictions, unit=" tiles", delay=2, mininterval=2):
            objects.add(cut.tile, mask, *reader.ground_of(cut))
            yield cut.tile, mask

    counts = count_pixels(matched())
    tp, fp, fn = map(sum, counts.values())
    whole = summarise(*objects.counts())
    return summarise(**counts) | {
        "object_precision": whole["precision"],
        "object_recall": whole["recall"],
        "area_bias": (tp + fp) / (tp + fn) - 1 if tp + fn else None,
        "tiles": len(counts["tp"]),
    }


def _pixel_size(reader: Reader, card: ModelCard) -> float | None:
    if not (reader.acquisition.gsd_m or all(grid.crs for grid in reader.grids)):
        if card.gsd_m:
            print(f"With no --gsd, the pixels are taken to be the model's {card.gsd_m:g} m.", file=sys.stderr)
        return None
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
    overlap_px = default_overlap(card.tile_px)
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
        found = predict_chunk(chunks[index], predictor(head())) > THRESHOLD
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
