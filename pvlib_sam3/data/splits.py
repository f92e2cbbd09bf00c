"""Splitting the ground once, block by block, for all acquisitions."""

import numpy as np
import pandas as pd

from pvlib_sam3.data.tileset import MAIN_SPLITS, TileSet, shuffled
from pvlib_sam3.errors import StudyError
from pvlib_sam3.metrics import MIN_EFFECTIVE_BLOCKS, effective_blocks
from pvlib_sam3.study import Design, Split

ATTEMPTS = 200
MIN_TEST_BLOCKS = 3
CROWDED = 0.75  # a split that takes this share of the tiles already covers the ground


def draw_splits(
    tiles: pd.DataFrame,
    acquisitions: list[str],
    design: Design,
    selection: Split | None,
    compact: bool = False,
) -> pd.DataFrame:
    """The tiles that are used, with their `split`, from rows of `acquisition, tile, has_pv, block`.

    Each part gets the fewest blocks that fill it, the main parts first. Where that leaves much ground
    over, the spare blocks are dealt out too, and each part draws from its blocks in turn.
    `compact` stops at the fewest blocks, which is the split that tiles of format 1 have.
    """
    placed = tiles[tiles.block.notna()]
    kinds = pd.MultiIndex.from_product([acquisitions, [True, False]])
    counts = placed.groupby(["block", "acquisition", "has_pv"]).size().unstack([1, 2], fill_value=0)
    counts = free = counts.reindex(columns=kinds, fill_value=0)
    regions: dict[str, list[str]] = {}
    needs: dict[str, np.ndarray] = {}
    for prefix, sizes in (("", design.split), ("selection_", selection)):
        if sizes is None:
            continue
        wanted = {}
        for split, size in sizes.model_dump().items():
            n_empty = min(round(size * design.empty_share), max(size - 1, 0))
            wanted[prefix + split] = np.tile([size - n_empty, n_empty], len(acquisitions))
        if (allotted := _allot(free, wanted, design.split_seed, 0 if compact else MIN_TEST_BLOCKS)) is None:
            raise StudyError(_shortage(design, prefix, free, wanted, len(tiles) - len(placed)))
        regions, needs = regions | allotted, needs | wanted
        free = free.drop([block for blocks in allotted.values() for block in blocks])
    used = sum(needs[split] for split in MAIN_SPLITS) / np.maximum(counts.sum().to_numpy(), 1)
    if spread := not compact and (used.max() < CROWDED or len(regions["test"]) < MIN_TEST_BLOCKS):
        _deal(free, regions, needs, design.split_seed)
    drawn = []
    for split, blocks in regions.items():
        region = placed[placed.block.isin(blocks)]
        for (acquisition, has_pv), size in zip(kinds, needs[split], strict=True):
            pool = region[(region.acquisition == acquisition) & (region.has_pv == has_pv)]
            order = pool.set_index("tile").block[shuffled(pool.tile, "draw", design.split_seed)]
            if spread:
                order = order.groupby(order).cumcount().sort_values(kind="stable")
            drawn.append(pool[pool.tile.isin(order.index[:size])].assign(split=split))
    return pd.concat(drawn).sort_index()


def lacks_intervals(tiles: TileSet) -> str:
    """A sentence with the remedy if the test's PV is on too few blocks for an interval, or else nothing."""
    pv_px = tiles.table[tiles.table.split == "test"].groupby("block").pv_px.sum()
    if (effective := effective_blocks(pv_px)) >= MIN_EFFECTIVE_BLOCKS:
        return ""
    return (
        f"The test tiles of {tiles.dataset}/{tiles.acquisition} lie in {len(pv_px)} blocks, which count as "
        f"{effective:.1f} by their PV area. An interval needs {MIN_EFFECTIVE_BLOCKS}, so no claim can "
        "be tested on them. Lower block_m (or give a finer `blocks` rule), lower split.train, or add imagery."
    )


