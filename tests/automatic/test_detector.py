import numpy as np
import torch
from torchvision.ops import generalized_box_iou_loss

from pvlib_sam3.automatic.detector import Detector, DetectorTrainer, _misfit
from pvlib_sam3.data.objects import match_boxes
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.verify import probe_tile


def test_the_detector_learns_to_find_objects_on_unseen_tiles(sam2, tmp_path):
    tiles = [probe_tile(seed, 64, objects=min(seed % 4, 1)) for seed in range(48)]
    features = FeatureCache(sam2, "weights", tmp_path, 1)
    detector = Detector(sam2, features(tiles[:1]))
    DetectorTrainer(detector, 20, 36).fit(tiles[:36], features, 0, tmp_path)
    found = detector.detect(tiles[36:], features)
    hits, extra, missed = np.sum([match_boxes(found[tile.name], tile.boxes) for tile in tiles[36:]], axis=0)
    assert hits >= 7 and extra + missed <= 3


def test_the_detectors_box_loss_is_torchvisions():
    corners = (
        torch.rand(2, 50, 2, 2, generator=torch.Generator().manual_seed(0)).sort(dim=2).values.flatten(2)
    )
    torch.testing.assert_close(_misfit(*corners), generalized_box_iou_loss(*corners))
