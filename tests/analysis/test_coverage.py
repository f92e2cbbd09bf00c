"""The ground's part of an interval, with real test blocks as the population that a test set is drawn from."""

import numpy as np
import pandas as pd
import pytest

from pvlib_sam3.analysis.bootstrap import Bootstrap
from pvlib_sam3.results import COUNTS, SETTING_COLUMNS, Results
from tests.studies import ROOT

TEST_SETS = 400
RETRAINED = "regime == 'independent' and condition == '' and stage in ['training', 'external']"
FRESNO, OXNARD = (f"{RETRAINED} and dataset == '{name}'" for name in ("california", "oxnard_modesto"))


def real_scores(source):
    if source == "five epochs":  # a barely trained text arm, which works on one block of Oxnard alone
        return pd.read_parquet(ROOT / "tests/analysis/five_epochs.parquet")
    return Results(ROOT / "reports" / source).scores


def coverage(scores, a, b=None):
    """Of prompt `a`'s IoU, less that of `b`, among the drawn test sets that give an interval."""
    counts = scores[scores.prompt.isin([a, b])].groupby(["prompt", "acquisition", "n_train", "block"])[COUNTS]
    settings = counts.sum().unstack()
    blocks = settings.tp.shape[1]
    drawn = np.vstack(
        [np.arange(blocks), np.random.default_rng(0).integers(blocks, size=(TEST_SETS, blocks))]
    )
    setting, test_set, block = np.indices((len(settings), *drawn.shape)).reshape(3, -1)
    columns = {
        "prompt": settings.index.get_level_values(0)[setting],
        "acquisition": setting,
        "n_train": test_set,
    }
    columns |= {name: settings[name].to_numpy()[:, drawn].ravel() for name in COUNTS}
    boot = Bootstrap(pd.DataFrame(dict.fromkeys(SETTING_COLUMNS, 0) | columns | {"seed": 0, "block": block}))

    def estimate(rows):
        own = boot.mean(rows[rows.prompt == a])
        return own - boot.mean(rows[rows.prompt == b]) if b else own

    truth, *others = (estimate(rows).interval() for _, rows in boot.settings.groupby("n_train"))
    given = [each for each in others if not np.isnan(each.ci_low)]
    assert len(given) > 0.8 * TEST_SETS
    return np.mean([each.ci_low <= truth.estimate <= each.ci_high for each in given])


@pytest.mark.parametrize(
    ("source", "rows", "prompts"),
    [
        ("california", FRESNO, ("box", "text")),
        ("california", FRESNO, ("hybrid", "box")),
        ("california", f"{FRESNO} and n_train == 700", ("text",)),
        ("california", f"{FRESNO} and n_train == 700", ("box",)),
        ("california", OXNARD, ("box", "text")),
        pytest.param(
            *("california", "prompt in ['automatic', 'unet']", ("automatic", "unet")),
            marks=pytest.mark.xfail(
                raises=AssertionError,
                strict=True,
                reason="one block decides this difference, and test sets without it cannot show that",
            ),
        ),
        ("five epochs", "dataset == 'california'", ("box", "text")),
        ("five epochs", "dataset == 'oxnard_modesto'", ("box", "text")),
    ],
)
def test_at_least_93_in_100_intervals_cover(source, rows, prompts):
    assert coverage(real_scores(source).query(rows), *prompts) >= 0.93


def test_pv01_has_too_few_effective_blocks_for_an_interval():
    boot = Bootstrap(real_scores("california").query(f"{RETRAINED} and dataset == 'pv01_134'"))
    interval = boot.mean(boot.settings).interval()
    assert interval.blocks == 11 and interval.effective_blocks < 3 and np.isnan(interval.ci_low)
