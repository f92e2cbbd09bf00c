import numpy as np
import pytest
import shapely
from rasterio.features import rasterize
from rasterio.windows import Window

from pvlib_sam3.mapping.installations import trace
from pvlib_sam3.mapping.outlines import simplified
from tests.mapping.scenes import mapped, picture, speckle, write


def staircase(shape):
    return trace(rasterize([shape], (200, 200)).astype(float), Window(0, 0, 200, 200), 1).geometry


@pytest.mark.parametrize("angle", [0, 7, 30, 45, 81])
@pytest.mark.parametrize(
    ("shape", "corners"),
    [
        (shapely.box(90, 95, 106, 103), 4),
        (shapely.box(30, 80, 170, 120), 4),
        (shapely.box(60, 60, 140, 140) - shapely.box(100, 100, 140, 140), 7),
        (shapely.box(50, 50, 150, 150) - shapely.box(80, 80, 120, 120), 10),
    ],
    ids=["small", "large", "ell", "ring"],
)
def test_a_drawn_shape_comes_back_from_its_pixels(shape, corners, angle):
    shape = shapely.affinity.rotate(shape, angle)
    [plain] = simplified(staircase(shape))
    assert shapely.get_num_coordinates(plain) - 1 - len(plain.interiors) <= corners
    assert (plain & shape).area / (plain | shape).area > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_any_outline_stays_valid_and_keeps_its_area(tmp_path, seed):
    table, _ = mapped(write(tmp_path / "a.tif", picture(speckle(seed))))
    assert table.is_valid.all()
    np.testing.assert_allclose(table.area, table.area_m2, rtol=0.02)


def test_no_outlines_give_none():
    assert not len(simplified(np.array([], object)))
