"""Any ordinary image as 8-bit RGB and a mask of the pixels that hold data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pvlib_sam3.data.rasters import open_raster, palette_of, read_bands
from pvlib_sam3.errors import StudyError

Bands = tuple[int, int, int]
Stretch = tuple[float, float]  # the raw values that become 0 and 255
SAMPLE_PX = 512
STRETCH_IMAGES = 64
STRETCH_PERCENTILES = (0.1, 99.9)


class Imagery:
    def __init__(self, raster: DatasetReader, bands: Bands | None = None) -> None:
        self.raster = raster
        self.palette = palette_of(raster)
        self.bands = bands or _rgb_bands(raster)
        if max(self.bands) > raster.count:
            raise StudyError(f"{raster.name} has {raster.count} bands, but `bands` asks for {self.bands}.")
        self.alpha = _alpha_band(raster, self.bands)

    def read(self, window: Window, stretch: Stretch | None) -> tuple[np.ndarray, np.ndarray]:
        """(H, W, 3) uint8 RGB, black on nodata, and (H, W) bool, True where there is data."""
        pixels, valid = self.raw(window=window)
        pixels[~valid] = 0
        if stretch:
            low, high = stretch
            pixels = np.rint(np.clip((pixels.astype(np.float32) - low) / (high - low), 0, 1) * 255)
            pixels[~valid] = 0
        return np.ascontiguousarray(pixels, np.uint8), valid

    def raw(self, **part: object) -> tuple[np.ndarray, np.ndarray]:
        bands = list(self.bands)
        pixels = np.moveaxis(read_bands(self.raster, bands, **part), 0, -1)
        if self.palette is not None:
            colours = self.palette[pixels[..., 0]]
            return colours[..., :3], colours[..., 3] > 0
        valid = np.ones(pixels.shape[:2], bool)
        if pixels.dtype.kind == "f":
            valid &= np.isfinite(pixels).all(axis=-1)
        if not {MaskFlags.all_valid, MaskFlags.alpha} & set(self.raster.mask_flag_enums[bands[0] - 1]):
            # A pixel is nodata only if every band is: pure red is 255 0 0.
            valid &= self.raster.read_masks(bands, **part).any(axis=0)
        if self.alpha:
            valid &= read_bands(self.raster, self.alpha, **part) > 0
        return pixels, valid


def common_stretch(paths: Sequence[Path], bands: Bands | None) -> Stretch:
    """One stretch for all images and bands of an acquisition, so that tiles keep their relative tones."""
    samples = []
    for path in paths[:: -(-len(paths) // STRETCH_IMAGES)]:
        with open_raster(path) as raster:
            pixels, valid = Imagery(raster, bands).raw(out_shape=_sample_shape(raster))
        samples.append(pixels[valid].ravel())
    values = np.concatenate(samples)
    low, high = np.percentile(values, STRETCH_PERCENTILES) if values.size else (0, 0)
    if not high > low:
        raise StudyError(f"{paths[0]} is blank, as is the rest of its acquisition. Check `bands` and nodata.")
    return float(low), float(high)


def unpadded(image: np.ndarray) -> np.ndarray:
    """(H, W) bool, False on the wholly black rows and columns at the bottom and right."""
    lit = image.max(axis=-1) > 0
    rows, columns = (np.logical_or.accumulate(lit.any(axis=axis)[::-1])[::-1] for axis in (1, 0))
    return np.outer(rows, columns)


def _rgb_bands(raster: DatasetReader) -> Bands:
    tags = [tag.name for tag in raster.colorinterp]
    if {"red", "green", "blue"} <= set(tags):
        return tags.index("red") + 1, tags.index("green") + 1, tags.index("blue") + 1
    if raster.count > 4:
        raise StudyError(
            f"{raster.name} has {raster.count} bands and no colour tags. "
            "Name red, green and blue in the manifest, as in `bands: [3, 2, 1]`."
        )
    return (1, 2, 3) if raster.count >= 3 else (1, 1, 1)


def _alpha_band(raster: DatasetReader, bands: Bands) -> int | None:
    """Infrared is often tagged as alpha. True alpha is opaque nearly wherever it is not clear."""
    for band, tag in enumerate(raster.colorinterp, start=1):
        if tag.name == "alpha" and band not in bands:
            sample = read_bands(raster, band, out_shape=_sample_shape(raster))
            shown = sample[sample > 0]
            if not shown.size or np.mean(shown == shown.max()) > 0.5:
                return band
    return None


def _sample_shape(raster: DatasetReader) -> tuple[int, int]:
    return min(raster.height, SAMPLE_PX), min(raster.width, SAMPLE_PX)
