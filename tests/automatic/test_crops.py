from dataclasses import replace

import numpy as np
import pytest

from pvlib_sam3.automatic.crops import Cropper, find_lures
from pvlib_sam3.models.verify import probe_tile
from pvlib_sam3.recipes import Adaptation

TILES = [probe_tile(seed, 96, objects=1) for seed in range(6)]


def cropper(**recipe):
    return Cropper(TILES, Adaptation(**recipe), np.random.default_rng(0), 96)


@pytest.mark.parametrize("augment", [False, True])
def test_the_mask_moves_with_the_image(augment):
    crops = cropper(augment=augment, pv_free_share=0)
    drawn = [draw() for _ in range(20) for draw in (crops.half, crops.whole)]
    with_pv = [crop for crop in drawn if crop.mask.sum() > 30]
    assert len(with_pv) > 25
    for crop in with_pv:  # the panels are the dark pixels
        grey = crop.image.mean(axis=2)
        dark = grey < (np.median(grey[crop.mask]) + np.median(grey[~crop.mask])) / 2
        assert (dark & crop.mask).sum() / (dark | crop.mask).sum() > 0.8


def test_without_augmentation_a_whole_crop_only_rearranges_pixels():
    originals = [sorted(tile.image.ravel()) for tile in TILES]
    crops = cropper(augment=False, emptied_share=0)
    assert all(sorted(crops.whole().image.ravel()) in originals for _ in range(8))


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_share_of_crops_without_pv(share):
    crops = cropper(augment=False, pv_free_share=share)
    assert np.mean([not crops.half().mask.any() for _ in range(200)]) == pytest.approx(share, abs=0.08)


def test_emptied_tiles_keep_neither_panels_nor_labels():
    crops = cropper(augment=False, emptied_share=0.5)
    drawn = [crops.whole() for _ in range(200)]
    assert np.mean([not crop.mask.any() for crop in drawn]) == pytest.approx(0.5, abs=0.08)
    assert all(np.array_equal(crop.image.max(axis=2) < 100, crop.mask) for crop in drawn)


def test_lures_are_what_is_suspected_away_from_pv_and_crops_show_them():
    tile = replace(probe_tile(0, 96, objects=0), boxes=np.array([[0, 0, 10, 10]]))
    tile.mask[:10, :10], tile.image[70:78, 70:78] = True, (255, 0, 255)
    suspected = np.zeros((96, 96))
    suspected[:16, :16] = suspected[70:78, 70:78] = 0.5
    lures = find_lures([TILES[0], tile], [suspected * 0, suspected])
    assert lures.tolist() == [[1, 72, 72]]
    recipe = Adaptation(augment=False, pv_free_share=0, mined_share=0.5)
    crops = Cropper([TILES[0], tile], recipe, np.random.default_rng(0), 96, lures)
    shown = [(crops.half().image == (255, 0, 255)).all(axis=2).any() for _ in range(200)]
    assert np.mean(shown) == pytest.approx(0.5, abs=0.1)


def test_tiles_larger_than_the_models_window_are_cropped_to_it():
    crops = Cropper(TILES, Adaptation(), np.random.default_rng(0), 64)
    assert (crops.whole().mask.shape, crops.half().mask.shape) == ((64, 64), (32, 32))
