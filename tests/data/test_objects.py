import numpy as np
import pytest

from pvlib_sam3.data.objects import (
    label_objects,
    match_boxes,
    match_masks,
    object_boxes,
    object_centroids,
    object_points,
)
from pvlib_sam3.models.verify import probe_tile

TRUE = np.array([[0, 0, 10, 10], [20, 20, 30, 30]])


def test_objects_are_8_connected_and_boxed_on_pixel_edges():
    mask = np.zeros((6, 6), bool)
    mask[0, 0] = mask[2, 4] = mask[3, 3] = True
    assert label_objects(mask)[0][mask].tolist() == [1, 2, 2]
    assert object_boxes(mask).tolist() == [[0, 0, 1, 1], [3, 2, 5, 4]]
    assert object_centroids(mask).tolist() == [[0.5, 0.5], [4, 3]]


@pytest.mark.parametrize(
    ("found", "counts"),
    [
        ([], (0, 0, 2)),
        ([[0, 0, 10, 5]], (1, 0, 1)),
        ([[0, 0, 10, 4.9]], (0, 1, 2)),
        ([[0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 30]], (2, 1, 0)),
    ],
)
def test_boxes_match_one_to_one_at_half_overlap(found, counts):
    assert match_boxes(np.reshape(found, (-1, 4)), TRUE) == counts


def test_objects_of_a_mask():
    tile = probe_tile(0, 256, objects=3)
    stray = tile.mask.copy()
    stray[-1, -1] = True
    assert match_masks(tile, stray) == (3, 1, 0)
    assert match_masks(tile, np.ones_like(stray)) == (0, 1, 3)


def test_a_click_lies_deep_in_its_object_even_where_the_centroid_misses_it():
    mask = np.zeros((40, 40), bool)
    mask[:20, :2] = mask[:2, :20] = mask[12:19, :7] = mask[30:33, 20:31] = True
    assert object_points(mask).tolist() == [[3.5, 15.5], [25.5, 31.5]]
