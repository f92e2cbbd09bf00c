"""The paper's Table I for prepared tiles."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from pvlib_sam3.data.objects import object_sizes_px
from pvlib_sam3.data.radiometry import radiometry
from pvlib_sam3.data.tileset import MAIN_SPLITS, TileSet
from pvlib_sam3.files import remembered
from pvlib_sam3.tile import Tile

CACHE_FILE = "description-1.json"  # the number is the format's version
IDENTITY = ("dataset", "label", "acquisition", "origin", "generated", "gsd_m")


def describe(tilesets: Sequence[TileSet]) -> pd.DataFrame:
    """A row per acquisition, over its train, validation and test tiles, with nodata left out.

    An object that a tile's edge cuts counts as its parts, since that is what a model is shown.
    `background_ratio` is the number of background pixels per PV pixel.
    """
    return pd.DataFrame(
        {name: getattr(tileset, name) for name in IDENTITY}
        | remembered(tileset.folder / CACHE_FILE, partial(_measure, tileset))
        for tileset in tilesets
    )


def _measure(tileset: TileSet) -> dict[str, float]:
    table = tileset.table[tileset.table.split.isin(MAIN_SPLITS)]
    sizes_px: list[float] = []

    def tiles() -> Iterator[Tile]:  # one pass serves both the sizes and the radiometry
        for tile in map(tileset.read, table.tile):
            sizes_px.extend(object_sizes_px(tile.mask))
            yield tile

    light = radiometry(tiles(), tileset.gsd_m)
    pv_px, valid_px, pixel_m2 = int(table.pv_px.sum()), int(table.valid_px.sum()), tileset.gsd_m**2
    quartiles = dict(
        zip(("median", "q1", "q3"), np.percentile(sizes_px or [np.nan], [50, 25, 75]), strict=True)
    )
    return {
        "tiles": len(table),
        "mapped_area_km2": valid_px * pixel_m2 / 1e6,
        "objects": len(sizes_px),
        **{f"{name}_m2": size * pixel_m2 for name, size in quartiles.items()},
        **{f"{name}_px": size for name, size in quartiles.items()},
        "foreground_fraction": pv_px / valid_px,
        "background_ratio": (valid_px - pv_px) / pv_px if pv_px else np.nan,
        **light,
    }
