import numpy as np
import pytest

from pvlib_sam3.experiment.controls import filled_boxes, spoil
from pvlib_sam3.experiment.plan import BOX_CONDITIONS
from pvlib_sam3.models.verify import probe_tile
from pvlib_sam3.study import Controls

TILES = [probe_tile(seed, 128, objects=seed % 5) for seed in range(100)]


def spoiled(condition, seed=0):
    return [spoil(tile, condition, Controls(), seed) for tile in TILES]


def test_filled_boxes_of_rectangles_are_the_mask():
    assert all(np.array_equal(filled_boxes(tile), tile.mask) for tile in spoiled("exact"))


@pytest.mark.parametrize("condition", BOX_CONDITIONS)
def test_spoiled_boxes_are_seeded_and_stay_in_the_tile(condition):
    for tile, again, original in zip(spoiled(condition), spoiled(condition), TILES, strict=True):
        assert np.array_equal(tile.boxes, again.boxes) and tile.mask is original.mask
        assert (
            (tile.boxes >= 0).all()
            and (tile.boxes <= 128).all()
            and (tile.boxes[:, 2:] > tile.boxes[:, :2]).all()
        )


def test_each_condition_does_what_it_says():
    total = sum(len(tile.boxes) for tile in TILES)
    assert sum(len(tile.boxes) for tile in spoiled("missing")) == pytest.approx(0.75 * total, rel=0.1)
    for tile, loose, moved, added in zip(
        TILES, *map(spoiled, ("loosened", "shifted", "spurious")), strict=True
    ):
        x0, y0, x1, y1 = added.boxes[-1].astype(int)
        assert len(added.boxes) == len(tile.boxes) + 1 and not tile.mask[y0:y1, x0:x1].any()
        inside = ((tile.boxes > 8) & (tile.boxes < 120)).all(axis=1)
        sides = (tile.boxes[:, 2:] - tile.boxes[:, :2])[inside]
        assert np.allclose((loose.boxes[:, 2:] - loose.boxes[:, :2])[inside], 1.5 * sides)
        assert np.allclose(np.hypot(*((moved.boxes - tile.boxes)[inside, :2] / sides).T), 0.25, atol=1e-4)
