"""The spatial unit, or block, that each tile belongs to."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pvlib_sam3.data.block_table import read_block_table, table_file
from pvlib_sam3.data.manifest import Blocks
from pvlib_sam3.data.objects import linked_groups
from pvlib_sam3.data.reader import Reader
from pvlib_sam3.errors import StudyError

EDGE_M = 1e-3  # a tile that ends on a block's edge does not cross it


def survey(
    readers: list[Reader], rule: Blocks | None, folder: Path, block_m: float, empty: bool
) -> pd.DataFrame:
    """A row per tile: `acquisition, tile, image, has_pv, block`, and its position `x_m, y_m` if known.

    `block` is missing for a tile that belongs to no single block. Such a tile is in no split.
    """
    grids = [grid for reader in readers for grid in reader.grids]
    unplaced = next((grid for grid in grids if grid.crs is None), None)
    crs = None if unplaced else grids[0].utm_crs()
    if unplaced and not rule and (len(readers) > 1 or readers[0].ready_made):
        raise StudyError(
            f"{unplaced.path} has no georeference, so nothing shows which tiles share ground. "
            "Give the data set a `blocks` rule in the manifest, or the acquisition a `crs`."
        )
    rows = []
    for reader in readers:
        for cut in reader.cuts(empty=empty):
            if crs:
                corners, prefix = cut.grid.corners(crs), ""
            else:  # a lone acquisition with no georeference: each orthophoto is its own ground
                first = np.array([cut.column, -cut.row - reader.tile_px])
                corners, prefix = np.array([first, first + reader.tile_px]) * reader.gsd_m, f"{cut.image}_"
            low, high = (corners.min(axis=0) + EDGE_M) // block_m, (corners.max(axis=0) - EDGE_M) // block_m
            block = f"{prefix}{int(low[0])}_{int(low[1])}" if (low == high).all() else None
            position = corners.mean(axis=0) if crs or len(grids) == 1 else (np.nan, np.nan)
            rows.append(
                (reader.acquisition.name, cut.tile.name, cut.image, cut.tile.mask.any(), block, *position)
            )
    tiles = pd.DataFrame(rows, columns=["acquisition", "tile", "image", "has_pv", "block", "x_m", "y_m"])
    tiles = tiles.astype({"has_pv": bool})
    if rule and rule.table:
        images = (pair.name for reader in readers for pair in reader.pairs)
        blocks = read_block_table(table_file(folder, rule.table), rule.table, images)
        return tiles.assign(block=tiles.image.map(blocks))
    return _named_blocks(tiles, rule) if rule and len(tiles) else tiles


def _named_blocks(tiles: pd.DataFrame, rule: Blocks) -> pd.DataFrame:
    assert rule.pattern
    groups = []
    for image in tiles.image:
        if not (match := rule.pattern.match(image)):
            raise StudyError(f"The image {image} does not match the `blocks` pattern {rule.pattern.pattern}.")
        groups.append(match.groupdict())
    parts = pd.DataFrame(groups)
    if {"x", "y"} <= set(parts):
        tiles = tiles.assign(x_m=parts.x.map(float) * rule.unit_m[0], y_m=parts.y.map(float) * rule.unit_m[1])
    if not rule.link_m:
        return tiles.assign(block=parts.block)
    near = KDTree(tiles[["x_m", "y_m"]]).query_pairs(rule.link_m, output_type="ndarray")
    return tiles.assign(block=tiles.image.groupby(linked_groups(len(tiles), near)).transform("min"))
