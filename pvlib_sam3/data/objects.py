"""The installations in a mask, and matching found ones to true ones."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pvlib_sam3.tile import Tile

MIN_IOU = 0.5

Place = Callable[[np.ndarray, np.ndarray], Any]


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


def object_points(mask: np.ndarray) -> np.ndarray:
    """(N, 2) float32 x, y of each object's innermost pixel's centre. Of several, the most central one."""
    labels, _ = label_objects(mask)
    points = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        depth = ndimage.distance_transform_edt(np.pad(labels[rows, columns] == label, 1))[1:-1, 1:-1]
        deepest = np.argwhere(depth == depth.max())
        row, column = deepest[np.square(deepest - deepest.mean(axis=0)).sum(axis=1).argmin()]
        points.append((columns.start + column + 0.5, rows.start + row + 0.5))
    return np.array(points, np.float32).reshape(-1, 2)


def object_sizes_px(mask: np.ndarray) -> np.ndarray:
    return np.bincount(label_objects(mask)[0].ravel())[1:]


def linked_groups(count: int, links: np.ndarray) -> np.ndarray:
    """A group number for each of `count` things, given (N, 2) pairs of them that belong together."""
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


class ObjectCounter:
    """Counts objects tile by tile, joining the parts that touch across the edges of tiles and of images."""

    def __init__(self) -> None:
        self._parts = 0
        self._rim: dict[tuple[Hashable, int, int], int] = {}  # PV pixels on an edge, and their part

    def add(self, tile: Tile, ground: Hashable, place: Place) -> np.ndarray:
        """`place` turns the tile's x and y into pixel coordinates that all tiles of `ground` share.

        Returns each pixel's part, numbered from 0 over all tiles. It means nothing off the mask.
        """
        labels, count = label_objects(tile.mask)
        if count:
            rows, columns = np.nonzero(tile.mask & ~ndimage.minimum_filter(tile.valid, 3, mode="constant"))
            placed = np.floor(place(columns + 0.5, rows + 0.5)).astype(int).T.tolist()
            for (x, y), part in zip(placed, labels[rows, columns].tolist(), strict=True):
                self._rim[ground, y, x] = self._parts + part - 1
        self._parts += count
        return labels + (self._parts - count - 1)

    def count(self) -> int:
        return len(set(self.owners()))

    def owners(self) -> np.ndarray:
        """The object that each part belongs to."""
        links = {
            (part, self._rim[neighbour])
            for (ground, y, x), part in self._rim.items()
            for neighbour in ((ground, y, x + 1), *((ground, y + 1, x + step) for step in (-1, 0, 1)))
            if neighbour in self._rim
        }
        return linked_groups(self._parts, np.array(list(links), int).reshape(-1, 2))


class ObjectMatcher:
    """Matches found objects to true ones at `MIN_IOU`, each whole however tiles cut it."""

    def __init__(self) -> None:
        self._true, self._found = ObjectCounter(), ObjectCounter()
        self._pixels = [
            np.empty((0, 3), int)
        ]  # a true part, a found part, either -1 for none, and their pixels

    def add(self, tile: Tile, predicted: np.ndarray, ground: Hashable, place: Place) -> None:
        found = replace(tile, mask=predicted & tile.valid)
        either = tile.mask | found.mask
        parts = [
            np.where(each.mask, counter.add(each, ground, place), -1)[either]
            for each, counter in ((tile, self._true), (found, self._found))
        ]
        self._pixels.append(np.column_stack(np.unique(np.column_stack(parts), axis=0, return_counts=True)))

    def counts(self) -> tuple[int, int, int]:
        """TP, FP and FN."""
        true, found, pixels = np.concatenate(self._pixels).T
        true, found = np.r_[self._true.owners() + 1, 0][true], np.r_[self._found.owners() + 1, 0][found]
        true_px, found_px = (np.bincount(each, pixels, 1) for each in (true, found))
        shared = coo_array((pixels, (true, found)), (len(true_px), len(found_px))).tocsr().tocoo()
        one, other = shared.coords
        close = (
            (one > 0)
            & (other > 0)
            & (shared.data >= MIN_IOU * (true_px[one] + found_px[other] - shared.data))
        )
        hits = min(len(set(one[close])), len(set(other[close])))
        return hits, len(found_px) - 1 - hits, len(true_px) - 1 - hits


def match_boxes(found: np.ndarray, true: np.ndarray) -> tuple[int, int, int]:
    """TP, FP and FN of (N, 4) boxes against (M, 4) boxes."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    sides = np.minimum(found[:, None, 2:], true[:, 2:]) - np.maximum(found[:, None, :2], true[:, :2])
    found_area, true_area = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (found, true))
    shared = sides.clip(0).prod(axis=2)
    close = shared >= MIN_IOU * (found_area[:, None] + true_area - shared)
    hits = int(close[linear_sum_assignment(close, maximize=True)].sum())
    return hits, len(found) - hits, len(true) - hits


def match_masks(tile: Tile, predicted: np.ndarray) -> tuple[int, int, int]:
    """TP, FP and FN of the predicted mask's connected objects."""
    matcher = ObjectMatcher()
    matcher.add(tile, predicted, tile.name, lambda x, y: (x, y))
    return matcher.counts()
