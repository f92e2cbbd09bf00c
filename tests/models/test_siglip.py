"""SAM 2.1 through SigLIP, with their real weights."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import AutoProcessor, SiglipModel

import pvlib_sam3 as pv
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.experiment.scoring import pooled_iou
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.models.backbone import no_boxes
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.checkpoints import locate
from pvlib_sam3.models.sam2_siglip import TEMPLATES, Sam2Siglip, embed_in_crops
from pvlib_sam3.models.verify import probe_tile, relative_error
from pvlib_sam3.recipes import BackboneSettings, Recipe
from tests.data.support import real_data
from tests.studies import ROOT

PHRASE = "solar panels"


@pytest.fixture(scope="module")
def backbone():
    return Sam2Siglip(BackboneSettings("sam2_siglip", precision="fp32"), torch.device("cpu"))


@torch.no_grad()
def test_features_and_phrases_agree_with_stock(backbone):
    folder = locate(backbone.settings.text_source)
    stock, processor = SiglipModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    image = probe_tile(tile_px=112).image
    texts = [template.format(PHRASE) for template in TEMPLATES]
    output = stock(**processor(images=[image], text=texts, padding="max_length", return_tensors="pt"))
    each_alone = output.vision_model_output.last_hidden_state.transpose(0, 1)
    patches = F.normalize(stock.vision_model.head(each_alone))
    assert relative_error(backbone.encode(image)["patches"][0], patches) < 1e-4
    assert (
        relative_error(backbone.embed_sentence(PHRASE), F.normalize(output.text_embeds.sum(0), dim=0)) < 1e-4
    )


@pytest.mark.parametrize("cells", [4, 18, 28, 32, 44, 64])
def test_each_cell_gets_the_patch_that_lies_on_it(backbone, monkeypatch, cells):
    def means(vision, crops):
        assert crops.shape[-1] <= 1.5 * 224
        return F.avg_pool2d(crops, 16).flatten(2).mT

    monkeypatch.setattr("pvlib_sam3.models.sam2_siglip.embed_patches", means)
    pixels = torch.rand(2, 3, 16 * cells, 16 * cells)
    expected = F.avg_pool2d(pixels, 16).flatten(2).mT
    torch.testing.assert_close(embed_in_crops(backbone.siglip.vision_model, pixels), expected)


def test_boxes_alone_are_sam2s(backbone, sam2):
    tile = probe_tile(tile_px=64)
    ours, theirs = (each.head("box", "") for each in (backbone, sam2))
    assert torch.equal(*(head(head.live([tile]), [tile.boxes], (64, 64)) for head in (ours, theirs)))


@pytest.mark.parametrize("prompt", ["text", "hybrid", "none"])
def test_a_trained_model_comes_back_whole_and_only_text_depends_on_the_phrase(backbone, tmp_path, prompt):
    tiles, features = (
        [probe_tile(seed, 64, seed) for seed in range(3)],
        FeatureCache(backbone, "", tmp_path, 1),
    )
    phrase = PHRASE * (prompt != "none")
    head = backbone.head(prompt, phrase)
    losses = list(Trainer(head, Recipe(epochs=4)).epochs(tiles, features, 0))
    assert losses[-1] < losses[0]

    def probability(head, tiles=tiles):
        return head.probability(features(tiles), head.marks(tiles), (64, 64))

    assert np.array_equal(probability(backbone.head(prompt, phrase, head.weights())), probability(head))
    np.testing.assert_allclose(probability(head, tiles[:1]), probability(head)[:1], atol=1e-4)
    if phrase:
        assert head.emphasis.any()
        assert not np.allclose(
            probability(backbone.head(prompt, "a lake", head.weights())), probability(head)
        )


def test_untrained_it_outlines_where_patches_match_the_phrase(backbone):
    tile, text, hybrid = (
        probe_tile(tile_px=64),
        backbone.head("text", PHRASE),
        backbone.head("hybrid", PHRASE),
    )
    features = backbone.encode(tile.image)
    patches = features["patches"].view(8, 8, -1)
    patches[:] = text.backgrounds[0]
    assert not (text.probability(features, no_boxes(1), (64, 64)) > 0.5).any()
    patches[1:5, 4:] = text.sentence
    [[found]] = text.propose(features["patches"], (64, 64))
    assert found == pytest.approx([32, 8, 64, 40], abs=8)

    # A given box replaces a found one that it touches, and joins one that it does not.
    for given, boxes in (([40, 20, 50, 30], []), ([2, 50, 12, 60], [found])):
        ours = hybrid(features, [np.float32([given])], (64, 64))
        assert torch.equal(ours, backbone.head("box", "")(features, [np.float32([given, *boxes])], (64, 64)))


def test_on_fresnos_validation_tiles_the_phrase_decides(backbone, tmp_path):
    study = pv.load_study(ROOT / "studies/california.yaml", [f"folders.california={real_data('california')}"])
    tileset = prepare(study, study.data)[0]
    tiles = [tileset.read(name) for name in tileset.subset("validation", 8, 0)]
    features = FeatureCache(backbone, "", tmp_path, 1)
    own, other = (
        pooled_iou(backbone.head("text", text), tiles, features) for text in (PHRASE, "swimming pool")
    )
    assert own > 0.2 and other < 0.1
