"""A table that gives each image its block, as a person or a spreadsheet saved it."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from pvlib_sam3.data.listing import RASTER_SUFFIXES, find, name_key
from pvlib_sam3.data.manifest import BlockTable
from pvlib_sam3.errors import StudyError

SEPARATORS = ",;\t|"
HEADER_LINES = 20  # titles and notes may come before the header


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
