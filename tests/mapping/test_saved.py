import pickle

import numpy as np
import torch

from pvlib_sam3.mapping.saved import saved_network
from pvlib_sam3.models.backbone import no_boxes
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.loading import load_head, save_model
from pvlib_sam3.recipes import BackboneSettings
from pvlib_sam3.study import Machine


def test_a_saved_model_predicts_as_itself_and_is_keyed_by_its_weights(tmp_path, tiny_checkpoint):
    machine, folder = Machine(device="cpu"), tmp_path / "model"
    backbone = BackboneSettings("sam3", str(tiny_checkpoint), "semantic", precision="fp32")
    card = ModelCard(backbone, None, "text", "solar panels", 32, 0.3)
    head = load_head(card, None, machine.work_dir, "cpu")
    weights = head.weights()
    save_model(folder, card, weights)
    network = pickle.loads(pickle.dumps(saved_network(card, folder, machine)))

    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)  # more than one batch
    with torch.no_grad():
        expected = head(head.prepare(list(images)), no_boxes(3), (32, 32)).sigmoid()
    np.testing.assert_allclose(network.load()(images), expected, atol=1e-5)
    assert (network.window_px, network.gsd_m) == (32, 0.3)

    assert saved_network(card, folder, machine).key == network.key
    save_model(folder, card, {name: torch.zeros_like(each) for name, each in weights.items()})
    assert saved_network(card, folder, machine).key != network.key
