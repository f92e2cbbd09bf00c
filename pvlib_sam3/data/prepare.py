"""From a study's design to stored, split tiles."""

from functools import partial
from pathlib import Path

from pvlib_sam3.data.blocks import survey, table_file
from pvlib_sam3.data.derive import write_derived
from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.locate import Located, locate
from pvlib_sam3.data.manifest import acquisition_names
from pvlib_sam3.data.rasters import small_block_cache
from pvlib_sam3.data.reader import Reader
from pvlib_sam3.data.splits import draw_splits
from pvlib_sam3.data.tile_files import write_tileset
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Design, Split, Study

FORMAT_VERSION = 1  # raise it whenever the same inputs would be stored differently


def prepare(study: Study, design: Design) -> list[TileSet]:
    """The design's acquisitions in manifest order, then the derived ones. Stored tiles are reused."""
    names = acquisition_names(study, design)
    located = locate(design.name, study)
    selection = study.selection.split if study.selection and design.name == study.data.name else None
    store = study.work_dir / "tiles"
    key = _key(located, design, selection)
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


def _key(located: Located, design: Design, selection: Split | None) -> str:
    files = {
        path
        for _, pairs in located.acquisitions
        for pair in pairs
        for path in (pair.image, *pair.labels)
        if path
    }
    if (rule := located.dataset.blocks) and rule.table:
        files.add(table_file(located.folder, rule.table))
    return key_of(
        FORMAT_VERSION,
        located.dataset.model_dump(
            mode="json", include={"label", "blocks", "acquisitions", "generate"}, exclude_defaults=True
        ),
        design.model_dump(include={"name", "split", "split_seed", "tile_px", "block_m", "empty_share"}),
        selection.model_dump() if selection else None,
        fingerprint(files),
    )


def _cut(located: Located, design: Design, selection: Split | None, folder: Path) -> None:
    dataset = located.dataset
    with small_block_cache():
        readers = [Reader(pairs, acquisition, design.tile_px) for acquisition, pairs in located.acquisitions]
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
        drawn = draw_splits(tiles, dataset.names, design, selection)
        for header, reader in zip(headers, readers, strict=True):
            plan = drawn[drawn.acquisition == header.acquisition]
            write_tileset(header, plan, ((cut.tile, cut.grid) for cut in reader.cuts(set(plan.tile))))
