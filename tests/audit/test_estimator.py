import numpy as np
import pytest

from pvlib_sam3.audit.estimator import EMPTY_SHARE, Map, chances, draw, rehearse, total


def town(seed, cells=1500, with_pv=0.3):
    """Mapped and true area: most arrays are nearly right, some are missed, and some are invented."""
    generator = np.random.default_rng(seed)
    true = generator.lognormal(3.4, 0.9, cells) * (generator.random(cells) < with_pv)
    mapped = true * generator.normal(1, 0.12, cells) * (generator.random(cells) > 0.08)
    return mapped + generator.lognormal(3, 1, cells) * (generator.random(cells) < 0.03), true


def test_every_cell_can_be_drawn_and_is_as_often_as_its_chance_says():
    mapped = np.r_[np.zeros(200), np.geomspace(1, 5000, 60)]
    chance, generator = chances(mapped, 30), np.random.default_rng(0)
    assert chance.sum() == pytest.approx(30) and chance.min() > 0 and chance.max() == 1
    assert (np.diff(chance) >= 0).all() and chance[:200].sum() <= EMPTY_SHARE * 30 * 1.2
    samples = np.array([draw(chance, generator) for _ in range(3000)])
    assert (np.diff(samples) > 0).all()
    np.testing.assert_allclose(np.bincount(samples.ravel(), minlength=260) / 3000, chance, atol=0.035)


@pytest.mark.parametrize(("seed", "with_pv"), [(0, 0.9), (1, 0.3), (2, 0.05)])
def test_the_total_is_unbiased_and_its_interval_covers(seed, with_pv):
    mapped, true = town(seed, with_pv=with_pv)
    result = rehearse(mapped, mapped, true, 60, repeats=400)
    assert result.coverage["audit"] >= 0.93 and abs(result.bias["audit"]) < 0.03


def test_a_sample_with_no_errors_still_leaves_doubt_and_a_census_none():
    area = np.full(60, 30.0)
    estimate, low, high = total(
        Map.of(np.full(600, 30.0), np.full(600, 0.1), 1), area, area, np.full(60, 0.1)
    )
    assert estimate == 18_000 and high - estimate == pytest.approx(3.689 * 9 * 30, rel=1e-3) == estimate - low
    assert total(Map.of(area, np.ones(60), 1), area, area * 2, np.ones(60)) == (3600, 3600, 3600)
