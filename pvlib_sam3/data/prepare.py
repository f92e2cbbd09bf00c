"""From a study's design to stored, split tiles."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pvlib_sam3.data.blocks import survey, table_file
from pvlib_sam3.data.derived import derive
from pvlib_sam3.data.labels.drawn import side_files
from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.data.rasters import small_block_cache
from pvlib_sam3.data.reader import open_readers
from pvlib_sam3.data.splits import draw_splits
from pvlib_sam3.data.tile_files import write_tileset
from pvlib_sam3.data.tileset import HEADER_FILE, TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Design, Split, Study

FORMAT = 2  # raise it whenever the same inputs would give other tiles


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
        steps = derived.model_dump(exclude=None if derived.blur_m else {"blur_m"})
        key = keys[derived.name] = key_of(keys[derived.source], steps)
        folder = store / f"{design.name}-{derived.name}-{key}"
        is_stored = (folder / HEADER_FILE).exists()  # whole, by an earlier release
        tilesets[derived.name] = (
            TileSet.open(folder) if is_stored else derive(tilesets[derived.source], derived, folder)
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
