"""One acquisition's files as a stream of square tiles, labelled by majority vote."""

import copy
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from pvlib_sam3.data.ground import GSD_TOLERANCE, Grid, gsd_of, part_of, sharing_ground, window_on
from pvlib_sam3.data.imagery import COLLAR_REACH_PX, Stretch, unpadded
from pvlib_sam3.data.labels import Annotator, Vote
from pvlib_sam3.data.labels.shapes import class_key
from pvlib_sam3.data.listing import STEM, Pair
from pvlib_sam3.data.manifest import ALL_CLASSES, Acquisition
from pvlib_sam3.data.mosaic import read_mosaic, source_of, stretch_for
from pvlib_sam3.data.objects import Place, object_boxes
from pvlib_sam3.data.rasters import open_raster, windows
from pvlib_sam3.errors import StudyError, class_error
from pvlib_sam3.tile import Tile

READY_MADE_PX = 1024  # larger images are orthophotos unless the manifest says otherwise
MAX_TILE_PX = 2048
MAX_TILES = 1_000_000

_MARGIN_PX = 2 * COLLAR_REACH_PX


@dataclass(frozen=True)
class Cut:
    """A tile and where it was cut from."""

    tile: Tile
    grid: Grid
    image: str
    column: int
    row: int


class Reader:
    def __init__(
        self, pairs: Sequence[Pair], acquisition: Acquisition, tile_px: int, trained: Stretch | None = None
    ) -> None:
        """`trained` is the stretch of a model's training tiles."""
        self.pairs, self.acquisition = pairs, acquisition
        sources, depths = [], {}
        for pair in pairs:
            with open_raster(pair.image) as raster:
                sources.append(source_of(raster, acquisition.bands, acquisition.crs))
                depths[raster.dtypes[0]] = pair.image
        if len(depths) > 1:
            mixed = " and ".join(f"{path} is {dtype}" for dtype, path in depths.items())
            raise StudyError(f"{mixed}. Give an acquisition's images one data type.")
        self.stretch = None
        if "uint8" not in depths:
            self.stretch = stretch_for([pair.image for pair in pairs], acquisition.bands, trained)
        self.sources = [replace(source, stretch=self.stretch) for source in sources]
        self.grids = [source.grid for source in sources]

        side_px = max(max(grid.width, grid.height) for grid in self.grids)
        self.ready_made = acquisition.kind == "tiles" if acquisition.kind else side_px <= READY_MADE_PX
        self.tile_px = side_px if self.ready_made else tile_px
        if self.tile_px > MAX_TILE_PX:
            raise StudyError(
                f"Tiles of {acquisition.name} would be {self.tile_px} px, and the limit is {MAX_TILE_PX}. "
                "Set `kind: orthophotos` and a smaller tile_px."
            )
        count = sum(
            math.ceil(g.width / self.tile_px) * math.ceil(g.height / self.tile_px) for g in self.grids
        )
        if count > MAX_TILES:
            raise StudyError(
                f"{acquisition.name} would have {count:,} tiles, and the limit is {MAX_TILES:,}. "
                f"Crop {pairs[0].image} and its like to the labelled area, or raise tile_px."
            )
        self.annotators = [
            Annotator(pairs, self.grids, acquisition, index) for index in range(len(acquisition.labels))
        ]

    @cached_property
    def on_one_ground(self) -> bool:
        """Whether the images' coordinates place them beside each other."""
        first = self.grids[0]
        if any(
            grid.transform.is_identity or (grid.crs is None) != (first.crs is None) for grid in self.grids
        ):
            return False
        # Images that repeat one georeference, each with its own labels, are other dates or placeholders.
        places = {(grid.transform, grid.crs, grid.crs and (grid.width, grid.height)) for grid in self.grids}
        return len(places) == len(self.grids) or STEM not in self.acquisition.labels[0]

    @cached_property
    def overlaps(self) -> dict[int, list[int]]:
        """For each image that shares ground with others, the indices of them all, its own included."""
        if not self.on_one_ground or len(self.grids) == 1:
            return {}
        groups: dict[int, list[int]] = {}
        for one, other in sorted(sharing_ground(self.grids, self.grids[0].crs).tolist()):
            groups.setdefault(one, []).append(other)
        return {index: group for index, group in groups.items() if len(group) > 1}

    @cached_property
    def gsd_m(self) -> float:
        sizes = [gsd_of(grid, self.acquisition.gsd_m) for grid in self.grids]
        gsd_m = sorted(sizes)[len(sizes) // 2]
        for grid, size in zip(self.grids, sizes, strict=True):
            if not math.isclose(size, gsd_m, rel_tol=GSD_TOLERANCE):
                raise StudyError(
                    f"{grid.path} has pixels of {size:g} m, but its acquisition has {gsd_m:g} m. "
                    "Correct the pixel size, or make the image an acquisition of its own."
                )
        return gsd_m

    def covering(self, window_px: int, gsd_m: float | None) -> "Reader":
        """The same, with orthophotos cut into tiles that cover as much ground as a model's window."""
        reader = copy.copy(self)
        if gsd_m and not self.ready_made and abs(gsd_m / self.gsd_m - 1) > GSD_TOLERANCE:
            reader.tile_px = min(max(round(window_px * gsd_m / self.gsd_m), 16), MAX_TILE_PX)
        return reader

    def cuts(
        self, names: Collection[str] | None = None, *, empty: bool = True, whole: bool = False
    ) -> Iterator[Cut]:
        """Every tile that holds data, or those named. `empty=False` skips tiles without PV unread.

        Ground that several images show is valid in one of them, unless the tiles are to stay `whole`.
        """
        for index, (pair, grid) in enumerate(zip(self.pairs, self.grids, strict=True)):
            wanted = {
                name: window
                for window in windows(grid.width, grid.height, self.tile_px)
                for name in [self._name(pair, window)]
                if names is None or name in names
            }
            if wanted:
                yield from self._cut_image(index, wanted, empty, whole)

    def ground_of(self, cut: Cut) -> tuple[Hashable, Place]:
        """The ground that a tile shares with others, and where its pixels lie on that."""
        if not self.on_one_ground:
            return cut.grid.path, lambda x, y: (x + cut.column, y + cut.row)
        first = self.grids[0]
        return self.acquisition.name, lambda x, y: ~first.transform @ cut.grid.place(x, y, first.crs)

    def _name(self, pair: Pair, window: Window) -> str:
        return pair.name if self.ready_made else f"{pair.name}_{window.row_off:06d}_{window.col_off:06d}"

    def _cut_image(self, index: int, wanted: dict[str, Window], empty: bool, whole: bool) -> Iterator[Cut]:
        pair, grid = self.pairs[index], self.grids[index]
        with ExitStack() as files:
            # `callback`, because a raster's own context pushes GDAL state that a generator must not hold.
            files.callback((raster := open_raster(pair.image)).close)
            imagery, labels = self.sources[index].reading(raster), Vote(self.annotators, pair.name, files)
            for name, window in wanted.items():
                mask, labelled = labels.read(window)
                if not (empty or mask.any()):
                    continue
                image, valid = imagery.read(window, self.stretch)
                valid &= labelled
                if self.acquisition.black_padding:
                    valid &= unpadded(image)
                if not whole and index in self.overlaps:
                    valid &= self._shows(index, window)
                mask &= valid
                if (valid if empty else mask).any():
                    image, mask, valid = (self._padded(array) for array in (image, mask, valid))
                    column, row = window.col_off, window.row_off
                    tile = Tile(name, image, mask, valid, object_boxes(mask))
                    yield Cut(tile, grid.square(column, row, self.tile_px), pair.name, column, row)

    def _shows(self, index: int, window: Window) -> np.ndarray | bool:
        """Where a mosaic of the overlapping images shows this one, as it does in `map`."""
        column, row, width, height = window.flatten()
        around = Window(
            column - _MARGIN_PX, row - _MARGIN_PX, width + 2 * _MARGIN_PX, height + 2 * _MARGIN_PX
        )
        area = part_of(self.grids[index], around)
        group = [other for other in self.overlaps[index] if window_on(area, self.grids[other])]
        if group == [index]:
            return True
        _, owner = read_mosaic([self.sources[other] for other in group], area)
        return owner[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX] == group.index(index)

    def _padded(self, array: np.ndarray) -> np.ndarray:
        square = np.zeros((self.tile_px, self.tile_px, *array.shape[2:]), array.dtype)
        square[: array.shape[0], : array.shape[1]] = array
        return square


def open_readers(
    acquisitions: Sequence[tuple[Acquisition, list[Pair]]], tile_px: int, trained: Stretch | None = None
) -> list[Reader]:
    """A reader for each acquisition of a data set. Every class that is named must occur in one of them."""
    readers = [Reader(pairs, acquisition, tile_px, trained) for acquisition, pairs in acquisitions]
    found = {kind for reader in readers for annotator in reader.annotators for kind in annotator.classes}
    named = {class_key(kind) for acquisition, _ in acquisitions for kind in acquisition.classes}
    if absent := named - found - {ALL_CLASSES}:
        raise class_error(f"The labels at {acquisitions[0][0].labels[0]}", sorted(found), absent)
    return readers
