"""The installations in a mask."""

from collections.abc import Hashable

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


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


def linked_groups(count: int, links: np.ndarray) -> np.ndarray:
    """A group number for each of `count` things, given (N, 2) pairs of them that belong together."""
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


class ObjectCounter:
    """Counts objects tile by tile, joining the parts that touch across tile edges."""

    def __init__(self) -> None:
        self._parts = 0
        self._rim: dict[tuple[Hashable, int, int], int] = {}  # PV pixels on tile edges, and their part

    def add(self, mask: np.ndarray, image: Hashable, column: int, row: int) -> None:
        labels, count = label_objects(mask)
        labels[1:-1, 1:-1] = 0
        for y, x in np.argwhere(labels).tolist():
            self._rim[image, row + y, column + x] = self._parts + int(labels[y, x]) - 1
        self._parts += count

    def count(self) -> int:
        links = {
            (part, self._rim[neighbour])
            for (image, y, x), part in self._rim.items()
            for neighbour in ((image, y, x + 1), *((image, y + 1, x + step) for step in (-1, 0, 1)))
            if neighbour in self._rim
        }
        return len(set(linked_groups(self._parts, np.array(list(links), int).reshape(-1, 2))))
