import numpy as np
import pytest

from pvlib_sam3.automatic.comparison import poisson_rate
from pvlib_sam3.data.objects import match_boxes, match_masks
from pvlib_sam3.models.verify import probe_tile

TRUE = np.array([[0, 0, 10, 10], [20, 20, 30, 30]])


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


@pytest.mark.parametrize(("count", "low", "high"), [(0, 0, 3.689), (10, 4.795, 18.390)])
def test_poisson_intervals_are_the_tabulated_ones(count, low, high):
    expected = {"per_km2": 2 * count, "ci_low": 2 * low, "ci_high": 2 * high}
    assert poisson_rate(count, 0.5) == pytest.approx(expected, abs=2e-3)
