"""One labelled tile in memory: what the data code hands to the models."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pvlib_sam3.files import key_of


@dataclass(frozen=True, eq=False)
class Tile:
    name: str
    image: np.ndarray  # (H, W, 3) uint8 RGB
    mask: np.ndarray  # (H, W) bool, True on PV; False wherever `valid` is False
    valid: np.ndarray  # (H, W) bool, False on nodata, which is left out of loss and scores
    boxes: np.ndarray  # (N, 4) float32 x0, y0, x1, y1 on pixel edges: a lone pixel at the origin is 0 0 1 1

    @cached_property
    def points(self) -> np.ndarray:
        """(N, 2) float32 x, y: a click on each object of the mask, at its innermost pixel."""
        from pvlib_sam3.data.objects import object_points  # scipy is slow to import

        return object_points(self.mask)

    @cached_property
    def pixel_digest(self) -> str:
        """Identifies the image alone."""
        return _digest(self.image)

    @cached_property
    def digest(self) -> str:
        """Identifies everything a run reads from this tile."""
        return key_of(self.name, self.pixel_digest, *map(_digest, (self.mask, self.valid, self.boxes)))


def _digest(array: np.ndarray) -> str:
    return key_of(array.shape, hashlib.sha256(array.tobytes()).hexdigest())
