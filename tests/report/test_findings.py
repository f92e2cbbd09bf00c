from pvlib_sam3.analysis.effects import Evidence
from pvlib_sam3.report.findings import findings
from support.synthetic import make_results


def leads(folder, truth, design="california", **options):
    results = make_results(folder, design, lambda run: (truth(run),) * 2, **options)
    return [finding.lead for finding in findings(Evidence(results))]


def test_the_findings_follow_the_records(tmp_path):
    def truth(run):
        return 0.4 + run.n_train / 2000 if run.prompt == "text" else 0.9

    best, *others = leads(tmp_path, truth)
    assert best in ("Box and hybrid score highest.", "Hybrid and box score highest.")
    assert others == [
        "The boxes give away most of the answer.",
        "Training helps text.",
        "50 tiles are enough for box and hybrid; text is still gaining at 700.",
    ]


def test_and_say_so_when_text_wins_and_training_hurts(tmp_path):
    def truth(run):
        return {"text": 0.9, "filled_boxes": 0.2}.get(run.prompt, 0.6 if run.n_train else 0.8)

    best, boxes, training, _ = leads(tmp_path, truth)
    assert (best, boxes) == ("Text scores highest.", "The boxes give away part of the answer.")
    assert training.startswith("Training hurts") and "text" not in training


def test_too_small_a_test_claims_no_effect_of_training(tmp_path):
    assert "This test cannot tell whether training helps." in leads(
        tmp_path, lambda run: 0.8 if run.n_train else 0.4, blocks=2
    )
