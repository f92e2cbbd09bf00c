"""From a study's design to stored, split tiles, and to their coarser or hazier versions."""

from collections.abc import Iterator
from contextlib import suppress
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
    key = key_of(FORMAT, *_settings(located, design, selection), fingerprint(_files(located)))
    folder = build_once(store / f"{design.name}-{key}", partial(_cut, located, design, selection))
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


def _split(
    tiles: pd.DataFrame, names: list[str], design: Design, selection: Split | None, store: Path
) -> pd.DataFrame:
    draw, stored = partial(draw_splits, tiles, names, design, selection), _format_1_splits(store, names)
    with suppress(StudyError):
        if stored and _members(compact := draw(compact=True)) in stored:
            return compact  # so that the runs on those tiles stay valid
    with suppress(StudyError):  # a test of several blocks can leave too few for prompt selection
        return draw()
    return draw(compact=True)


def _format_1_splits(store: Path, acquisitions: list[str]) -> list[set[tuple[str, str, str]]]:
    splits = []
    for folder in store.iterdir():
        with suppress(OSError):  # it holds other acquisitions
            tilesets = [TileSet.open(folder / name) for name in acquisitions]
            if tilesets[0].format == 1:
                splits.append(
                    _members(pd.concat(each.table.assign(acquisition=each.acquisition) for each in tilesets))
                )
    return splits


def _members(split: pd.DataFrame) -> set[tuple[str, str, str]]:
    return set(zip(split.acquisition, split.tile, split.split, strict=True))


def _cut(located: Located, design: Design, selection: Split | None, folder: Path) -> None:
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
                format=FORMAT,
                stretch=list(reader.stretch) if reader.stretch else None,
            )
            for name, reader in zip(dataset.names, readers, strict=True)
        ]
        tiles = survey(readers, dataset.blocks, located.folder, design.block_m, design.empty_share > 0)
        drawn = _split(tiles, dataset.names, design, selection, folder.parent)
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
