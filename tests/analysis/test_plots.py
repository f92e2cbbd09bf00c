import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb

from pvlib_sam3.analysis.effects import Evidence
from pvlib_sam3.analysis.plots import ERROR_COLOURS, learning_curves, paint_errors
from pvlib_sam3.results import example_tiles
from support.synthetic import make_results


def test_learning_curves_draw_the_scores_and_the_filled_boxes(tmp_path):
    evidence = Evidence(make_results(tmp_path, "demo"))
    rows = evidence.settings.query("acquisition == '2016'")
    fig = learning_curves(evidence.boot, rows)
    drawn = {line.get_label(): list(line.get_ydata()) for line in fig.axes[0].lines}
    plt.close(fig)
    transfer = rows.query("prompt == 'text' and regime == 'transfer'").iou.tolist()
    assert drawn["no prompt, transfer"] == pytest.approx(transfer)
    assert drawn["filled boxes (no model)"][0] == pytest.approx(
        rows.query("prompt == 'filled_boxes'").iou.item()
    )


def test_each_kind_of_error_has_its_colour():
    painted = paint_errors(np.zeros((1, 4, 3), np.uint8), np.array([[1, 0, 1, 0]]), np.array([[1, 1, 0, 0]]))
    expected = [to_rgb(ERROR_COLOURS[kind]) for kind in ("found", "false alarm", "missed")]
    np.testing.assert_allclose(painted[0], [*expected, (0, 0, 0)])


def test_examples_come_from_the_largest_model_and_hold_pv(tmp_path):
    scores = make_results(tmp_path, "california").stage("training").copy()
    scores.loc[scores.tile == "tile0", ["tp", "fn"]] = 0
    runs = scores.query("acquisition == '0.3m' and n_train == 700 and seed == 0 and tp > 0")
    iou = (runs.tp / (runs.tp + runs.fp + runs.fn)).groupby(runs.tile).mean()
    chosen = example_tiles(scores).groupby("rank", sort=False)
    assert chosen.iou.mean().tolist() == pytest.approx([iou.max(), iou.median(), iou.min()])
    assert (chosen.tile.nunique() == 1).all()


def test_ticks_are_the_tested_sizes_no_prompt_hides_another_and_seeds_show_where_they_differ(tmp_path):
    for seed_sd, shown in ((0.0, False), (0.1, True)):
        evidence = Evidence(make_results(tmp_path, "california", seed_sd=seed_sd, tiles=200))
        fig = learning_curves(evidence.boot, evidence.settings.query("stage == 'training' and not derived"))
        lines = {line.get_label(): line.get_xdata() for line in fig.axes[0].lines}
        plt.close(fig)
        assert [int(label.get_text()) for label in fig.axes[0].get_xticklabels()] == [
            0,
            50,
            100,
            200,
            400,
            700,
        ]
        assert not set(lines["box"]) & set(lines["hybrid"]) and ("one seed" in lines) == shown
