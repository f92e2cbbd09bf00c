import pytest

from pvlib_sam3.automatic.comparison import poisson_rate


@pytest.mark.parametrize(("count", "low", "high"), [(0, 0, 3.689), (10, 4.795, 18.390)])
def test_poisson_intervals_are_the_tabulated_ones(count, low, high):
    expected = {"per_km2": 2 * count, "ci_low": 2 * low, "ci_high": 2 * high}
    assert poisson_rate(count, 0.5) == pytest.approx(expected, abs=2e-3)
