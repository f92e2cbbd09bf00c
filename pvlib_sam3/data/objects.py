"""The installations in a mask."""

import numpy as np
from scipy import ndimage


def label_objects(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the 8-connected objects of an (H, W) bool mask from 1, in the order of `Tile.boxes`."""
    return ndimage.label(mask, structure=np.ones((3, 3)))


def object_boxes(mask: np.ndarray) -> np.ndarray:
    """(N, 4) float32 x0, y0, x1, y1 on pixel edges."""
    spans = ndimage.find_objects(label_objects(mask)[0])
    return np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans], np.float32).reshape(-1, 4)


def object_centroids(mask: np.ndarray) -> np.ndarray:
    """(N, 2) x, y in the coordinates of the boxes: a lone pixel at the origin is at 0.5 0.5."""
    labels, _ = label_objects(mask)
    rows, columns = np.nonzero(labels)
    owner = labels[rows, columns] - 1
    sums = np.column_stack([np.bincount(owner, columns), np.bincount(owner, rows)])
    return sums / np.bincount(owner)[:, None] + 0.5


def object_sizes_px(mask: np.ndarray) -> np.ndarray:
    return np.bincount(label_objects(mask)[0].ravel())[1:]
