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
from pvlib_sam3.report import front
from pvlib_sam3.results import Results, save_stage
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
    "C6": lambda r, s: both(0.1 * pick(s, r.n_train >= 400, r.n_train == 700)),
    "C7": lambda r, s: both(
        0.1 * (r.regime == "transfer") * pick(s, (r.prompt, r.n_train) == ("text", 100), 1)
    ),
    "C8": lambda r, s: (0.1 * s * DETAIL[r.gsd_m], 0),
    "C9": lambda r, s: both(sensitivity(r, s)),
    "C10": lambda r, s: both(0.1 * (r.acquisition == "1") * pick(s, r.prompt == "text", r.prompt != "text")),
    "C11": lambda r, s: both(
        (0.08 * s * GUIDANCE[r.prompt] + 0.04 * s * (r.n_train >= 400) + sensitivity(r, s))
        * (r.dataset != "negev")
    ),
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
    assert overall(["supported", "not testable", "not testable"]) == "inconclusive"


def test_two_spatial_blocks_decide_nothing(tmp_path):
    part = next(CLAIMS["C2"].parts(Evidence(planted(tmp_path, "C2", 1, blocks=2))))
    assert part.judge(MARGIN_IOU) == (
        "not testable",
        "the test ground has too few effective blocks for an interval",
    )


@pytest.mark.parametrize(
    ("design", "untestable"),
    [
        ("california", {"C13"}),
        ("demo", set(CLAIMS) - {"C7", "C8", "C12"}),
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


def test_a_mean_over_settings_has_the_native_figure_beside_it(tmp_path):
    def truth(run):
        return both(0.8 if run.prompt != "text" or (run.acquisition, run.n_train) == ("0.3m", 700) else 0.4)

    part = judge_parts(Evidence(make_results(tmp_path, "california", truth)), {"C2": CLAIMS["C2"]}).iloc[0]
    assert part.ci_low > 0.3 and part.native_ci_low < 0 < part.native_ci_high


def test_a_model_that_predicts_nothing_is_counted_and_named(tmp_path):
    def truth(run):
        return both(0 if (run.prompt, run.acquisition, run.n_train) == ("text", "0.3m", 50) else 0.7)

    results = make_results(tmp_path, "california", truth)
    parts = judge_parts(Evidence(results), {"C2": CLAIMS["C2"]})
    assert parts.empty_runs.tolist() == [3, 3, 0]  # precision leaves them out
    assert "3 of its runs predict nothing" in front.reading(parts, "C2")
    assert "predict nothing: 3." in front.empty_runs(results.stage("training"), {})
    assert "text on california, 0.3m (independent, 50 tiles, seed 2)" in front.provenance_section(results)


def test_only_retrained_models_bear_on_external_data(tmp_path):
    def truth(run):
        return both(0.4 if (run.prompt, run.regime) == ("text", "transfer") else 0.7)

    part = next(CLAIMS["C11"].parts(Evidence(make_results(tmp_path, "california", truth))))
    assert part.estimate.value == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(("right", "expected"), [(19, "supported"), (10, "contradicted")])
def test_the_detector_is_held_to_the_papers(tmp_path, right, expected):
    results = planted(tmp_path, "C2", 1)
    models = results.scores.query("stage == 'training' and acquisition == '1' and n_train == 700")
    scores = models.assign(
        condition=models.prompt.map({"text": "exact"}).fillna("detected"), run=models.run + "c"
    )
    boxes = {"tp": [right] * 12, "fp": [1] * 12, "fn": [20 - right] * 12}
    save_stage(tmp_path, "controls", scores, [{"run": run, "boxes": boxes} for run in scores.run.unique()])
    parts = judge_parts(Evidence(Results(tmp_path)), {"C13": CLAIMS["C13"]})
    assert parts.estimate[0] == pytest.approx(right / 20 - 0.793) and "0.793" in parts.estimand[0]
    assert len(parts) == 4 and overall(list(parts.verdict)) == expected
