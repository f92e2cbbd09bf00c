"""All that mapping needs to know of a model."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pvlib_sam3.data.imagery import Stretch

Predict = Callable[[np.ndarray], np.ndarray]  # (B, H, W, 3) uint8 RGB to (B, H, W) probabilities, for any B


@dataclass(frozen=True)
class Network:
    load: Callable[[], Predict] = field(compare=False)  # called once a process; picklable, for Dask
    key: str  # changes whenever the predictions would
    window_px: int
    gsd_m: float | None = None  # None: the raster's own
    stretch: Stretch | None = None  # as in training, if that imagery was not 8-bit
