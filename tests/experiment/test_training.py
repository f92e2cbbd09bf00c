import math
from dataclasses import replace

import pytest
import torch

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment import training
from pvlib_sam3.experiment.training import Trainer, segmentation_loss
from pvlib_sam3.metrics import count_pixels
from pvlib_sam3.models.sam3 import Sam3
from pvlib_sam3.models.verify import probe_tile
from pvlib_sam3.recipes import PAPER_PROMPTS, Recipe

TILES = [probe_tile(seed, 64) for seed in range(5)]
EVERYWHERE = torch.ones(1, 2, 2, dtype=torch.bool)


def test_the_loss_by_hand():
    mask = torch.tensor([[[True, False], [False, False]]])
    focal = 0.5**2 * math.log(2) * (0.25 + 3 * 0.75) / 4
    dice = 1 - (2 * 0.5 + 1) / (2 + 1 + 1)
    assert segmentation_loss(torch.zeros(1, 2, 2), mask, EVERYWHERE, Recipe()) == pytest.approx(
        20 * focal + dice
    )


@pytest.mark.parametrize("logit", [-30.0, 0.0, 30.0])
def test_an_empty_tile_has_a_finite_loss_that_punishes_false_alarms(logit):
    logits = torch.full((1, 2, 2), logit, requires_grad=True)
    loss = segmentation_loss(logits, ~EVERYWHERE, EVERYWHERE, Recipe())
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all()
    assert logit < 0 or (loss > 0.5 and (logits.grad > 0).all())


def test_nodata_is_left_out_of_loss_and_counts():
    logits = torch.randn(1, 2, 2, requires_grad=True)
    valid = torch.tensor([[[True, True], [False, False]]])
    segmentation_loss(logits, EVERYWHERE, valid, Recipe()).backward()
    assert torch.equal(logits.grad != 0, valid)
    tile = replace(TILES[0], mask=EVERYWHERE[0].numpy(), valid=valid[0].numpy())
    assert count_pixels([(tile, torch.eye(2).bool().numpy())]) == {"tp": [1], "fp": [0], "fn": [1]}


@pytest.mark.parametrize("prompt", PAPER_PROMPTS)
def test_one_empty_tile_is_enough_to_train_on(backbone, prompt):
    head = backbone.head(prompt, "solar panels")
    losses = list(Trainer(head, Recipe(epochs=2)).epochs([probe_tile(0, 64, objects=0)], head.live, seed=0))
    assert len(losses) == 2 and all(map(math.isfinite, losses))


def test_no_tiles_and_a_nan_stop_with_the_cause(sam3):
    head = sam3.head("box", "")
    with pytest.raises(StudyError, match="no training tiles"):
        next(Trainer(head, Recipe()).epochs([], head.live, seed=0))
    with pytest.raises(StudyError, match=r"loss became nan in epoch 1.*learning rate"):
        list(Trainer(head, Recipe(learning_rate=1e30)).epochs(TILES, head.live, seed=0))


def test_an_interrupted_training_goes_on_to_the_same_weights(sam3, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MIN_INTERVAL_S", 0)
    monkeypatch.setattr(training, "MAX_SAVING_SHARE", math.inf)
    seen = []

    def fit(stop_after=math.inf):
        def advance(tiles):
            seen.append(tiles)
            if sum(seen) > stop_after:
                raise KeyboardInterrupt

        seen.clear()
        head = sam3.head("hybrid", "solar panels")
        history = Trainer(head, Recipe(epochs=4, validate_every=1)).fit(
            TILES, head.live, 0, tmp_path, TILES, advance
        )
        return head.state_dict(), history["loss"], history["validation"]

    weights, *curves = fit()
    with pytest.raises(KeyboardInterrupt):
        fit(stop_after=12)
    resumed, *resumed_curves = fit()
    assert sum(seen) == 2 * len(TILES)
    assert resumed_curves == curves and all(torch.equal(weights[name], resumed[name]) for name in weights)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precisions", [("bf16", "fp16"), ("fp16", "bf16")])
def test_a_training_resumes_in_another_precision(sam3, tmp_path, monkeypatch, precisions):
    monkeypatch.setattr(training, "MIN_INTERVAL_S", 0)
    trainers = [
        Trainer(Sam3(replace(sam3.settings, precision=each), sam3.device).head("box", ""), Recipe(epochs=2))
        for each in precisions
    ]
    path = tmp_path / "unfinished.safetensors"
    training.Checkpoint(path, trainers[0].head, trainers[0].optimiser, trainers[0].scaler).offer(
        {"loss": [9.0], "validation": [], "seconds": 0}
    )
    losses = trainers[1].fit(TILES[:2], trainers[1].head.live, 0, tmp_path)["loss"]
    assert losses[0] == 9 and math.isfinite(losses[1])
