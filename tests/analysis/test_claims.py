import pandas as pd
import pytest

from pvlib_sam3.analysis.claims import CLAIMS
from pvlib_sam3.analysis.effects import (
    Evidence,
    matched_resolution,
    phrase_scores,
    phrase_tests,
    size_and_imbalance,
)
from pvlib_sam3.analysis.verdicts import MARGIN_IOU, judge_parts, ledger, overall
from support.synthetic import TRANSFER, make_results, small

SIZES = [100, 400, 700]
STUDY = {
    "data": small("negev", SIZES, regimes=TRANSFER[1:]),
    "external": [small(name, SIZES, regimes=["independent"]) for name in ("queens", "bdappv")],
    "selection": {"train_sizes": SIZES},
}
GUIDANCE = {"text": 0, "box": 1, "hybrid": 2, "filled_boxes": 0}
DETAIL = {0.1: 1, 0.132: 1, 0.145: 0.9, 0.15: 0.9, 0.2: 0, 0.25: 0}


def both(change):
    return change, change


def pick(sign, claimed, reverse):
    """The claimed case for +1, the reverse for -1, and nothing for 0."""
    return {1: claimed, -1: reverse, 0: 0}[sign]


def sensitivity(run, sign):
    return 0.05 * DETAIL[run.gsd_m] * pick(sign, 2 - GUIDANCE[run.prompt], GUIDANCE[run.prompt])


# How each claim's effect (sign +1), its reverse (-1) or none (0) moves a run's recall and precision.
PLANTED = {
    "C1": lambda r, s: both(0.1 * s * (r.phrase == "solar panels")),
    "C2": lambda r, s: both(0.1 * s * (r.prompt != "text")),
    "C3": lambda r, s: both(0.1 * s * (r.prompt == "hybrid")),
    "C4": lambda r, s: both(r.n_train / 4000 * pick(s, r.prompt == "text", r.prompt != "text")),
    "C5": lambda r, s: (-0.1 * s * (r.prompt == "text"), 0),
    # For a claim of little effect, the undecidable case is an effect the size of the margin.
    "C6": lambda r, s: both({1: 0, -1: 0.1, 0: 0.0192}[s] * (r.n_train == 700)),
    "C7": lambda r, s: both(
        0.1 * (r.regime == "transfer") * pick(s, (r.prompt, r.n_train) == ("text", 100), 1)
    ),
    "C8": lambda r, s: (0.1 * s * DETAIL[r.gsd_m], 0),
    "C9": lambda r, s: both(sensitivity(r, s)),
    "C10": lambda r, s: both(0.1 * (r.acquisition == "1") * pick(s, r.prompt == "text", r.prompt != "text")),
    "C11": lambda r, s: both((0.1 * s * GUIDANCE[r.prompt] + sensitivity(r, s)) * (r.dataset != "negev")),
    "C12": lambda r, s: both(
        0.2 * s * (r.dataset == "queens") * (r.prompt == "text") - 0.2 * abs(s) * (r.prompt == "text")
    ),
}


def planted(folder, claim, sign, **options):
    def truth(run):
        return [0.6 + change for change in PLANTED[claim](run, sign)]

    return make_results(folder, "paper", truth, **{"changes": STUDY, "tiles": 12} | options)


def verdict(results, claim):
    return overall([part.judge(MARGIN_IOU)[0] for part in CLAIMS[claim].parts(Evidence(results))])


@pytest.mark.parametrize(("sign", "expected"), [(1, "supported"), (-1, "contradicted"), (0, "inconclusive")])
@pytest.mark.parametrize("claim", PLANTED)
def test_a_planted_effect_its_reverse_and_none(tmp_path, claim, sign, expected):
    assert verdict(planted(tmp_path, claim, sign), claim) == expected


def test_the_easier_set_is_the_one_with_larger_objects(tmp_path):
    assert verdict(planted(tmp_path, "C12", 1, external_m2=1.0), "C12") == "contradicted"
    assert verdict(planted(tmp_path, "C12", 1, external_m2=4.0), "C12") == "not testable"


