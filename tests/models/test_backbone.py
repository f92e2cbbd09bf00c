from functools import partial

import pytest
import torch

from pvlib_sam3.automatic.heads import Adapted
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.scoring import batches
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.models.sam3 import Sam3
from pvlib_sam3.models.verify import probe_tile
from pvlib_sam3.recipes import PAPER_PROMPTS, Adaptation, BackboneSettings, Recipe
from support.random_sam3 import save_random_sam3, tiny_config

PHRASE = "solar panels"
TILES = [probe_tile(seed, 64, objects) for seed, objects in enumerate([2, 1])]
EMPTY = probe_tile(5, 64, objects=0)


def batch_of(head, tiles):
    return next(batches([tiles], head.live, head.device))


@torch.no_grad()
def logits(head, tiles=TILES):
    return batch_of(head, tiles).logits(head)


def trained(head):
    list(Trainer(head, Recipe(epochs=2, learning_rate=1e-3)).epochs(TILES, head.live, seed=0))
    return head


@pytest.mark.parametrize(
    ("prompt", "parts"),
    [
        ("text", {"mask_decoder", "text_encoder", "text_projection"}),
        ("box", {"mask_decoder", "geometry_encoder"}),
        ("hybrid", {"mask_decoder", "geometry_encoder", "text_encoder", "text_projection"}),
    ],
)
def test_sam3_trains_exactly_the_papers_parts(sam3, prompt, parts):
    before = sam3.head(prompt, PHRASE).state_dict()
    after = trained(sam3.head(prompt, PHRASE)).state_dict()
    assert {name.split(".")[0] for name in after if not torch.equal(before[name], after[name])} == parts
    assert {name.split(".")[0] for name in after} == parts


def test_training_leaves_the_shared_backbone_as_it_was(backbone):
    before = {name: each.clone() for name, each in backbone.model.state_dict().items()}
    trained(backbone.head("hybrid", PHRASE))
    adapted = Adapted(backbone, PHRASE, Adaptation())
    start = {name: each.clone() for name, each in adapted.weights().items()}
    moved = [name for name, each in trained(adapted).weights().items() if not torch.equal(each, start[name])]
    assert any(name.startswith("encoder.") for name in moved)
    assert all(torch.equal(each, before[name]) for name, each in backbone.model.state_dict().items())


def test_dropout_acts_in_trained_parts_only(tmp_path):
    folder = save_random_sam3(tmp_path, tiny_config(dropout=0.1))
    backbone = Sam3(BackboneSettings("sam3", str(folder), precision="fp32"), torch.device("cpu"))
    text, box = (backbone.head(prompt, PHRASE).train() for prompt in ("text", "box"))
    assert torch.equal(logits(text), logits(text))
    assert not torch.equal(logits(box), logits(box))


@pytest.mark.parametrize("prompt", PAPER_PROMPTS)
@pytest.mark.parametrize("keep_text_encoder", [False, True])
def test_saved_weights_give_the_same_model(backbone, prompt, keep_text_encoder):
    head = trained(backbone.head(prompt, PHRASE))
    weights = head.weights(keep_text_encoder)
    assert torch.equal(logits(backbone.head(prompt, PHRASE, weights)), logits(head))
    has_encoder = any(name.startswith("text_encoder") for name in weights)
    assert has_encoder == (keep_text_encoder and prompt != "box" and backbone.settings.name == "sam3")
    assert not any("vision_encoder" in name or "detr" in name or "conv_s" in name for name in weights)


def test_weights_of_another_pipeline_are_refused(backbone):
    with pytest.raises(StudyError, match="do not fit"):
        backbone.head("hybrid", PHRASE, backbone.head("text", PHRASE).weights(keep_text_encoder=True))


def test_scoring_between_epochs_does_not_freeze_the_phrase(sam3):
    interrupted = sam3.head("text", PHRASE)
    for _ in Trainer(interrupted, Recipe(epochs=2, learning_rate=1e-3)).epochs(
        TILES, interrupted.live, seed=0
    ):
        logits(interrupted)
    assert torch.equal(logits(interrupted), logits(trained(sam3.head("text", PHRASE))))


def test_another_phrase_reaches_a_trained_model(backbone):
    weights = trained(backbone.head("text", PHRASE)).weights(keep_text_encoder=True)
    assert not torch.equal(
        *(logits(backbone.head("text", each, weights)) for each in (PHRASE, "swimming pool"))
    )


def test_the_text_pipeline_never_sees_boxes(backbone):
    head = backbone.head("text", PHRASE)
    features = head.live(TILES)
    with torch.no_grad():
        assert torch.equal(*(head(features, [each.boxes] * 2, (64, 64)) for each in (TILES[0], EMPTY)))


def test_the_box_pipeline_predicts_nothing_without_boxes(backbone):
    head = backbone.head("box", "")
    assert (logits(head, [EMPTY]) < 0).all()
    assert (logits(head, [TILES[0], EMPTY])[1] < 0).all()


def test_a_phrase_too_long_for_sam3_is_refused(sam3):
    with pytest.raises(StudyError, match="SAM3 reads 32"):
        sam3.head("text", "solar " * 40)


def test_the_compile_setting_gives_the_same_logits(sam3, monkeypatch):
    # The eager backend traces the same graph, and needs no C++ compiler.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    compiled = Sam3(sam3.settings, sam3.device, compile=True)
    assert torch.allclose(*(logits(each.head("hybrid", PHRASE)) for each in (compiled, sam3)), atol=1e-5)
