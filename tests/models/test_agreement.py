"""The fast paths against the plain transformers loop, in fp32 with dropout off."""

from dataclasses import replace

import pytest
import torch
from transformers import Sam2Model, Sam2Processor

from pvlib_sam3.experiment.scoring import batches, grouped
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.checkpoints import locate
from pvlib_sam3.models.loading import load_backbone
from pvlib_sam3.models.verify import probe_tile, relative_error
from pvlib_sam3.recipes import PAPER_PROMPTS, PROMPTS, Recipe
from support.stock_loop import stock_loop

PHRASE = "solar panels"
TOLERANCE = 1e-4
TILES = [probe_tile(seed, 64, objects) for seed, objects in enumerate([1, 3, 2, 2, 4, 1, 2, 3])]


def logits_of(head, tiles):
    return next(batches([tiles], head.live, head.device)).logits(head)


def distance(ours, stock):
    return float((ours - stock).norm() / stock.norm())


def assert_training_agrees(backbone, prompt, cache_folder):
    recipe = Recipe()
    stock = stock_loop(backbone.settings, prompt, PHRASE, recipe)
    theirs = {name.removeprefix("prompt_encoder."): each for name, each in stock.trained.items()}
    head = backbone.head(prompt, PHRASE).train()
    ours = dict(head.named_parameters())
    assert ours.keys() == theirs.keys()
    if hasattr(head, "phrase_projection"):  # the one part that starts at random
        head.phrase_projection.load_state_dict(stock.model.phrase_projection.state_dict())
    # A key bias has no true gradient, so Adam would magnify its rounding noise.
    compared = [name for name in ours if not name.endswith("k_proj.bias")]
    initial = {name: ours[name].detach().clone() for name in compared}

    trainer = Trainer(head, recipe)
    cache = FeatureCache(backbone, "weights", cache_folder, 1)
    cache(TILES)
    for step, batch in enumerate(batches(grouped(TILES, 2), cache, backbone.device)):
        with torch.no_grad():
            assert relative_error(batch.logits(head), stock.logits(batch.tiles)) < TOLERANCE
        assert float(trainer.step(batch)) == pytest.approx(stock.step(batch.tiles), rel=TOLERANCE)
        for name in compared if step == 0 else []:
            if theirs[name].grad is None or not theirs[name].grad.any():
                assert ours[name].grad is None or not ours[name].grad.any(), name
            else:
                assert distance(ours[name].grad, theirs[name].grad) < TOLERANCE, name

    with torch.no_grad():
        for name in compared:
            assert distance(ours[name], theirs[name]) < TOLERANCE, name
        # Four steps move a weight little, so the moves themselves are compared as well.
        moves = [
            torch.cat([(each[name] - initial[name]).flatten() for name in compared])
            for each in (ours, theirs)
        ]
        assert distance(*moves) < 1e-2


@pytest.mark.parametrize("readout", ["instances", "semantic"])
@pytest.mark.parametrize("prompt", PAPER_PROMPTS)
def test_sam3_logits_gradients_and_weights(sam3, prompt, readout, tmp_path):
    assert_training_agrees(
        load_backbone(replace(sam3.settings, readout=readout), tmp_path, "cpu"), prompt, tmp_path
    )


@pytest.mark.parametrize("prompt", PROMPTS)
def test_sam2_logits_gradients_and_weights(sam2, prompt, tmp_path):
    torch.manual_seed(0)
    assert_training_agrees(sam2, prompt, tmp_path)


@torch.no_grad()
def test_sam2_zero_shot_boxes_equal_the_untouched_model_at_1024(sam2, tmp_path):
    folder, tile = locate(sam2.settings.source), probe_tile(objects=3)
    model = Sam2Model.from_pretrained(folder)
    model.mask_decoder.dynamic_multimask_via_stability = False
    inputs = Sam2Processor.from_pretrained(folder)(
        tile.image, input_boxes=[tile.boxes.tolist()], return_tensors="pt"
    )
    stock = model(**inputs, multimask_output=False).pred_masks[0].amax(0)
    head = load_backbone(replace(sam2.settings, input_px=1024), tmp_path, "cpu").head("box", "")
    ours = logits_of(head, [tile])
    assert relative_error(ours, stock) < TOLERANCE
    found = (ours[0] > 0).numpy()
    assert (found & tile.mask).sum() / (found | tile.mask).sum() > 0.8


@torch.no_grad()
def test_a_tile_in_a_mixed_batch_equals_stock_on_that_tile_alone(backbone):
    tiles = [probe_tile(seed, 64, objects) for seed, objects in enumerate([3, 0, 1])]
    stock = stock_loop(backbone.settings, "hybrid", PHRASE, Recipe())
    head = backbone.head("hybrid", PHRASE)
    if hasattr(head, "phrase_projection"):
        head.phrase_projection.load_state_dict(stock.model.phrase_projection.state_dict())
    for tile, ours in zip(tiles, logits_of(head, tiles), strict=True):
        assert relative_error(ours, stock.logits([tile])[0]) < TOLERANCE


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains_and_stays_near_fp32(backbone, precision, tmp_path):
    half = load_backbone(replace(backbone.settings, precision=precision), tmp_path, "cpu")
    losses = []
    for each in backbone, half:
        torch.manual_seed(0)
        trainer = Trainer(each.head("hybrid", PHRASE), Recipe(epochs=1))
        losses += trainer.epochs(TILES[:2], trainer.head.live, seed=0)
    assert losses[1] == pytest.approx(losses[0], rel=0.1) and losses[1] != losses[0]
    assert all(each.dtype == torch.float32 and each.isfinite().all() for each in trainer.head.parameters())