def check_no_leak(source: TileSet, target: TileSet) -> None:
    """Refuse a transfer whose source has seen the ground or the images that the target is scored on."""
    pair = " cannot be the source for ".join(f"{s.dataset}/{s.acquisition}" for s in (source, target))
    remedy = "Name another transfer_source."
    if (source.dataset, source.origin) == (target.dataset, target.origin):
        raise StudyError(f"{pair}: both come from the images of {source.origin}. {remedy}")
    trained = source.table[source.table.split == "train"]
    scored = target.table[target.table.split.isin(["validation", "test"])]
    seen = scored.origin_digest.isin(trained.origin_digest).to_numpy()
    if source.dataset == target.dataset:
        seen = seen | scored.block.isin(trained.block).to_numpy()
    else:
        west, south, east, north = trained[["west", "south", "east", "north"]].to_numpy().T
        seen = seen | [
            ((west < t.east) & (t.west < east) & (south < t.north) & (t.south < north)).any()
            for t in scored.itertuples()
        ]
    if seen.any():
        raise StudyError(
            f"{pair}: it trains on the ground of {seen.sum()} validation or test tiles. {remedy}"
        )


def _allot(
    counts: pd.DataFrame, needs: dict[str, np.ndarray], seed: int, test_blocks: int
) -> dict[str, list[str]] | None:
    """Blocks for each split. Of several seeded orders, the first that leaves the most tiles over wins,
    among those with `test_blocks` or more for the test if there are any.
    """
    total, available = sum(needs.values(), np.array(0)), counts.sum().to_numpy()
    if (available < total).any():
        return None
    scarcest = int(np.argmax(total / np.maximum(available, 1)))
    supply = dict(zip(counts.index, counts.to_numpy(), strict=True))
    best, least = None, (True, np.inf)
    for attempt in range(ATTEMPTS):
        regions = _fill(shuffled(supply, seed, attempt), supply, needs, scarcest)
        if regions is not None:
            used = sum(supply[block][scarcest] for blocks in regions.values() for block in blocks)
            cost = ("test" in regions and len(regions["test"]) < test_blocks, used)
            if cost < least:
                best, least = regions, cost
            if cost == (False, total[scarcest]):
                break
    return best


def _fill(
    order: list[str], supply: dict[str, np.ndarray], needs: dict[str, np.ndarray], scarcest: int
) -> dict[str, list[str]] | None:
    """First take blocks that waste none of the scarcest tiles, then any that are still needed."""
    regions: dict[str, list[str]] = {split: [] for split in needs}
    short = dict(needs)
    for exact in (True, False):
        for split, blocks in regions.items():
            for block in order:
                if not short[split].any():
                    break
                fits = 0 < supply[block][scarcest] <= short[split][scarcest]
                if fits if exact else np.minimum(supply[block], short[split]).any():
                    blocks.append(block)
                    short[split] = np.maximum(short[split] - supply[block], 0)
            taken = set(blocks)
            order = [block for block in order if block not in taken]
    return None if any(need.any() for need in short.values()) else regions


def _deal(
    spare: pd.DataFrame, regions: dict[str, list[str]], needs: dict[str, np.ndarray], seed: int
) -> None:
    """Give each spare block to the part that has the fewest for its size, once the test has enough."""
    sizes = {split: need.sum() for split, need in needs.items() if need.any()}
    has_pv = spare.xs(True, axis=1, level=1).any(axis=1)
    for block in sorted(shuffled(spare.index, "deal", seed), key=lambda block: not has_pv[block]):
        poorest = min(sizes, key=lambda split: (len(regions[split]) + 0.5) / sizes[split])
        regions["test" if len(regions["test"]) < MIN_TEST_BLOCKS else poorest].append(block)


def _shortage(
    design: Design, prefix: str, counts: pd.DataFrame, needs: dict[str, np.ndarray], homeless: int
) -> str:
    stock = "; ".join(
        f"{acquisition} has {counts[acquisition, has_pv].sum()} tiles {'with' if has_pv else 'without'} PV "
        f"in {np.count_nonzero(counts[acquisition, has_pv])} blocks and needs {' + '.join(map(str, need))}"
        for (acquisition, has_pv), need in zip(
            counts.columns, np.transpose(list(needs.values())), strict=True
        )
        if need.any()
    )
    what = "for prompt selection once the main split is drawn" if prefix else "for its split"
    lost = f" {homeless} more tiles cross a block's edge or have no block." if homeless else ""
    return (
        f"{design.name} has too few tiles or blocks {what}: {stock}.{lost} A block serves one split only. "
        f"Lower {'selection.' if prefix else ''}split, or change block_m or tile_px."
    )
