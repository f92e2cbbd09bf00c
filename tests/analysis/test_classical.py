import numpy as np
import pandas as pd
import pingouin as pg
import pytest

from pvlib_sam3.analysis import classical
from pvlib_sam3.analysis.classical import block_table, friedman, holm, wilcoxon_holm
from pvlib_sam3.errors import StudyError

# The example of R's friedman.test.
_TIMES = """
5.40 5.50 5.55  5.85 5.70 5.75  5.20 5.60 5.50  5.55 5.50 5.40  5.90 5.85 5.70  5.45 5.55 5.60
5.40 5.40 5.35  5.45 5.50 5.35  5.25 5.15 5.00  5.85 5.80 5.70  5.25 5.20 5.10  5.65 5.55 5.45
5.60 5.35 5.45  5.05 5.00 4.95  5.50 5.50 5.40  5.45 5.55 5.50  5.55 5.55 5.35  5.45 5.50 5.55
5.50 5.45 5.25  5.65 5.60 5.40  5.70 5.65 5.55  6.30 6.30 6.25"""
ROUNDING_TIMES = pd.DataFrame(np.array(_TIMES.split(), float).reshape(22, 3), columns=list("abc"))


def test_friedman_agrees_with_r():
    test = friedman(ROUNDING_TIMES).iloc[0]
    assert [test.chi2, test.p, test.kendall_w] == pytest.approx([11.142857, 0.00380504, 0.2532468], rel=1e-6)


def test_holm_known_answer():
    assert holm([0.52, 0.12, 0.0001, 0.03, 0.14]) == pytest.approx([0.52, 0.36, 0.0005, 0.12, 0.36])


def test_float_noise_breaks_no_tie():
    noisy = ROUNDING_TIMES + np.random.default_rng(0).normal(0, 1e-14, ROUNDING_TIMES.shape)
    pd.testing.assert_frame_equal(friedman(noisy), friedman(ROUNDING_TIMES))
    pd.testing.assert_frame_equal(wilcoxon_holm(noisy), wilcoxon_holm(ROUNDING_TIMES))


def test_duplicates_are_refused_and_incomplete_blocks_counted():
    long = ROUNDING_TIMES.reset_index().melt("index", var_name="prompt", value_name="iou")
    with pytest.raises(StudyError, match="two rows"):
        block_table(pd.concat([long, long.head(1)]), "prompt", "iou", ["index"])
    test = friedman(block_table(long.iloc[1:], "prompt", "iou", ["index"])).iloc[0]
    assert (test.blocks, test.dropped) == (21, 1)


def test_three_pairs_need_seven_blocks():
    ordered = pd.DataFrame(np.outer(range(1, 8), [1, 2, 3]), columns=["text", "box", "hybrid"])
    enough, short = wilcoxon_holm(ordered), wilcoxon_holm(ordered.head(6))
    assert enough.p_holm.tolist() == pytest.approx([3 * 2 / 2**7] * 3)
    assert enough.iloc[0][["a", "b", "rank_biserial"]].tolist() == ["box", "text", 1]
    assert wilcoxon_holm(-ordered).rank_biserial.tolist() == [-1] * 3
    assert short.p_holm.isna().all() and set(short.note) == {"too few blocks"}


def test_models_that_all_score_zero_give_no_finding():
    zeros = pd.DataFrame(np.zeros((8, 3)))
    assert friedman(zeros).note.item() == "all tied"
    assert wilcoxon_holm(zeros).p_holm.tolist() == [1] * 3


def test_mixed_anova_known_answer():
    data = pg.read_dataset("mixed_anova")
    table = classical.mixed(data, "Scores", "Time", "Group", ["Subject"])
    assert table.effect.tolist() == ["Group", "Time", "Group * Time"]
    assert table.F.tolist() == pytest.approx([5.05171, 4.02739, 2.72800], rel=1e-5)
    assert classical.mixed(data.assign(Scores=0), "Scores", "Time", "Group", ["Subject"]).p.isna().all()


def test_repeated_anova_agrees_with_pingouin():
    data, within = pg.read_dataset("rm_anova2"), ["Time", "Metric"]
    ours = classical.repeated(data, "Performance", within, ["Subject"])
    theirs = pg.rm_anova(data, "Performance", within, "Subject", effsize="np2")
    np.testing.assert_allclose(ours[["F", "p", "partial_eta2"]], theirs[["F", "p_unc", "np2"]])
    one = classical.repeated(data[data.Subject == 1], "Performance", within, ["Subject"])
    assert one.note.item() == "too few blocks"


@pytest.mark.parametrize("paired", [True, False])
def test_post_hoc_tests_are_pingouins(paired):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"level": np.repeat([1, 2, 3], 6), "case": np.tile(range(6), 3), "score": rng.random(18)}
    )
    factor = {"within": "level", "subject": "case"} if paired else {"between": "level", "correction": True}
    expected = pg.pairwise_tests(rows, "score", padjust="holm", **factor)
    tests = classical.post_hoc(rows, "score", "level", ["case"], paired)
    np.testing.assert_allclose(tests[["t", "p_holm"]], expected[["T", "p_corr"]].astype(float))
