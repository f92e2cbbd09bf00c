"""Measures of an acquisition's RGB intensity distribution. Intensities run from 0 to 1."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage, special

from pvlib_sam3.tile import Tile

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
DARK_CHANNEL_M = 4.5  # in metres, so that the window covers the same ground at any resolution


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
