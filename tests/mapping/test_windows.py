import numpy as np
import pytest

from pvlib_sam3.mapping.windows import CELL_PX, Scouted, scan_image
from tests.mapping.scenes import mapped, network, panels, picture, speckle, write


class Blue:
    def __init__(self):
        self.pixels = 0

    def __call__(self, images):
        self.pixels += images[..., 0].size
        return (images[..., 2] > 128).astype(np.float32)


def blue_cells(image):
    blue = np.pad(image[..., 2] > 128, [(0, -side % CELL_PX) for side in image.shape[:2]])
    return blue.reshape(len(blue) // CELL_PX, CELL_PX, -1, CELL_PX).any(axis=(1, 3))


def scattered(seed, shape):
    generator = np.random.default_rng(seed)
    corners = generator.integers(0, shape[::-1], (12, 2))
    return panels(
        *np.c_[corners, corners + generator.choice([3, 9, 30, 150], (12, 2), p=[0.4, 0.4, 0.1, 0.1])],
        shape=shape,
    )


@pytest.mark.parametrize(
    ("seed", "shape"), [(0, (500, 611)), (1, (300, 900)), (2, (50, 70)), (3, (700, 700))]
)
def test_a_scout_that_misses_nothing_changes_nothing(seed, shape):
    mask = scattered(seed, shape)
    found = scan_image(np.moveaxis(picture(mask), 0, -1), 128, Scouted(Blue(), blue_cells))
    assert np.array_equal(found, mask)


@pytest.mark.parametrize(
    ("mask", "most"), [(panels(), 0), (panels((100, 100, 110, 110)), 0.12), (speckle(0), 1)]
)
def test_the_work_follows_what_is_suspected(mask, most):
    image, whole, scouted = np.moveaxis(picture(mask), 0, -1), Blue(), Blue()
    scan_image(image, 128, whole)
    scan_image(image, 128, Scouted(scouted, blue_cells))
    assert scouted.pixels <= most * whole.pixels


def test_a_scouted_map_joins_across_chunks_and_counts_all_ground(tmp_path):
    raster = write(tmp_path / "a.tif", picture(scattered(5, (256, 256))))
    (plain, totals), (scouted, same) = (
        mapped(raster, network(predict, key))
        for key, predict in (("a", Blue()), ("b", Scouted(Blue(), blue_cells)))
    )
    assert scouted.geometry.geom_equals(plain.geometry).all() and same.mapped_km2 == totals.mapped_km2
    assert set(scouted.model) == {same.model} == {"blue"} and not same.audited


def test_a_large_image_is_held_a_chunk_at_a_time():
    mask, widths = scattered(0, (200, 5000)), []

    def suspect(image):
        widths.append(image.shape[1])
        return blue_cells(image)

    assert np.array_equal(scan_image(np.moveaxis(picture(mask), 0, -1), 128, Scouted(Blue(), suspect)), mask)
    assert max(widths) < 1700
