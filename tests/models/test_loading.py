import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models import sam3_layers, verify
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.models.device import choose_device, choose_dtype
from pvlib_sam3.models.loading import load_backbone
from pvlib_sam3.recipes import BackboneSettings
from tests.studies import ROOT

WEIGHT = "detector_model.mask_decoder.semantic_projection.weight"


@pytest.fixture
def copy(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint, tmp_path / "copy")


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


def test_gated_weights_say_how_to_get_access(monkeypatch, tmp_path):
    def refuse(*args, **options):
        raise OSError("403 Forbidden")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(StudyError, match=r"403.*request access.*hf auth login.*backbone\.checkpoint"):
        load_backbone(BackboneSettings("sam3"), tmp_path)


def test_first_use_stops_if_the_fast_path_is_wrong(copy, monkeypatch):
    join = sam3_layers.join_instances
    with monkeypatch.context() as patch:
        patch.setattr(sam3_layers, "join_instances", lambda *args: join(*args) * 1.002)
        for _ in range(2):  # a failure is never remembered as a pass
            with pytest.raises(StudyError, match="differs from stock"):
                load(copy)
    load(copy)
    monkeypatch.setattr(verify, "difference_from_stock", lambda backbone: float("nan"))
    load(copy)
    rewrite(copy, lambda weights: weights | {WEIGHT: weights[WEIGHT] + 1})
    with pytest.raises(StudyError, match="differs from stock"):
        load(copy)


def test_the_fingerprint_follows_content_and_not_place(sam3, copy, tmp_path):
    moved = replace(sam3.settings, checkpoint=str(copy))
    original = fingerprint(sam3.settings, tmp_path)
    assert fingerprint(moved, tmp_path) == original
    path = copy / "processor_config.json"
    path.write_text(path.read_text().replace("0.5", "0.4"))
    assert fingerprint(moved, tmp_path) != original


@pytest.mark.parametrize(("has_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_without_bf16_gets_fp16(monkeypatch, has_bf16, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert choose_dtype("auto", torch.device("cuda")) == dtype


def test_an_absent_gpu_is_an_error():
    with pytest.raises(StudyError, match="cuda:99"):
        choose_device("cuda:99")


def test_the_gpu_script_runs_without_the_geo_or_notebook_stack(tmp_path):
    absent = ["rasterio", "geopandas", "shapely", "pyproj", "pandas", "pydantic", "papermill", "seaborn"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    command = [
        sys.executable,
        "-m",
        "benchmarks.models",
        "--tiny",
        "--device",
        "cpu",
        "--out",
        tmp_path / "out.csv",
    ]
    subprocess.run(command, cwd=ROOT, check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert {"sam3_train", "sam3_train_fp32", "sam3_evaluate"} <= {row["name"] for row in rows}
