"""The spatial unit, or block, of each tile: by its place, by its name, or from a table."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pvlib_sam3.data.ground import sharing_ground
from pvlib_sam3.data.listing import RASTER_SUFFIXES, find, name_key
from pvlib_sam3.data.manifest import Blocks, BlockTable
from pvlib_sam3.data.objects import linked_groups
from pvlib_sam3.data.reader import Cut, Reader
from pvlib_sam3.errors import StudyError

EDGE_M = 1e-3  # a tile that ends on a block's edge does not cross it

SEPARATORS = ",;\t|"
HEADER_LINES = 20  # titles and notes may come before the header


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
    rows, places, digests = [], [], []
    for reader in readers:
        for cut in reader.cuts(empty=empty, whole=reader.ready_made):
            corners, prefix = _corners_m(reader, cut, crs)
            low, high = (corners.min(axis=0) + EDGE_M) // block_m, (corners.max(axis=0) - EDGE_M) // block_m
            block = f"{prefix}{int(low[0])}_{int(low[1])}" if (low == high).all() else None
            position = corners.mean(axis=0) if not prefix or len(grids) == 1 else (np.nan, np.nan)
            rows.append(
                (reader.acquisition.name, cut.tile.name, cut.image, cut.tile.mask.any(), block, *position)
            )
            places.append(cut.grid)
            digests.append(cut.tile.pixel_digest if unplaced and cut.tile.image.std() > 1 else None)
    tiles = pd.DataFrame(rows, columns=["acquisition", "tile", "image", "has_pv", "block", "x_m", "y_m"])
    tiles = tiles.astype({"has_pv": bool})
    if tiles.empty:
        return tiles
    if rule and rule.table:
        images = (pair.name for reader in readers for pair in reader.pairs)
        blocks = read_block_table(table_file(folder, rule.table), rule.table, images)
        tiles = tiles.assign(block=tiles.image.map(blocks))
    elif rule:
        tiles = _named_blocks(tiles, rule)
    # Names can put one ground in two blocks. The first tile that shows it keeps its block.
    repeats = tiles.block.groupby(pd.Series(digests)).transform("first").fillna(tiles.block) != tiles.block
    if rule and all(reader.on_one_ground for reader in readers) and (crs or len(readers) == 1):
        earlier, later = sharing_ground(places, crs).T
        names = tiles.block.to_numpy()
        repeats.iloc[
            later[(earlier < later) & pd.notna(names[earlier]) & (names[earlier] != names[later])]
        ] = True
    return tiles.assign(block=tiles.block.mask(repeats))


def _corners_m(reader: Reader, cut: Cut, crs: str | None) -> tuple[np.ndarray, str]:
    """A tile's corners in metres, and the name of its image if each image is its own ground."""
    if crs:
        return cut.grid.corners(crs), ""
    if reader.overlaps:
        return cut.grid.corners() * reader.gsd_m / abs(reader.grids[0].transform.determinant) ** 0.5, ""
    first = np.array([cut.column, -cut.row - reader.tile_px])
    return np.array([first, first + reader.tile_px]) * reader.gsd_m, f"{cut.image}_"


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


def table_file(folder: Path, table: BlockTable) -> Path:
    found = find(folder, table.file, {".csv", ".tsv", ".txt"})
    if not found:
        raise StudyError(f"{folder} has no {table.file}, which the manifest names under `blocks`.")
    return found[0]


def read_block_table(path: Path, table: BlockTable, images: Iterable[str]) -> dict[str, str]:
    """The block of each of the named images that the table lists."""
    blocks: dict[str, str] = {}
    for image, block in _rows(path, [name_key(table.image_column), name_key(table.block_column)]):
        if (file := PureWindowsPath(image)).suffix in RASTER_SUFFIXES:
            image = file.stem
        if image and block and blocks.setdefault(image, block) != block:
            raise StudyError(f"{path} puts {image} in both {blocks[image]} and {block}. Keep one row.")
    keys = {name_key(image): image for image in images}
    unmatched = blocks.keys() - keys.keys()
    for key in sorted(keys.keys() - blocks.keys()):
        if key.lstrip("0") in unmatched:
            raise StudyError(
                f"{path} has {key.lstrip('0')} for the image {keys[key]}. Save that column as text, so that "
                "it keeps its leading zeros."
            )
    listed = {image: blocks[key] for key, image in keys.items() if key in blocks}
    if keys and not listed:
        raise StudyError(
            f"{path} gives a block to none of the images, such as {min(keys.values())}. "
            f"Check its columns {table.image_column} and {table.block_column}."
        )
    return listed


def _rows(path: Path, wanted: list[str]) -> Iterator[list[str]]:
    """The wanted cells of each row below the header, as `name_key` gives them."""
    try:
        lines = [line.rstrip() + "\n" for line in path.read_text(encoding="utf-8-sig").splitlines()]
        start, separator, header = _header(path, lines, wanted)
        rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
        for row in rows:
            cells = _tidy(row)
            if any(cells[len(header) :]):
                raise StudyError(
                    f"Line {start + rows.line_num} of {path} does not fit its header. "
                    f"Quote the cells that hold {separator!r}."
                )
            named = dict(zip(header, cells, strict=False))
            if (values := [named.get(column, "") for column in wanted]) != wanted:  # a repeated header
                yield values
    except (UnicodeDecodeError, csv.Error) as error:
        raise StudyError(f"Cannot read {path}: {error}. Save it as UTF-8 CSV.") from error


def _header(path: Path, lines: list[str], wanted: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the separator and the column names."""
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        for separator in SEPARATORS:
            header = _tidy(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            if all(header.count(column) == 1 for column in wanted):
                return number, separator, header
    first = "".join(lines[:1]).strip()[:200]
    raise StudyError(f"{path} needs the columns {' and '.join(wanted)}, once each; it starts with {first!r}.")


def _tidy(row: list[str]) -> list[str]:
    return [name_key(cell.strip()) for cell in row]
