import subprocess
import sys

import pytest
import torch
from torch import nn

from pvlib_sam3.models.compiled import Compiled, compile_network


class Maps(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.gain = nn.Conv2d(3, 8, 3).requires_grad_(False), gain

    def forward(self, pixels):
        return self.layer(pixels), self.layer(pixels).relu().mean(1) * self.gain


def check(folder, lengths=(1,), side=16):
    compiled = compile_network(Maps(), side, torch.float32, folder)
    batches = [torch.randn(length, 3, side, side) for length in lengths]
    answers = [compiled(pixels) for pixels in batches]  # a later batch must not overwrite an earlier answer
    torch.testing.assert_close(answers, [Maps()(pixels) for pixels in batches])


def test_batches_of_any_length_come_back_in_order(tmp_path):
    check(tmp_path, (7, 1, 3))
    check(tmp_path, (2,), side=24)


def test_a_graph_is_traced_once(tmp_path, monkeypatch):
    check(tmp_path)
    monkeypatch.delattr(torch.export, "export")
    check(tmp_path)


@pytest.mark.parametrize("suffix", ["xml", "bin", "json"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_file_that_was_cut_short_is_made_again(tmp_path, suffix, share):
    check(tmp_path)
    [path] = tmp_path.rglob(f"*.{suffix}")
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    check(tmp_path)
    assert path.stat().st_size == len(whole)


def test_a_graph_that_strays_from_torch_is_not_used(tmp_path, capsys):
    check(tmp_path)
    assert compile_network(Maps(gain=1.1), 16, torch.bfloat16, tmp_path) is None  # it meets the first's graph
    assert "torch computes" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sam2s_encoder_passes_the_check_at_the_size_of_the_studies(tmp_path, dtype):
    from pvlib_sam3.models.sam2 import Sam2
    from pvlib_sam3.recipes import BackboneSettings

    sam2 = Sam2(BackboneSettings("sam2"), torch.device("cpu"))
    sam2.dtype = dtype
    assert isinstance(sam2.finish(sam2.encoder, 224, tmp_path), Compiled)


def test_openvino_reports_nothing_to_its_makers(tmp_path):
    """A stand-in for its telemetry package ends the process if it is imported."""
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(7)")
    ours = "from pvlib_sam3.models.compiled import silent_openvino; silent_openvino().convert_model"
    codes = [
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode
        for code in ("import openvino", ours)
    ]
    assert codes == [7, 0]
