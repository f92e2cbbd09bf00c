import json
import subprocess
import sys

import pytest
import torch

from pvlib_sam3.errors import StudyError
from pvlib_sam3.models.device import choose_device, choose_dtype
from tests.studies import ROOT


@pytest.mark.parametrize(("has_bf16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_without_bf16_gets_fp16(monkeypatch, has_bf16, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
    assert choose_dtype("auto", torch.device("cuda")) == dtype


def test_an_absent_gpu_is_an_error():
    with pytest.raises(StudyError, match="cuda:99"):
        choose_device("cuda:99")


@pytest.mark.parametrize(("capability", "works"), [((7, 0), False), ((8, 9), True)])
def test_a_card_without_kernels_is_told_what_to_install(monkeypatch, capability, works):
    answers = {
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_80", "sm_100"],
        "get_device_capability": capability,
    }
    for name, answer in (answers | {"get_device_name": "Tesla V100"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    if works:
        assert choose_device("cuda").type == "cuda"
    else:
        with pytest.raises(StudyError, match=r"Tesla V100.*cu126"):
            choose_device("cuda")


@pytest.mark.parametrize("name", ["sam3", "sam2_siglip"])
def test_everything_runs_on_a_second_device_with_no_mix_and_no_wait_in_a_step(
    name, tiny_checkpoint, tmp_path
):
    command = [sys.executable, "-m", "tests.models.on_emulated_device", name, tiny_checkpoint, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    seen = json.loads(done.stdout)
    assert seen["trainers"] == ["Adapter", "DetectorTrainer", "Trainer"] and seen["resumed"]
    assert seen["waits_in_steps"] == [] and seen["waits_elsewhere"] > 0 and seen["refuses_a_mix"]
    assert seen["mapped_km2"] > 0 and seen["loss"] == pytest.approx(seen["loss_on_the_cpu"], rel=1e-3)
