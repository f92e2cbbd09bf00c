"""Any ordinary image as 8-bit RGB and a mask of the pixels that hold data."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from pvlib_sam3.data.rasters import open_raster, orientation_of, palette_of, read_bands, read_upright
from pvlib_sam3.errors import StudyError

Bands = tuple[int, int, int]
Stretch = tuple[float, float]  # the raw values that become 0 and 255
SAMPLE_PX = 512
STRETCH_IMAGES = 64
STRETCH_PERCENTILES = (0.1, 99.9)
COLOURS = ("red", "green", "blue")
COLLAR_NOISE = 12  # how far JPEG moves black or white
COLLAR_REACH_PX = 16  # and how far it smears their edge
_BANDS_REMEDY = "Number red, green and blue, as in `bands: [3, 2, 1]` in the manifest, or with --bands 3 2 1."


class Imagery:
    def __init__(self, raster: DatasetReader, bands: Bands | None = None) -> None:
        self.raster = raster
        self.palette, self.orientation = palette_of(raster), orientation_of(raster)
        self.bands = bands or _rgb_bands(raster)
        if max(self.bands) > raster.count:
            raise StudyError(f"{raster.name} has {raster.count} bands, but `bands` asks for {self.bands}.")
        self.alpha = _alpha_band(raster, self.bands)

    def read(self, window: Window, stretch: Stretch | None) -> tuple[np.ndarray, np.ndarray]:
        """(H, W, 3) uint8 RGB, black on nodata, and (H, W) bool, True where there is data."""
        if self.orientation == 1:
            pixels, valid = self.raw(window=window)
        else:
            layers = read_upright(self._layers, self.raster, self.orientation, window)
            pixels, valid = np.moveaxis(layers[:3], 0, -1), layers[3] > 0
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

    def _layers(self, window: Window) -> np.ndarray:
        return np.moveaxis(np.dstack(self.raw(window=window)), -1, 0)


def common_stretch(paths: Sequence[Path], bands: Bands | None) -> Stretch:
    """One stretch for all images and bands of an acquisition, so that tiles keep their relative tones."""
    samples = []
    for path in paths[:: -(-len(paths) // STRETCH_IMAGES)]:
        with open_raster(path) as raster:
            pixels, valid = Imagery(raster, bands).raw(out_shape=_sample_shape(raster))
        samples.append(pixels[valid & ~_fill(pixels, valid)].ravel())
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


def trust(image: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """(H, W) uint8: 0 on nodata, 1 on what may be an untagged collar, 2 near that, and otherwise 3."""
    red, green, blue = np.moveaxis(image, -1, 0)
    extreme = np.maximum(np.maximum(red, green), blue) <= COLLAR_NOISE
    extreme |= np.minimum(np.minimum(red, green), blue) >= 255 - COLLAR_NOISE
    if not (extreme & valid).any():
        return valid * np.uint8(3)
    solid = ndimage.minimum_filter(extreme & valid, 5)
    near = ndimage.maximum_filter(solid, 2 * COLLAR_REACH_PX + 5) | extreme
    return valid * (np.uint8(3) - near - ndimage.maximum_filter(solid, 5))


def _fill(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Where a sample has an untagged collar: its lowest or highest value in every band.

    It must reach an edge, or else lie far from all other values.
    """
    fill = np.zeros_like(valid)
    if valid.any():
        low, middle, high = np.percentile(pixels[valid].astype(float), [0, 50, 100], method="nearest")
        if low <= 0:
            fill |= pixels.max(axis=-1) <= low + max(-0.01 * low, 0.002 * middle)
        if high >= 9999 or np.log2(max(high, 0) + 1).is_integer():
            fill |= pixels.min(axis=-1) >= 0.99 * high
    parts, _ = ndimage.label(np.pad(fill | ~valid, 1, constant_values=True))
    collar, rest = fill & valid, pixels[valid & ~fill].astype(float)
    if not (rest.size and np.ptp(rest) < (high - low) / 4):
        collar &= (parts == parts[0, 0])[1:-1, 1:-1]
    # A speck is a shadow or a glint, and too small to move a percentile.
    return (
        ndimage.maximum_filter(collar, 5) if collar.mean() > STRETCH_PERCENTILES[0] / 200 else collar & False
    )


def _rgb_bands(raster: DatasetReader) -> Bands:
    """Names count before colour tags, which many programs set to red, green and blue unasked."""
    names = [_colour_named(description or "") for description in raster.descriptions]
    for colours in names, [tag.name for tag in raster.colorinterp]:
        if set(COLOURS) <= set(colours):
            red, green, blue = bands = [colours.index(colour) + 1 for colour in COLOURS]
            if all(names[band - 1] in ("", colour) for band, colour in zip(bands, COLOURS, strict=True)):
                return red, green, blue
    if raster.count < 3:
        return 1, 1, 1
    if any(name not in ("", colour) for name, colour in zip(names, COLOURS, strict=False)):
        listed = ", ".join(description or "unnamed" for description in raster.descriptions)
        raise StudyError(f"The bands of {raster.name} are {listed}. {_BANDS_REMEDY}")
    if raster.count > 4:
        raise StudyError(f"{raster.name} has {raster.count} bands and no colour tags. {_BANDS_REMEDY}")
    return 1, 2, 3


def _colour_named(description: str) -> str:
    """One of COLOURS, "other" for a band that is named as none of them, or nothing."""
    words = set(re.findall("[a-z]+", description.lower()))
    if words & {"nir", "ir", "infrared", "infra", "edge", "rededge", "swir", "coastal"}:
        return "other"
    named = [colour for colour in COLOURS if colour in words or description.strip().lower() == colour[0]]
    return named[0] if len(named) == 1 else ""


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
