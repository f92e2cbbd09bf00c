"""What mapping is given: a model, and the user's options."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pvlib_sam3.errors import StudyError

if TYPE_CHECKING:  # the command line reads DEFAULTS, and `--help` must not wait for numpy
    import numpy as np

# (B, H, W, 3) uint8 RGB to (B, H, W) probabilities, for any B
Predict = Callable[["np.ndarray"], "np.ndarray"]


@dataclass(frozen=True)
class Network:
    load: Callable[[], Predict] = field(compare=False)  # called once a process; picklable, for Dask
    key: str  # changes whenever the predictions would
    window_px: int
    gsd_m: float | None = None  # None: the raster's own
    stretch: tuple[float, float] | None = None  # as in training, if that imagery was not 8-bit
    name: str = ""  # for the output; by default the key


@dataclass(frozen=True)
class Options:
    gsd_m: float | None = None  # of files that carry no pixel size
    crs: str | None = None  # of files that have a world file and state no CRS
    bands: tuple[int, int, int] | None = None  # red, green and blue, from 1, in untagged files
    overlap_px: int = 16
    chunk_px: int = 1536  # about the side of what is held in memory, and of what a kill loses
    min_area_m2: float = 1.0  # about half a module
    kwp_per_m2: float = 0.2  # modules of 20% efficiency, lying flat
    pixel_outlines: bool = False  # follow each pixel's edge, and do not straighten

    def __post_init__(self) -> None:
        for name in ("gsd_m", "chunk_px", "kwp_per_m2"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise StudyError(f"{name} is {value}. Give a number above zero.")
        if not 0 <= self.min_area_m2 < math.inf:
            raise StudyError(f"min_area_m2 is {self.min_area_m2}. Give zero or more.")
        if self.bands and min(self.bands) < 1:
            raise StudyError(f"bands is {self.bands}. Count them from 1.")


DEFAULTS = Options()
AUDIT_CELLS, AUDIT_CELL_M = 60, 50.0
