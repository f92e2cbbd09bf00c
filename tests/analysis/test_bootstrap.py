import numpy as np
import pandas as pd
import pytest

from pvlib_sam3.analysis.bootstrap import Bootstrap
from pvlib_sam3.errors import StudyError
from pvlib_sam3.results import SETTING_COLUMNS

STUDIES = 400
BLOCKS, TILES = 30, 4


def frame(iou, area, **columns):
    """Scores from `iou` of shape (arm, seed, block, tile); an arm is a setting, told apart by `columns`."""
    arm, seed, block, _ = np.indices(iou.shape).reshape(4, -1)
    area = np.broadcast_to(area, iou.shape).ravel()
    fixed = dict.fromkeys(SETTING_COLUMNS, 0) | {"regime": "independent"}
    varied = {name: np.asarray(values)[arm] for name, values in columns.items()}
    counts = {"tp": area * iou.ravel(), "fp": 0, "fn": area * (1 - iou.ravel())}
    return pd.DataFrame(fixed | varied | counts | {"seed": seed, "block": block})


def null_studies(seed_sd, block_sd, seeds=3):
    """Many studies of two arms with one true score. Tiles of a block err together, in each arm's own way."""
    rng = np.random.default_rng(1)
    arms = 2 * STUDIES
    iou = 0.6 + rng.normal(0, seed_sd, (arms, seeds, 1, 1)) + rng.normal(0, block_sd, (arms, 1, BLOCKS, 1))
    iou = iou + rng.normal(0, 0.05, (STUDIES, 1, BLOCKS, 1)).repeat(2, axis=0)
    iou = iou + rng.normal(0, 0.02, (arms, seeds, BLOCKS, TILES))
    area = rng.lognormal(6, 0.7, (STUDIES, 1, BLOCKS, TILES)).repeat(2, axis=0)
    return frame(iou, area, n_train=np.arange(arms) // 2, prompt=np.arange(arms) % 2)


def coverage(scores):
    boot = Bootstrap(scores)
    arms = [boot.mean(boot.settings.iloc[[arm]]) for arm in range(len(boot.settings))]
    bounds = [(a - b).interval() for a, b in zip(arms[::2], arms[1::2], strict=True)]
    return np.mean([bound.ci_low <= 0 <= bound.ci_high for bound in bounds])


@pytest.mark.parametrize(("seed_sd", "block_sd"), [(0.03, 0.005), (0.01, 0.03), (0.001, 0.05)])
def test_with_no_effect_about_95_in_100_intervals_cover_zero(seed_sd, block_sd):
    assert 0.92 <= coverage(null_studies(seed_sd, block_sd)) <= 0.99


def test_the_simulation_catches_tiles_taken_for_blocks():
    scores = null_studies(0.001, 0.05)
    assert coverage(scores.assign(block=scores.block * TILES + scores.index % TILES)) < 0.85


def test_a_difference_is_paired_on_the_ground():
    ground = np.random.default_rng(0).uniform(0.2, 0.8, (1, 1, BLOCKS, 1))
    boot = Bootstrap(frame(np.vstack([ground, ground + 0.01]), 100, prompt=["text", "box"]))
    level = boot.mean(boot.settings).interval()
    gain = boot.difference(boot.settings, "prompt", "box", "text").interval()
    assert level.ci_high - level.ci_low > 0.1
    assert gain[:3] == pytest.approx([0.01] * 3, abs=0.001)


def test_seeds_alone_give_students_interval():
    iou = np.array([0.5, 0.6, 0.7]).reshape(1, 3, 1, 1).repeat(5, axis=2)
    boot = Bootstrap(frame(iou, 100))
    assert boot.mean(boot.settings).interval().ci_high == pytest.approx(0.6 + 4.302653 * 0.1 / 3**0.5)


def test_one_seed_borrows_the_noise_of_repeated_settings():
    iou = np.array([0.5, 0.6, 0.7]).reshape(1, 3, 1, 1) * np.ones((2, 1, 5, 1))
    scores = frame(iou, 100, acquisition=["thrice", "once"])
    boot = Bootstrap(scores[(scores.acquisition == "thrice") | (scores.seed == 0)])
    once = boot.mean(boot.settings.query("acquisition == 'once'")).interval()
    assert once.seeds == 1
    assert once.ci_high - once.estimate == pytest.approx(4.302653 * 0.1, rel=0.15)


def test_one_seed_everywhere_takes_its_noise_from_the_learning_curves():
    noise = np.random.default_rng(0).normal(0, 0.02, (10, 10))
    iou = (np.linspace(0.3, 0.7, 10) + np.linspace(0, 0.2, 10)[:, None] + noise).reshape(100, 1, 1, 1)
    acquisition, n_train = np.divmod(np.arange(100), 10)
    boot = Bootstrap(frame(iou.repeat(5, axis=2), 100, acquisition=acquisition, n_train=n_train))
    one = boot.mean(boot.settings.head(1)).interval()
    assert one.ci_high - one.estimate == pytest.approx(2 * 0.02, rel=0.25)


def test_unpaired_settings_are_left_out_and_two_blocks_give_no_interval():
    iou = np.array([0.5, 0.6, 0.9]).reshape(3, 1, 1, 1).repeat(2, axis=2)
    boot = Bootstrap(frame(iou, 100, prompt=["text", "box", "box"], n_train=[1, 1, 2]))
    gain = boot.difference(boot.settings, "prompt", "box", "text").interval()
    assert gain.estimate == pytest.approx(0.1)
    assert np.isnan(gain.ci_low)


def three_prompts():
    iou = np.reshape([0.3, 0.8, 0.6], (3, 1, 1, 1)) + np.random.default_rng(0).normal(0, 0.02, (3, 2, 12, 1))
    return frame(iou, 1000, prompt=["text", "box", "hybrid"])


@pytest.mark.parametrize(
    "reshape",
    [
        lambda rows: rows.reset_index(drop=True),
        lambda rows: pd.DataFrame({"prompt": ["box"], "iou": [0]}).merge(rows, on="prompt"),
        lambda rows: rows.set_index("prompt")[["setting"]],
    ],
)
def test_rows_keep_their_meaning_however_they_are_reshaped(reshape):
    boot = Bootstrap(three_prompts())
    rows = boot.settings.query("prompt == 'box'")
    assert boot.mean(reshape(rows)).interval() == boot.mean(rows).interval()
    assert boot.mean(rows).value == pytest.approx(0.8, abs=0.02)
    with pytest.raises(StudyError, match="column `setting`"):
        boot.mean(rows.drop(columns="setting"))


def test_ones_own_metric_gets_the_interval_that_the_packages_would():
    boot = Bootstrap(
        three_prompts(),
        metrics={"jaccard": lambda tp, fp, fn: tp / (tp + fp + fn), "hits": lambda tp, *_: tp},
    )
    own, usual = (
        boot.difference(boot.settings, "prompt", "box", "text", name) for name in ("jaccard", "iou")
    )
    assert own.interval() == usual.interval()
    assert (boot.means(boot.settings, ["prompt"], "hits").ci_low > 1).all()


def test_blocks_count_by_their_pv_area_and_tiles_alike_in_the_per_tile_score():
    iou = np.array([0.9, 0.3, 0.3, 0.3, 0.3, 0.3]).reshape(1, 1, 6, 1)
    boot = Bootstrap(frame(iou, np.array([[500], [100], [100], [100], [100], [100]])))
    interval = boot.mean(boot.settings).interval()
    assert (interval.estimate, interval.per_tile) == pytest.approx((0.6, 0.4))
    assert (interval.blocks, interval.effective_blocks) == (6, pytest.approx(10 / 3))
    assert np.isnan(interval.ci_low)


def test_data_sets_vary_independently():
    rng = np.random.default_rng(0)
    scores = frame(rng.uniform(0.3, 0.7, (1, 1, BLOCKS, 1)).repeat(2, axis=0), 100, dataset=["a", "b"])
    boot = Bootstrap(scores)
    a, b = (boot.mean(rows) for _, rows in boot.settings.groupby("dataset"))
    assert (a - b).interval().ci_high == pytest.approx(2**0.5 * (a.interval().ci_high - a.value))
