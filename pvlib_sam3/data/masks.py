"""Mask rasters: 0/1, 0/255, class codes, colours, anti-aliased or JPEG."""

import re
from collections.abc import Sequence

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from pvlib_sam3.data.ground import Grid, grid_of
from pvlib_sam3.data.rasters import palette_of, read_bands, windows
from pvlib_sam3.errors import StudyError

SCAN_PX = 1024
MAX_CODE = 32  # below this, values are class codes and never shades of an edge
NOISE = 40  # how far lossy compression moves a flat value


class MaskLabels:
    def __init__(self, raster: DatasetReader, image: Grid, classes: Sequence[str]) -> None:
        _check_aligned(grid_of(raster), image)
        self.raster = raster
        self.palette = palette_of(raster)
        self.colours = [int(name[1:], 16) for name in classes if re.fullmatch("#[0-9a-fA-F]{6}", name)]
        self.codes = [int(name) for name in classes if name.isdecimal()]
        if len(self.colours) + len(self.codes) < len(classes):
            raise StudyError(
                f"{raster.name} is a mask, so `classes` must be codes or colours such as '#ff0000'."
            )
        self.level = 0 if classes else self._foreground_level()

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) bool twice: the PV, and the pixels that were labelled at all."""
        raw, rgb, labelled = self._read(window)
        if self.codes or self.colours:
            coded = np.isin(raw[0], self.codes) & (raw[:3] == raw[0]).all(axis=0)
            return (coded | np.isin(_packed(rgb), self.colours)) & labelled, labelled
        return 2 * rgb.max(axis=0) > self.level, labelled

    def _read(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The stored bands, the (3, H, W) values that they show, and the labelled pixels."""
        raw = read_bands(self.raster, window=window)
        labelled = np.isfinite(raw[0])
        if self.raster.nodata:  # a nodata of 0 is how GIS programs write the background
            labelled &= (raw != self.raster.nodata).any(axis=0)
        values = np.where(labelled, raw, 0)
        # A palette that starts with a colour is only a legend: there index 0 is the background.
        if self.palette is not None and (self.colours or np.ptp(self.palette[0, :3]) == 0):
            values = np.moveaxis(self.palette[values[0], :3], -1, 0) * labelled
        elif self.raster.colorinterp[-1].name == "alpha":
            values = values[:-1] * (values[-1] > 127)
        if values.dtype.kind == "f":
            values = np.rint(values * 255)
        rgb = values[:3] if len(values) >= 3 else values[[0, 0, 0]]
        return raw, rgb.astype(np.int64), labelled

    def _foreground_level(self) -> int:
        """The value of the one class in the file. Shades along edges are not classes; flat areas are."""
        seen: dict[int, np.ndarray] = {}
        flat: set[int] = set()
        for window in windows(self.raster.width, self.raster.height, SCAN_PX):
            rgb = self._read(window)[1]
            packed = _packed(rgb)
            values, first = np.unique(packed[packed > 0], return_index=True)
            seen |= dict(zip(values.tolist(), rgb[:, packed > 0][:, first].T, strict=True))
            if len(values):
                inner = ndimage.minimum_filter(packed, 3, mode="constant") == ndimage.maximum_filter(
                    packed, 3
                )
                flat |= set(np.unique(packed[inner & (packed > 0)]).tolist())
        if not seen:
            return 0
        peak = max(seen, key=lambda value: (seen[value].max(), value in flat))
        level = int(seen[peak].max())
        others = (set(seen) if level < MAX_CODE else flat) - {peak}
        if level >= MAX_CODE and (self.raster.driver == "JPEG" or len(seen) > MAX_CODE):
            others = {v for v in others if min(seen[v].max(), np.abs(seen[v] - seen[peak]).max()) > NOISE}
        if others:
            scale = 255 if np.dtype(self.raster.dtypes[0]).kind == "f" else 1
            names = [
                f"{seen[v][0] / scale:g}" if np.ptp(seen[v]) == 0 else f"'#{v:06x}'"
                for v in sorted({peak, *others})[:10]
            ]
            raise StudyError(
                f"{self.raster.name} holds several classes ({', '.join(names)}). "
                "List those that mean PV under `classes` in the manifest, or with --class."
            )
        return level


def _packed(rgb: np.ndarray) -> np.ndarray:
    return (rgb[0] << 16) + (rgb[1] << 8) + rgb[2]


def _check_aligned(mask: Grid, image: Grid) -> None:
    if (mask.width, mask.height) != (image.width, image.height):
        raise StudyError(
            f"{mask.path} is {mask.width} x {mask.height} px, but {image.path} is "
            f"{image.width} x {image.height} px. Export the mask on the image's grid."
        )
    if mask.crs and image.crs:
        half_px = abs(image.transform.determinant) ** 0.5 / 2
        if not np.allclose(mask.corners(image.crs), image.corners(), rtol=0, atol=half_px):
            raise StudyError(
                f"{mask.path} does not lie on {image.path}. Export the mask on the image's grid."
            )
