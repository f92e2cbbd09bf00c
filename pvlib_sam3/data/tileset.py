"""The prepared tiles of one acquisition."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of
from pvlib_sam3.tile import Tile

MAIN_SPLITS = ("train", "validation", "test")
SPLITS = (*MAIN_SPLITS, *(f"selection_{split}" for split in MAIN_SPLITS))
HEADER_FILE, TABLE_FILE = "tileset.json", "tiles.parquet"


@dataclass(frozen=True)
class TileSet:
    folder: Path
    dataset: str = field(compare=False)
    acquisition: str = field(compare=False)
    origin: str = field(compare=False)  # the acquisition it is derived from, or its own name
    label: str = field(compare=False)
    generated: bool = field(compare=False)
    gsd_m: float = field(compare=False)
    tile_px: int = field(compare=False)
    stretch: list[float] | None = field(default=None, compare=False)  # raw values that became 0 and 255
    format: int = field(default=1, compare=False)

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, **json.loads((folder / HEADER_FILE).read_bytes()))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per tile, in order of name.

        `tile, split, block, digest, pixel_digest, n_objects, pv_px, valid_px`; `origin_digest`, the
        `pixel_digest` of the underived tile; and where known its position `x_m, y_m` and its bounds in
        degrees, `west, south, east, north`.
        """
        return pd.read_parquet(self.folder / TABLE_FILE)

    def names(self, split: str) -> list[str]:
        if split not in SPLITS:
            raise StudyError(f"There is no split {split!r}; the splits are {', '.join(SPLITS)}.")
        return self.table.tile[self.table.split == split].tolist()

    def subset(self, split: str, n: int, seed: int) -> list[str]:
        """The first `n` tiles of one seeded order, so a smaller subset is the start of a larger one."""
        names = self.names(split)
        if not 0 <= n <= len(names):
            raise StudyError(f"{self.dataset}/{self.acquisition} has {len(names)} {split} tiles, not {n}.")
        return shuffled(names, "subset", seed)[:n]

    def read(self, name: str) -> Tile:
        from pvlib_sam3.data.tile_files import read_tile  # here, so that only reading needs rasterio

        split, digest = self._index[name]
        try:
            tile = read_tile(self.folder / split, name)
            if tile.digest != digest:
                raise StudyError("it has changed since it was prepared")
        except (StudyError, OSError, ValueError) as error:
            raise StudyError(
                f"Cannot read the tile {name}: {error}. Delete {self.folder} to have it prepared again."
            ) from error
        return tile

    def seen(self, names: Iterable[str], with_places: bool) -> tuple[list[str], list[list[float]]]:
        """A model card's `seen_pixels` and `seen_ground`, for a training on these tiles."""
        rows = self.table[self.table.tile.isin(list(names))]
        places = rows[["west", "south", "east", "north"]].dropna().round(7).to_numpy().tolist()
        return sorted({*rows.pixel_digest, *rows.origin_digest}), places if with_places else []

    def read_split(self, split: str) -> list[Tile]:
        return [self.read(name) for name in self.names(split)]

    @cached_property
    def _index(self) -> dict[str, tuple[str, str]]:
        return {row.tile: (row.split, row.digest) for row in self.table.itertuples()}


def shuffled(names: Iterable[str], *seed: int | str) -> list[str]:
    """A seeded order that depends on neither the order given nor the version of a random generator."""
    return sorted(names, key=lambda name: key_of(*seed, name))
