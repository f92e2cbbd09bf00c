"""From a study's design to stored, split tiles, and to their coarser or hazier versions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from affine import Affine

from pvlib_sam3.data.blocks import survey, table_file
from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.labels.drawn import side_files
from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.data.rasters import small_block_cache
from pvlib_sam3.data.reader import open_readers
from pvlib_sam3.data.splits import draw_splits
from pvlib_sam3.data.tile_files import read_grid, write_tileset
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Derived, Design, Split, Study
from pvlib_sam3.tile import Tile

FORMAT = 2  # raise it whenever the same inputs would give other tiles

MIN_TILE_PX = 16


def prepare(study: Study, design: Design) -> list[TileSet]:
    """The design's acquisitions in manifest order, then the derived ones. Stored tiles are reused."""
    names = acquisition_names(study, design)
    located = locate(design.name, study)
    selection = study.selection.split if study.selection and design.name == study.data.name else None
    store = study.work_dir / "tiles"
    settings, files = _settings(located, design, selection), fingerprint(_files(located))
    key, format_1_key = key_of(FORMAT, *settings, files), key_of(1, *settings, [file[:3] for file in files])
    earlier = store / f"{design.name}-{format_1_key}"
    folder = build_once(store / f"{design.name}-{key}", partial(_cut, located, design, selection, earlier))
    tilesets = {name: TileSet.open(folder / name) for name in located.dataset.names}
    keys = dict.fromkeys(tilesets, key)
    for derived in design.derived:
        key = keys[derived.name] = key_of(keys[derived.source], derived.model_dump())
        build = partial(write_derived, tilesets[derived.source], derived)
        tilesets[derived.name] = TileSet.open(
            build_once(store / f"{design.name}-{derived.name}-{key}", build)
        )
    return [tilesets[name] for name in names]


def _settings(located: Located, design: Design, selection: Split | None) -> list[Any]:
    return [
        located.dataset.model_dump(
            mode="json", include={"label", "blocks", "acquisitions", "generate"}, exclude_defaults=True
        ),
        design.model_dump(include={"name", "split", "split_seed", "tile_px", "block_m", "empty_share"}),
        selection.model_dump() if selection else None,
    ]


def _files(located: Located) -> set[Path]:
    files = located.files | side_files(located.files)
    if (rule := located.dataset.blocks) and rule.table:
        files.add(table_file(located.folder, rule.table))
    return files


def _stored_split(folder: Path, tiles: pd.DataFrame, acquisitions: list[str]) -> pd.DataFrame | None:
    """The split of tiles of format 1, so that runs on them stay valid. None if it no longer holds."""
    if not folder.is_dir():
        return None
    stored = pd.concat(TileSet.open(folder / name).table.assign(acquisition=name) for name in acquisitions)
    drawn = tiles.dropna(subset="block").merge(stored[["acquisition", "tile", "split"]])
    return drawn if len(drawn) == len(stored) and drawn.groupby("block").split.nunique().max() == 1 else None


def _cut(located: Located, design: Design, selection: Split | None, earlier: Path, folder: Path) -> None:
    dataset = located.dataset
    with small_block_cache():
        readers = open_readers(located.acquisitions, design.tile_px)
        headers = [
            TileSet(
                folder=folder / name,
                dataset=design.name,
                acquisition=name,
                origin=name,
                label=dataset.display_name(design.name),
                generated=dataset.generate is not None,
                gsd_m=reader.gsd_m,
                tile_px=reader.tile_px,
                stretch=list(reader.stretch) if reader.stretch else None,
            )
            for name, reader in zip(dataset.names, readers, strict=True)
        ]
        tiles = survey(readers, dataset.blocks, located.folder, design.block_m, design.empty_share > 0)
        if (drawn := _stored_split(earlier, tiles, dataset.names)) is None:
            drawn = draw_splits(tiles, dataset.names, design, selection)
        for header, reader in zip(headers, readers, strict=True):
            plan = drawn[drawn.acquisition == header.acquisition]
            cuts = reader.cuts(set(plan.tile), whole=reader.ready_made)
            write_tileset(header, plan, ((cut.tile, cut.grid) for cut in cuts))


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
