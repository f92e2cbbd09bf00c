"""One acquisition's files as a stream of square tiles, labelled by majority vote."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from pvlib_sam3.data.ground import GSD_TOLERANCE, Grid, grid_of, gsd_of
from pvlib_sam3.data.imagery import Imagery, common_stretch, unpadded
from pvlib_sam3.data.listing import RASTER_SUFFIXES, Pair
from pvlib_sam3.data.manifest import Acquisition
from pvlib_sam3.data.masks import MaskLabels
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.data.polygons import PolygonLabels, load_polygons
from pvlib_sam3.data.rasters import open_raster, windows
from pvlib_sam3.errors import StudyError
from pvlib_sam3.tile import Tile

READY_MADE_PX = 1024  # larger images are orthophotos unless the manifest says otherwise
MAX_TILE_PX = 2048
MAX_TILES = 1_000_000

Labels = MaskLabels | PolygonLabels


@dataclass(frozen=True)
class Cut:
    """A tile and where it was cut from."""

    tile: Tile
    grid: Grid
    image: str
    column: int
    row: int


class Reader:
    def __init__(self, pairs: Sequence[Pair], acquisition: Acquisition, tile_px: int) -> None:
        self.pairs, self.acquisition = pairs, acquisition
        self.grids: list[Grid] = []
        depths = {}
        for pair in pairs:
            with open_raster(pair.image) as raster:
                self.grids.append(grid_of(raster, acquisition.crs))
                depths[raster.dtypes[0]] = pair.image
        if len(depths) > 1:
            mixed = " and ".join(f"{path} is {dtype}" for dtype, path in depths.items())
            raise StudyError(f"{mixed}. Give an acquisition's images one data type.")
        self.stretch = None
        if "uint8" not in depths:
            self.stretch = common_stretch([pair.image for pair in pairs], acquisition.bands)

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
        self.polygons = load_polygons(pairs, self.grids, acquisition)

    @cached_property
    def gsd_m(self) -> float:
        sizes = [gsd_of(grid, self.acquisition.gsd_m) for grid in self.grids]
        gsd_m = sorted(sizes)[len(sizes) // 2]
        expected = self.acquisition.gsd_m or gsd_m
        for grid, size in zip(self.grids, sizes, strict=True):
            if not math.isclose(size, expected, rel_tol=GSD_TOLERANCE):
                raise StudyError(
                    f"{grid.path} has pixels of {size:g} m, but its acquisition has {expected:g} m. "
                    "Correct the pixel size, or make the image an acquisition of its own."
                )
        return gsd_m

    def cuts(self, names: Collection[str] | None = None, *, empty: bool = True) -> Iterator[Cut]:
        """Every tile that holds data, or those named. `empty=False` skips tiles without PV unread."""
        for pair, grid in zip(self.pairs, self.grids, strict=True):
            wanted = {
                name: window
                for window in windows(grid.width, grid.height, self.tile_px)
                for name in [self._name(pair, window)]
                if names is None or name in names
            }
            if wanted:
                yield from self._cut_image(pair, grid, wanted, empty)

    def _name(self, pair: Pair, window: Window) -> str:
        return pair.name if self.ready_made else f"{pair.name}_{window.row_off:06d}_{window.col_off:06d}"

    def _cut_image(self, pair: Pair, grid: Grid, wanted: dict[str, Window], empty: bool) -> Iterator[Cut]:
        with ExitStack() as files:
            # `callback`, because a raster's own context pushes GDAL state that a generator must not hold.
            files.callback((raster := open_raster(pair.image)).close)
            imagery = Imagery(raster, self.acquisition.bands)
            annotators: list[Labels] = []
            for annotator, path in enumerate(pair.labels):
                if path and path.suffix.lower() in RASTER_SUFFIXES:
                    files.callback((mask_file := open_raster(path)).close)
                    annotators.append(MaskLabels(mask_file, grid, self.acquisition.classes))
                else:
                    annotators.append(self.polygons[pair.name, annotator])
            for name, window in wanted.items():
                mask, labelled = _majority(annotators, window)
                if not (empty or mask.any()):
                    continue
                image, valid = imagery.read(window, self.stretch)
                valid &= labelled
                if self.acquisition.black_padding:
                    valid &= unpadded(image)
                mask &= valid
                if (valid if empty else mask).any():
                    image, mask, valid = (self._padded(array) for array in (image, mask, valid))
                    column, row = window.col_off, window.row_off
                    tile = Tile(name, image, mask, valid, object_boxes(mask))
                    yield Cut(tile, grid.square(column, row, self.tile_px), pair.name, column, row)

    def _padded(self, array: np.ndarray) -> np.ndarray:
        square = np.zeros((self.tile_px, self.tile_px, *array.shape[2:]), array.dtype)
        square[: array.shape[0], : array.shape[1]] = array
        return square


def _majority(annotators: Sequence[Labels], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """PV is what more than half of the annotators marked, on pixels that all of them labelled."""
    marked, labelled = zip(*(labels.read(window) for labels in annotators), strict=True)
    votes = np.add.reduce(marked, dtype=np.uint16)
    return votes > len(annotators) // 2, np.logical_and.reduce(labelled)
