import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models import sam3 as layers
from pvlib_sam3.models import verify
from pvlib_sam3.models.loading import load_backbone
from pvlib_sam3.recipes import BackboneSettings

WEIGHT = "detector_model.mask_decoder.semantic_projection.weight"


def load(folder, name="sam3"):
    return load_backbone(BackboneSettings(name, str(folder)), folder.parent / "work", "cpu")


def rewrite(folder, change):
    weights = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors")


def test_the_published_layout_loads_every_weight(copy):
    assert json.loads((copy / "config.json").read_text())["model_type"] == "sam3_video"
    saved = load_file(copy / "model.safetensors")
    for name, each in load(copy).model.state_dict().items():
        assert torch.equal(each, saved[f"detector_model.{name}"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda weights: {name: each for name, each in weights.items() if name != WEIGHT},
            "missing.*semantic_proj",
        ),
        (lambda weights: weights | {WEIGHT: torch.zeros(2, 2, 1, 1)}, "another shape.*semantic_proj"),
        (lambda weights: weights | {"detector_model.extra": torch.zeros(1)}, "unknown.*extra"),
        (lambda weights: {f"module.{name}": each for name, each in weights.items()}, "missing"),
    ],
)
def test_a_mismatch_is_refused_by_name(copy, change, message):
    rewrite(copy, change)
    with pytest.raises(StudyError, match=message):
        load(copy)


def test_a_truncated_or_pickled_checkpoint_is_refused(copy):
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(StudyError, match="Cannot read the weights"):
        load(copy)
    weights.rename(copy / "pytorch_model.bin")
    with pytest.raises(StudyError, match="No pickle"):
        load(copy)


def test_one_backbone_never_stands_in_for_the_other(copy):
    with pytest.raises(StudyError, match="sam3_video checkpoint, but the study's backbone is sam2"):
        load(copy, "sam2")


def test_another_input_size_is_refused(copy):
    with pytest.raises(ValueError, match="position tables"):
        BackboneSettings("sam3", input_px=512)
    path = copy / "processor_config.json"
    path.write_text(path.read_text().replace("112", "224"))
    with pytest.raises(StudyError, match="built for 112 px"):
        load(copy)


def test_first_use_stops_if_the_fast_path_is_wrong(copy, monkeypatch):
    join = layers.join_instances
    with monkeypatch.context() as patch:
        patch.setattr(layers, "join_instances", lambda *args: join(*args) * 1.002)
        for _ in range(2):  # a failure is never remembered as a pass
            with pytest.raises(StudyError, match="differs from stock"):
                load(copy)
    load(copy)
    monkeypatch.setattr(verify, "difference_from_stock", lambda backbone: float("nan"))
    load(copy)
    rewrite(copy, lambda weights: weights | {WEIGHT: weights[WEIGHT] + 1})
    with pytest.raises(StudyError, match="differs from stock"):
        load(copy)
