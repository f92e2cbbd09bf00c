import numpy as np
import pytest

from pvlib_sam3.metrics import metrics, summarise


def test_known_counts():
    assert metrics(6, 2, 4) == pytest.approx({"precision": 0.75, "recall": 0.6, "f1": 2 / 3, "iou": 0.5})


def test_nothing_over_nothing_is_missing():
    assert np.isnan(metrics([0, 1], [0, 0], [3, 0])["precision"]).tolist() == [True, False]
    assert summarise([0], [0], [3]) == {"precision": None, "recall": 0, "f1": 0, "iou": 0, "mean_tile_iou": 0}
    assert set(summarise([], [], []).values()) == {None}


def test_an_empty_tile_counts_in_the_pool_but_not_in_the_tile_mean():
    scores = summarise(tp=[9, 1, 0], fp=[0, 0, 5], fn=[1, 4, 0])
    assert scores["iou"] == pytest.approx(10 / 20)
    assert scores["mean_tile_iou"] == pytest.approx((0.9 + 0.2) / 2)
