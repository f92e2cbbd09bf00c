import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pvlib_sam3.automatic.adapt import Adapter
from pvlib_sam3.automatic.heads import Adapted, AutomaticHead
from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.backbone import no_boxes
from pvlib_sam3.models.card import ModelCard, read_card
from pvlib_sam3.models.checkpoints import fingerprints
from pvlib_sam3.models.loading import load_head, save_model
from pvlib_sam3.models.verify import probe_tile
from pvlib_sam3.recipes import Adaptation, BackboneSettings

TILES = [probe_tile(seed, 64) for seed in range(8)]


class Darkness(AutomaticHead):
    """Finds the dark panels exactly, so that only the offset is left to learn."""

    def decode(self, features, boxes, size):
        return (90 - features["images"].float().mean(-1)).clamp(-20, 20) / 5


@torch.no_grad()
def logits(head):
    return head(head.live(TILES[:2]), no_boxes(2), (64, 64))


@pytest.mark.parametrize(("offset_px", "augment"), [((0, 0), False), ((1, 0), False), ((-1, 1), True)])
def test_the_offset_of_the_labels_is_learned_from_turned_crops(offset_px, augment):
    recipe = Adaptation(steps=200, augment=augment, emptied_share=0)
    head = Darkness(torch.device("cpu"), torch.float32, recipe)
    moved = [replace(tile, mask=np.roll(tile.mask, offset_px, (1, 0))) for tile in TILES]
    list(Adapter(head, recipe, 64).epochs(moved, head.live, seed=0))
    assert head.label_offset_px.tolist() == pytest.approx(offset_px, abs=0.2)
    assert np.mean((logits(head)[0] > 0).numpy() != moved[0].mask) < 0.002


def test_with_no_offset_the_logits_are_only_resized(sam2):
    head = Adapted(sam2, "solar panels", Adaptation()).eval()
    coarse = head.decode(head.live(TILES[:2]), no_boxes(2), (64, 64)).detach()
    resized = F.interpolate(coarse[:, None], (64, 64), mode="bilinear")[:, 0]
    torch.testing.assert_close(logits(head), resized, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("stages", "first_block"), [(0, 0), (2, 3), (3, 10)])
def test_frozen_stages_are_neither_trained_nor_saved(sam2, stages, first_block):
    names = Adapted(sam2, "solar panels", Adaptation(frozen_stages=stages)).weights()
    assert min(int(name.split(".")[3]) for name in names if ".blocks." in name) == first_block
    assert any("patch_embed" in name for name in names) == (stages == 0)


def saved(folder, recipe, precision):
    """A model whose trained weights all differ from the pretrained ones, and its logits."""
    recipe = replace(recipe, scout=False)
    card = ModelCard(BackboneSettings("sam2", precision=precision), None, "text", "PV", 64, 0.3, None, recipe)
    torch.manual_seed(0)
    head = load_head(card, None, folder, "cpu")
    for weight in head.weights().values():
        weight.mul_(1.05)
    save_model(folder, card, head.weights())
    return logits(head)


def reloaded(folder):
    return logits(load_head(read_card(folder), folder, folder, "cpu"))


def assert_rounded_alike(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_compiled_model_strays_no_further_in_bf16_than_torch_does(tmp_path):
    exact, rounded = saved(tmp_path, Adaptation(), "fp32"), saved(tmp_path, Adaptation(), "bf16")
    assert (reloaded(tmp_path) - exact).abs().mean() < 3 * (rounded - exact).abs().mean()


def test_other_weights_in_the_same_folder_are_compiled_afresh(tmp_path):
    first = saved(tmp_path, Adaptation(), "fp32")
    assert_rounded_alike(reloaded(tmp_path), first)
    second = saved(tmp_path, Adaptation(encoder_learning_rate=0), "fp32")
    assert_rounded_alike(reloaded(tmp_path), second)
    assert not torch.allclose(first, second, atol=0.1)


def test_a_model_of_format_3_opens_without_a_scout(tmp_path):
    expected, path = saved(tmp_path, Adaptation(), "fp32"), tmp_path / "model.json"
    card = json.loads(path.read_bytes()) | {"format": 3}
    for key in ("mined_share", "averaged_share", "spare_ground", "scout", "scout_steps"):
        del card["automatic"][key]
    path.write_text(json.dumps(card))
    assert_rounded_alike(reloaded(tmp_path), expected)


def test_averaging_gives_the_mean_of_the_last_weights():
    recipe = Adaptation(steps=40, averaged_share=0.5)
    head, seen = Darkness(torch.device("cpu"), torch.float32, recipe), []
    moved = [replace(tile, mask=np.roll(tile.mask, 2, 1)) for tile in TILES]
    trainer = Adapter(head, recipe, 64)
    list(trainer.epochs(moved, head.live, 0, lambda _: seen.append(head.label_offset_px.detach().clone())))
    trainer.average()
    torch.testing.assert_close(head.label_offset_px.data, (seen[19] + seen[29]) / 2)
    assert not torch.allclose(head.label_offset_px, seen[-1])


def test_a_model_of_format_1_opens_and_a_later_format_is_named(tmp_path):
    expected = saved(tmp_path, Adaptation(frozen_stages=0, align=False), "fp32")
    path = tmp_path / "model.json"
    rates = {"learning_rate": 4e-4, "encoder_learning_rate": 1e-4}
    recipe = {"steps": 1500, **rates, "augment": True, "pv_free_share": 0.15, "unet": None}
    card = json.loads(path.read_bytes()) | {"format": 1, "automatic": recipe}
    del card["seen_pixels"], card["seen_ground"]
    card["fingerprint"] = fingerprints(BackboneSettings("sam2"), tmp_path)[1]
    path.write_text(json.dumps(card))
    assert_rounded_alike(reloaded(tmp_path), expected)

    path.write_text(json.dumps(card | {"format": 5}))
    with pytest.raises(StudyError, match="has format 5"):
        read_card(tmp_path)
