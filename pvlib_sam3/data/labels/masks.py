"""Mask rasters: 0/1, 0/255, class codes, instance numbers, colours, anti-aliased or JPEG.

A pixel's *value* is its red, green and blue packed into one number. In a grey mask the three are equal.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from pvlib_sam3.data.ground import Grid, grid_of
from pvlib_sam3.data.labels.shapes import class_key
from pvlib_sam3.data.manifest import ALL_CLASSES
from pvlib_sam3.data.objects import label_objects
from pvlib_sam3.data.rasters import open_raster, palette_of, read_bands, read_upright, windows
from pvlib_sam3.errors import StudyError, class_error

SCAN_PX = 1024
MAX_CODE = 32  # below this, values are class codes and never shades of an edge
NOISE = 40  # how far lossy compression moves a flat value
MIN_INSTANCES = 5  # fewer values, each drawn once, could as well be classes
_GREY = 0x010101
_COLOUR = 2**62  # marks a value that is no grey, since 16-bit greys would pass for colours


class MaskFile:
    def __init__(self, path: Path, image: Grid, legend: "Legend") -> None:
        self.raster, self.legend, self.image = open_raster(path), legend, image
        self.orientation = _orientation(grid_of(self.raster), image)
        self.palette = palette_of(self.raster)
        # A palette that starts with a colour is only a legend: there index 0 is the background.
        if self.palette is not None and np.ptp(self.palette[0, :3]) and not legend.colours:
            self.palette = None
        # A nodata of 0 is how GIS programs write the background.
        self.nodata = None if self.raster.nodata in (0, *legend.codes) else self.raster.nodata
        self.has_clear = self.has_opaque = False  # in what has been decoded
        self.scale = 255 if np.dtype(self.raster.dtypes[0]).kind == "f" else 1
        self.lossy = self.raster.driver == "JPEG" or self.raster.profile.get("compress") in ("jpeg", "webp")

    def close(self) -> None:
        self.raster.close()

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) bool twice: the PV, and the pixels that were labelled at all."""
        codes, values, has_data = self.decode(window)
        pv = np.isin(values, self.legend.pv_values) | np.isin(codes, self.legend.codes)
        return pv & has_data, has_data | self.legend.nodata_is_background

    def decode(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(H, W) three times: the stored codes (-1 for a colour), the values, and where there is data."""
        raw = read_upright(
            lambda part: read_bands(self.raster, window=part), self.raster, self.orientation, window
        )
        has_data = np.isfinite(raw[0])
        if self.nodata is not None:
            has_data &= (raw != self.nodata).any(axis=0)
        bands = np.where(has_data, raw, 0).clip(0)
        if self.palette is not None:
            bands = np.moveaxis(self.palette[bands[0], :3], -1, 0) * has_data
        elif self.raster.colorinterp[-1].name == "alpha":
            bands = bands[:-1] * (opaque := bands[-1] > 127)
            self.has_clear, self.has_opaque = (
                self.has_clear or not opaque.all(),
                self.has_opaque or opaque.any(),
            )
        bands = (np.rint(bands * self.scale) if self.scale > 1 else bands).astype(np.int64)
        if len(bands) < 3:
            return raw[0], bands[0] * _GREY, has_data
        packed = (bands[0] << 16) + (bands[1] << 8) + bands[2]
        values = np.where((bands[1:3] == bands[0]).all(axis=0), packed, packed + _COLOUR)
        return np.where((raw[:3] == raw[0]).all(axis=0), raw[0].astype(np.int64), -1), values, has_data

    def scan(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return map(self.decode, windows(self.image.width, self.image.height, SCAN_PX))


class Legend:
    """What the values of one annotator's masks mean, decided over all of them."""

    def __init__(self, masks: Mapping[Path, Grid], classes: Sequence[str]) -> None:
        self.masks, named = masks, set(map(class_key, classes))
        self.where = f"{next(iter(masks))}" + (f" and {len(masks) - 1} more" if len(masks) > 1 else "")
        self.colours = {name for name in named if re.fullmatch("#[0-9a-f]{6}", name)}
        self.codes = [int(name) for name in named if name.isdecimal()]
        self.pixels: Counter[int] = Counter()
        self.flat: Counter[int] = Counter()  # pixels amid their like: shades along edges are not classes
        self.by_file: list[set[int]] = []
        self.classes: set[str] = set()
        self.lossy, self.scale, self.nodata, nodata_px, nodata_beside_zero = False, 1, 0.0, 0, False
        drawn_in_alpha = False
        for path, grid in masks.items():
            with closing(MaskFile(path, grid, self)) as file:
                zero_px, absent_px = self._count(file)
            nodata_px += absent_px
            drawn_in_alpha |= file.has_clear and file.has_opaque
            nodata_beside_zero |= bool(zero_px and absent_px)
        if drawn_in_alpha and not self.pixels:
            raise StudyError(f"{self.where} holds only black and transparency. Draw PV in another colour.")
        if nodata_beside_zero and not self.pixels and not named:
            raise StudyError(
                f"In {self.where} all that is marked is tagged as nodata. If it is PV, name {self.nodata:g} "
                "under `classes` in the manifest, or with --class."
            )
        pv = self._named_values(named) if named - {ALL_CLASSES} else self._only_class(bool(named))
        self.pv_values = np.array(sorted(pv), np.int64)
        # Nodata marks unlabelled ground only where something else stands for the background.
        others_px = sum(count for value, count in self.pixels.items() if value not in pv)
        self.nodata_is_background = not (nodata_beside_zero or others_px > nodata_px)

    def _count(self, file: MaskFile) -> tuple[int, int]:
        """Add a file's values to the tallies, and return its numbers of zero and of nodata pixels."""
        self.by_file.append(set())
        self.lossy, self.scale = self.lossy or file.lossy, file.scale
        zero_px = absent_px = 0
        for codes, values, has_data in file.scan():
            marked = values > 0
            absent_px += int(np.count_nonzero(~has_data))
            zero_px += int(np.count_nonzero(has_data & ~marked))
            if marked.any():
                self.pixels.update(counts := _tally(values[marked]))
                self.flat.update(_tally(values[(_smooth if file.lossy else _flat)(values) & marked]))
                self.by_file[-1].update(counts)
            self.classes.update(str(code) for code in self.codes if (codes == code).any())
        if absent_px:
            self.nodata = file.nodata or np.nan
        return zero_px, absent_px

    def _only_class(self, take_all: bool) -> set[int]:
        binary = all(len(values) < 2 for values in self.by_file) and set(self.pixels) <= {_GREY, 255 * _GREY}
        if binary or len(self.pixels) == 1 or self._are_instances():
            return set(self.pixels)
        classes = self._classes()
        if len(classes) > 1 and not take_all:
            raise class_error(f"The masks {self.where}", list(map(self._name, sorted(classes))))
        # A shade counts if it is nearer to a class than to the background.
        half = min(_rgb(value).max() for value in classes) / 2
        return {value for value in self.pixels if _rgb(value).max() > half}

    def _named_values(self, named: set[str]) -> set[int]:
        wanted = {name: _value(name) for name in self.colours} | {
            str(c): c * self.scale * _GREY for c in self.codes
        }
        classes = self._classes() if self.pixels else []
        pv = {value for value in wanted.values() if value in self.pixels}
        if classes and self._are_shaded() and not self._are_instances():
            near = {name: _nearest(value, classes) for name, value in wanted.items()}
            wanted = {name: value for name, value in near.items() if _distance(value, wanted[name]) <= NOISE}
            pv = {value for value in self.pixels if _nearest(value, [0, *classes]) in wanted.values()}
            self.classes, self.codes = set(), []
        self.classes |= {name for name, value in wanted.items() if value in pv} | set(
            map(self._name, classes)
        )
        if not self.classes & named:
            raise class_error(f"The masks {self.where}", list(map(self._name, sorted(classes))), named)
        return pv

    def _classes(self) -> list[int]:
        peak = max(self.pixels, key=lambda value: (_rgb(value).max(), value in self.flat))
        if _rgb(peak).max() < MAX_CODE or (
            self.scale > 1 and not any(v % (255 * _GREY) for v in self.pixels)
        ):
            return list(self.pixels)
        if not self._are_shaded():
            alone = (min(values) for values in self.by_file if len(values) == 1)  # and so the edge of nothing
            return list({*self.flat, *alone, peak})
        centres = [0]
        for value, _ in self.flat.most_common():
            if _distance(value, _nearest(value, centres)) > NOISE:
                centres.append(value)
        return centres[1:] or [peak]

    def _are_shaded(self) -> bool:
        """Many values are shades and noise around a few bright classes, unless flat areas lie between."""
        if self.lossy or len(self.pixels) <= MAX_CODE:
            return self.lossy
        peak = max(_rgb(value).max() for value in self.pixels)
        return peak > 3 * NOISE and sum(NOISE < _rgb(value).max() < peak - NOISE for value in self.flat) < 3

    def _are_instances(self) -> bool:
        """Many values, numbered afresh in each file or never repeated, each of which is one solid piece."""
        if self.lossy or len(self.pixels) < MIN_INSTANCES:
            return False
        order = sorted(self.pixels)
        afresh = np.mean([sorted(values) == order[: len(values)] for values in self.by_file]) >= 0.8
        if not (afresh or sum(map(len, self.by_file)) <= 2 * len(order) or len(order) > MAX_CODE):
            return False
        whole, solid = np.mean(list(islice(self._pieces(), 300)), axis=0)
        return whole >= 0.9 and solid >= 0.5

    def _pieces(self) -> Iterator[tuple[bool, bool]]:
        """For each value of each window: is it in one piece, and is it more than the edge of another?"""
        for path, grid in self.masks.items():
            with closing(MaskFile(path, grid, self)) as file:
                for _, values, _ in file.scan():
                    ranks = np.pad(np.searchsorted(np.union1d(values, [0]), values), 1)
                    for rank, (rows, columns) in enumerate(ndimage.find_objects(ranks), 1):
                        around = ranks[rows.start - 1 : rows.stop + 1, columns.start - 1 : columns.stop + 1]
                        own = around == rank
                        alone = not around[ndimage.binary_dilation(own) & ~own].any()
                        yield label_objects(own)[1] == 1, alone or (_flat(around) & own).any()

    def _name(self, value: int) -> str:
        return f"#{value - _COLOUR:06x}" if value >= _COLOUR else f"{value // _GREY / self.scale:g}"


def _tally(values: np.ndarray) -> dict[int, int]:
    return dict(zip(*(each.tolist() for each in np.unique(values, return_counts=True)), strict=True))


def _flat(values: np.ndarray) -> np.ndarray:
    """True where a pixel's eight neighbours equal it."""
    across = (values[:, :-2] == values[:, 1:-1]) & (values[:, 2:] == values[:, 1:-1])
    down = (values[:-2] == values[1:-1]) & (values[2:] == values[1:-1])
    flat = np.zeros(values.shape, bool)
    flat[1:-1, 1:-1] = across[:-2] & across[1:-1] & across[2:] & down[:, 1:-1]
    return flat


def _smooth(values: np.ndarray) -> np.ndarray:
    """As `_flat`, within the noise of lossy compression."""
    return (ndimage.morphological_gradient(_rgb(values), (1, 3, 3)) <= NOISE // 2).all(axis=0)


def _value(colour: str) -> int:
    packed = int(colour[1:], 16)
    return packed if colour[1:3] == colour[3:5] == colour[5:] else packed + _COLOUR


def _rgb(values: Any) -> np.ndarray:
    """(3, ...) red, green and blue."""
    return np.where(
        values < _COLOUR, values // _GREY, [values >> 16 & 0xFFFF, values >> 8 & 255, values & 255]
    )


def _distance(one: int, other: int) -> int:
    return int(np.abs(_rgb(one) - _rgb(other)).max())


def _nearest(value: int, centres: Sequence[int]) -> int:
    return min(centres, key=lambda centre: np.square(_rgb(value) - _rgb(centre)).sum())


def _orientation(mask: Grid, image: Grid) -> int:
    """How the mask is turned to lie on the upright image, or an error if it does not lie on it."""
    if (mask.width, mask.height) != (image.width, image.height):
        if mask.orientation == 1 and image.was_stored_as(mask.width, mask.height):
            return image.orientation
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
    return mask.orientation
