"""From a study's design to stored, split tiles."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pvlib_sam3.data.blocks import survey, table_file
from pvlib_sam3.data.derive import write_derived
from pvlib_sam3.data.labels.drawn import side_files
from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.data.rasters import small_block_cache
from pvlib_sam3.data.reader import open_readers
from pvlib_sam3.data.splits import draw_splits
from pvlib_sam3.data.tile_files import write_tileset
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Design, Split, Study

FORMAT = 2  # raise it whenever the same inputs would give other tiles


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
