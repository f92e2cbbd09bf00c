"""The tiles that an automatic model learns from: all ground that is not held out, with PV or without."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from affine import Affine

from pvlib_sam3.data.blocks import survey
from pvlib_sam3.data.ground import GSD_TOLERANCE, LON_LAT, Grid
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.mosaic import Pixels, resample
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.reader import Reader, open_readers
from pvlib_sam3.data.tileset import shuffled
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.study import Study
from pvlib_sam3.tile import Tile

MAX_WITH_PV = 3000  # they are held in memory, and a training would not get round to more
MIN_WITHOUT_PV = 50  # or as many as have PV, so that open country does not swamp them


@dataclass(frozen=True, eq=False)
class Lessons:
    tiles: list[Tile]
    gsd_m: float
    stretch: list[float] | None
    source: str
    seen_pixels: list[str]
    seen_ground: list[list[float]]

    @cached_property
    def key(self) -> str:
        return key_of([tile.digest for tile in self.tiles])

    @property
    def with_pv(self) -> int:
        return sum(bool(tile.mask.any()) for tile in self.tiles)

    @property
    def description(self) -> str:
        return f"{self.with_pv} tiles with PV and {len(self.tiles) - self.with_pv} without, of {self.source}"

    def at(self, gsd_m: float) -> "Lessons":
        """The same ground in a model's pixels."""
        if abs(self.gsd_m / gsd_m - 1) <= GSD_TOLERANCE:
            return self
        side_px = max(round(len(self.tiles[0].mask) * self.gsd_m / gsd_m), 1)
        return replace(self, tiles=[_resized(tile, side_px) for tile in self.tiles], gsd_m=gsd_m)


def study_lessons(study: Study, spare_ground: bool = True) -> Lessons:
    """The first acquisition's training tiles, and its other tiles outside validation and test blocks."""
    tilesets, design = prepare(study, study.data), study.data
    first = tilesets[0]
    source, names = f"{first.label}, acquisition {first.acquisition}", first.names("train")
    if not spare_ground:
        seen = first.seen(names, study.show_imagery)
        return Lessons(first.read_split("train"), first.gsd_m, first.stretch, source, *seen)
    located = locate(design.name, study)
    readers = open_readers(located.acquisitions, design.tile_px)
    held_out = {
        block
        for each in tilesets
        for block in each.table.block[each.table.split.isin(["validation", "test"])]
    }
    tiles = survey(readers, located.dataset.blocks, located.folder, design.block_m, empty=True)
    free = tiles[(tiles.acquisition == first.acquisition) & tiles.block.notna() & ~tiles.block.isin(held_out)]
    chosen = {*names, *_sample(free.tile[free.has_pv], free.tile[~free.has_pv])}
    return _read(readers[0], chosen, source, study.show_imagery)


def data_lessons(located: Located, base: ModelCard, source: str) -> Lessons:
    """All of a data set's first acquisition. Orthophotos are cut into the windows of the model `base`."""
    reader = open_readers(located.acquisitions, base.tile_px, base.tones)[0].covering(
        base.tile_px, base.gsd_m
    )
    has_pv = {cut.tile.name: cut.tile.mask.any() for cut in reader.cuts()}
    with_pv, without = ([name for name in has_pv if has_pv[name] == kind] for kind in (True, False))
    if not with_pv:
        raise StudyError(
            f"{source} has no labelled PV to learn from. Check its labels with `pvlib-sam3 inspect`."
        )
    return _read(reader, _sample(with_pv, without), source, with_places=True)


def _sample(with_pv: Iterable[str], without: Iterable[str]) -> set[str]:
    kept = shuffled(with_pv, "lessons")[:MAX_WITH_PV]
    return {*kept, *shuffled(without, "lessons")[: max(len(kept), MIN_WITHOUT_PV)]}


def _read(reader: Reader, names: Collection[str], source: str, with_places: bool) -> Lessons:
    cuts = sorted(reader.cuts(names, whole=reader.ready_made), key=lambda cut: cut.tile.name)
    corners = [cut.grid.corners(LON_LAT).round(7) for cut in cuts if with_places and cut.grid.crs]
    return Lessons(
        tiles=[cut.tile for cut in cuts],
        gsd_m=reader.gsd_m,
        stretch=list(reader.stretch) if reader.stretch else None,
        source=source,
        seen_pixels=sorted({cut.tile.pixel_digest for cut in cuts}),
        seen_ground=[[*each.min(axis=0).tolist(), *each.max(axis=0).tolist()] for each in corners],
    )


def _resized(tile: Tile, side_px: int) -> Tile:
    """As `map` resamples."""
    own = Grid(Path(tile.name), len(tile.mask), len(tile.mask), Affine.identity(), None)
    grid = replace(own, width=side_px, height=side_px, transform=Affine.scale(own.width / side_px))

    def resampled(pixels: np.ndarray) -> Pixels:
        return resample(lambda window: (pixels[window.toslices()], tile.valid[window.toslices()]), own, grid)

    image, valid = resampled(tile.image)
    mask = resampled(np.dstack([tile.mask * np.uint8(255)] * 3))[0][..., 0] > 127
    return Tile(tile.name, image, mask, valid, object_boxes(mask))
