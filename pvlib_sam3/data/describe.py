"""The paper's Table I for prepared tiles, and measures of their light."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import ndimage, special

from pvlib_sam3.data.objects import object_sizes_px
from pvlib_sam3.data.tileset import MAIN_SPLITS, TileSet
from pvlib_sam3.files import remembered
from pvlib_sam3.tile import Tile

CACHE_FILE = "description-1.json"  # the number is the format's version
IDENTITY = ("dataset", "label", "acquisition", "origin", "generated", "gsd_m")

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
DARK_CHANNEL_M = 4.5  # in metres, so that the window covers the same ground at any resolution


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
    valid_counts: list[int] = []

    def tiles() -> Iterator[Tile]:  # one pass serves both the sizes and the radiometry
        for tile in map(tileset.read, table.tile):
            sizes_px.extend(object_sizes_px(tile.mask))
            valid_counts.append(int(np.count_nonzero(tile.valid)))
            yield tile

    light = radiometry(tiles(), tileset.gsd_m)
    pv_px, valid_px, pixel_m2 = int(sum(sizes_px)), sum(valid_counts), tileset.gsd_m**2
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


def radiometry(tiles: Iterable[Tile], gsd_m: float) -> dict[str, float]:
    """Pooled over all pixels that hold data.

    `brightness`, `contrast` and `entropy_bits` are the mean, standard deviation and entropy of luma, and
    `dynamic_range` its span from the 1st to the 99th percentile. `saturation` is the mean of HSV's.
    `haze` is the mean dark channel: the darkest band value near each pixel, which haze lifts.
    """
    histogram = np.zeros(256)
    saturation = dark = 0.0
    window_px = 2 * round((DARK_CHANNEL_M / gsd_m - 1) / 2) + 1
    for tile in tiles:
        red, green, blue = np.moveaxis(tile.image, -1, 0)
        low, high = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
        histogram += np.bincount(np.rint(tile.image @ LUMA).astype(np.uint8)[tile.valid], minlength=256)
        saturation += ((high - low) / np.maximum(high, 1))[tile.valid].sum()
        dark += ndimage.minimum_filter(np.where(tile.valid, low, 255), window_px)[tile.valid].sum() / 255
    levels, pixels = np.arange(256) / 255, histogram.sum()
    brightness = np.average(levels, weights=histogram)
    darkest, brightest = np.quantile(levels, [0.01, 0.99], weights=histogram, method="inverted_cdf")
    return {
        "brightness": float(brightness),
        "contrast": float(np.average((levels - brightness) ** 2, weights=histogram) ** 0.5),
        "dynamic_range": float(brightest - darkest),
        "saturation": float(saturation / pixels),
        "entropy_bits": float(special.entr(histogram / pixels).sum() / np.log(2)),
        "haze": float(dark / pixels),
    }
