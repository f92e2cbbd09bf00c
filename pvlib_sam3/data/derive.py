"""The same ground at a coarser resolution or in worse light."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from affine import Affine

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.data.tile_files import read_grid, write_tileset
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Derived
from pvlib_sam3.tile import Tile

MIN_TILE_PX = 16


def write_derived(source: TileSet, derived: Derived, folder: Path) -> None:
    gsd_m = derived.gsd_m or source.gsd_m
    tile_px = round(source.tile_px * source.gsd_m / gsd_m)
    if not MIN_TILE_PX <= tile_px <= source.tile_px:
        raise StudyError(
            f"{derived.name} cannot have {gsd_m:g} m pixels: from {source.acquisition}, gsd_m can be "
            f"{source.gsd_m:g} to {source.gsd_m * source.tile_px / MIN_TILE_PX:g}."
        )

    def tiles() -> Iterator[tuple[Tile, Grid]]:
        for row in source.table.itertuples():
            grid = read_grid(source.folder / row.split, row.tile)
            transform = (
                grid.transform @ Affine.scale(source.tile_px / tile_px) if grid.crs else Affine.identity()
            )
            grid = replace(grid, width=tile_px, height=tile_px, transform=transform)
            yield derive_tile(source.read(row.tile), derived, tile_px), grid

    header = replace(source, folder=folder, acquisition=derived.name, gsd_m=gsd_m, tile_px=tile_px)
    write_tileset(header, source.table, tiles())


def derive_tile(tile: Tile, derived: Derived, tile_px: int) -> Tile:
    """Average by area, then add white haze, scale contrast about mid-grey and apply gamma, in that order."""
    valid = _majority(tile.valid, tile_px)
    mask = _majority(tile.mask, tile_px) & valid
    light = _area_mean(np.moveaxis(tile.image, -1, 0) * tile.valid, tile_px) / 255
    light /= np.where(valid, _area_mean(tile.valid, tile_px), 1)  # nodata must not darken its neighbours
    light = light * (1 - derived.haze) + derived.haze
    light = np.clip((light - 0.5) * derived.contrast + 0.5, 0, 1) ** derived.gamma
    # Means of four pixels often end in .5; the nudge keeps float noise from deciding how they round.
    image = np.ascontiguousarray(np.moveaxis(np.rint(light * 255 + 1e-6) * valid, 0, -1), np.uint8)
    return Tile(tile.name, image, mask, valid, object_boxes(mask))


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