def test_a_later_part_can_decide_a_claim_but_not_rescue_it():
    assert overall(["supported", "not testable"]) == "supported"
    assert overall(["supported", "inconclusive"]) == "inconclusive"
    assert overall(["supported", "inconclusive", "contradicted"]) == "contradicted"
    assert overall(["not testable", "supported"]) == "not testable"


def test_two_spatial_blocks_decide_nothing(tmp_path):
    part = next(CLAIMS["C2"].parts(Evidence(planted(tmp_path, "C2", 1, blocks=2))))
    assert part.judge(MARGIN_IOU) == ("not testable", "too few blocks")


@pytest.mark.parametrize(
    ("design", "untestable"),
    [
        ("california", {"C1", "C3", "C13"}),
        ("demo", {"C1", "C3", "C6", "C13"}),
        ("paper", {"C13"}),
        ("tiny", set(CLAIMS) - {"C2", "C5"}),
    ],
)
def test_each_design_tests_what_it_can(tmp_path, design, untestable):
    evidence = Evidence(make_results(tmp_path, design))
    table = ledger(evidence, judge_parts(evidence, CLAIMS))
    assert list(table) == ["claim", "paper", "ours", "ci_low", "ci_high", "verdict", "backbone", "dataset"]
    assert table.claim.tolist() == [f"C{number}" for number in range(1, 14)]
    assert set(table.claim[table.verdict == "not testable"]) == untestable
    assert table.dataset.str.contains("generated").any() == (design == "demo")


def test_sam2_shows_the_numbers_that_it_cannot_judge(tmp_path):
    results = planted(tmp_path, "C3", 1, changes=STUDY | {"backbone": {"name": "sam2"}})
    part = next(CLAIMS["C3"].parts(Evidence(results)))
    assert part.estimate.value == pytest.approx(0.1, abs=0.01)
    assert part.judge(MARGIN_IOU)[0] == "not testable"


def test_zero_shot_haze_and_reduced_grids_leak_into_no_estimate(tmp_path):
    def truth(run):
        spoiled = run.regime in ("zero_shot", "cross_domain") and run.prompt == "box"
        return both(0.5 + run.n_train / 2000 - 0.3 * spoiled - 0.2 * (run.acquisition == "0.6m hazy"))

    parts = judge_parts(Evidence(make_results(tmp_path, "california", truth)), CLAIMS)
    headlines = parts.drop_duplicates("claim").set_index("claim").estimate
    assert headlines[["C2", "C8", "C11"]].tolist() == pytest.approx([0] * 3, abs=0.005)
    fading = parts[parts.claim == "C10"].estimate.iloc[1]
    assert fading == pytest.approx(0.6 / 1.4 - 0.4 / 1.6, abs=0.015)


def test_matched_resolution_uses_the_shared_sizes(tmp_path):
    def truth(run):
        return both(0.5 + run.n_train / 2000 + 0.1 * (run.dataset != "california"))

    results = make_results(tmp_path, "california", truth)
    table = matched_resolution(results)
    assert set(zip(table.dataset, table.train_sizes, strict=True)) == {("oxnard_modesto", "50, 100")}
    assert table.difference[table.metric == "recall"].tolist() == pytest.approx([0.1] * 3, abs=0.01)
    assert size_and_imbalance(results).dataset.tolist() == ["california", "oxnard_modesto", "pv01"]


def test_the_best_phrase_wins_and_ties_go_by_name(tmp_path):
    selection = {"selection": {"train_sizes": list(range(100, 700, 75))}}
    scores = planted(tmp_path, "C1", 1, changes=STUDY | selection).stage("selection")
    best = phrase_scores(scores).iloc[0]
    assert (best.phrase, best.S) == ("solar panels", pytest.approx((0.7 + 0.7 / 1.3) / 2, abs=0.03))
    tests = phrase_tests(scores)
    assert len(tests) == 4 and (tests.ci_low > 0).all() and (tests.p_holm < 0.05).all()
    tied = phrase_scores(scores.assign(tp=0, fp=0))
    pd.testing.assert_series_equal(tied.phrase, tied.phrase.sort_values(ignore_index=True))
