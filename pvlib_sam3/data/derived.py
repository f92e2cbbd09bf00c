"""Coarser, blurred or hazier versions of an acquisition. A tile is made when it is read, and never stored."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of
from pvlib_sam3.study import Derived
from pvlib_sam3.tile import Tile

MIN_TILE_PX = 16


@dataclass(frozen=True, kw_only=True)
class DerivedTiles(TileSet):
    source: TileSet = field(compare=False)
    derived: Derived = field(compare=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The source's, without its counts. A digest stands for the source tile and what is done to it."""
        steps = key_of(self.format, self.tile_px, self.derived.model_dump(exclude={"name", "source"}))
        table = self.source.table.drop(columns=["n_objects", "pv_px", "valid_px"], errors="ignore")
        return table.assign(digest=table.digest + steps, pixel_digest=table.origin_digest)

    def read(self, name: str) -> Tile:
        return derive_tile(self.source.read(name), self.derived, self.tile_px, self.gsd_m)


def derive(source: TileSet, derived: Derived, folder: Path) -> TileSet:
    """`folder` holds only what is remembered about the tiles."""
    gsd_m = derived.gsd_m or source.gsd_m
    tile_px = round(source.tile_px * source.gsd_m / gsd_m)
    if not MIN_TILE_PX <= tile_px <= source.tile_px:
        raise StudyError(
            f"{derived.name} cannot have {gsd_m:g} m pixels: from {source.acquisition}, gsd_m can be "
            f"{source.gsd_m:g} to {source.gsd_m * source.tile_px / MIN_TILE_PX:g}."
        )
    return DerivedTiles(
        *(folder, source.dataset, derived.name, source.origin, source.label, source.generated),
        *(gsd_m, tile_px, source.stretch, source.format),
        source=source,
        derived=derived,
    )


def derive_tile(tile: Tile, derived: Derived, tile_px: int, gsd_m: float) -> Tile:
    """Average by area, blur, add white haze, scale contrast about mid-grey and apply gamma, in that order."""
    if tile_px == len(tile.mask) and not derived.blur_m:
        image = _toned(np.arange(256) / 255, derived).take(tile.image) * tile.valid[..., None]
        return Tile(tile.name, image, tile.mask, tile.valid, object_boxes(tile.mask))

    def smoothed(squares: np.ndarray) -> np.ndarray:
        means = _area_mean(squares, tile_px)
        return (
            ndimage.gaussian_filter(means, derived.blur_m / gsd_m, axes=(-2, -1)) if derived.blur_m else means
        )

    whole = tile.valid.all()
    valid = np.ones((tile_px, tile_px), bool) if whole else _majority(tile.valid, tile_px)
    mask = _majority(tile.mask, tile_px) & valid
    light = smoothed(np.moveaxis(tile.image, -1, 0) * tile.valid) / 255
    if not whole:
        light /= np.where(valid, smoothed(tile.valid), 1)  # nodata must not darken its neighbours
    image = np.ascontiguousarray(np.moveaxis(_toned(light, derived) * valid, 0, -1))
    return Tile(tile.name, image, mask, valid, object_boxes(mask))


def _toned(light: np.ndarray, derived: Derived) -> np.ndarray:
    """From 0..1 to uint8."""
    if (derived.haze, derived.contrast, derived.gamma) != (0, 1, 1):
        light = light * (1 - derived.haze) + derived.haze
        light = np.clip((light - 0.5) * derived.contrast + 0.5, 0, 1) ** derived.gamma
    # Means of four pixels often end in .5; the nudge keeps float noise from deciding how they round.
    return np.rint(light * 255 + 1e-6).astype(np.uint8)


def _majority(mask: np.ndarray, size_px: int) -> np.ndarray:
    """Ties follow the central source pixel: settling them all one way would grow or shrink every object."""
    share = _area_mean(mask, size_px)
    centres = (2 * np.arange(size_px) + 1) * len(mask) // (2 * size_px)
    return np.where(np.abs(share - 0.5) < 1e-9, mask[np.ix_(centres, centres)], share > 0.5)


def _area_mean(squares: np.ndarray, size_px: int) -> np.ndarray:
    if squares.shape[-1] == size_px:
        return squares.astype(float)
    weights = _overlaps(squares.shape[-1], size_px)
    return weights @ squares.astype(float) @ weights.T


@cache
def _overlaps(source_px: int, size_px: int) -> np.ndarray:
    """(size_px, source_px): the share of each new pixel that each source pixel covers."""
    edges = np.linspace(0, source_px, size_px + 1)[:, None]
    starts = np.arange(source_px)
    lengths = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return lengths.clip(0) * size_px / source_px
