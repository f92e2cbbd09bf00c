"""A finished network on a CPU, run by OpenVINO, which wastes less time between its matrix products."""

import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of, remembered, work_once

TOLERANCE = 0.05  # of a map's norm. bf16 moves it by about 0.02
_PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
_SETTINGS = {
    "ENABLE_CPU_PINNING": False,  # or all workers would take the same cores
    "SNIPPETS_MODE": "DISABLE",  # these generated kernels get SAM 2.1's third stage wrong in bf16
}


class Compiled(nn.Module):
    """Makes a tuple of float32 maps of (B, 3, side, side) pixels."""

    def __init__(self, queue: Any) -> None:
        super().__init__()
        self.queue = queue

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        answers: dict[int, list[np.ndarray]] = {}
        self.queue.set_callback(lambda request, index: answers.update({index: [*request.results.values()]}))
        for index, image in enumerate(pixels.contiguous().numpy()):
            self.queue.start_async(image[None], index)
        self.queue.wait_all()
        maps = zip(*(answers[index] for index in range(len(pixels))), strict=True)
        return tuple(torch.from_numpy(np.concatenate(each)) for each in maps)


def compile_network(network: nn.Module, side_px: int, dtype: torch.dtype, folder: Path) -> Compiled | None:
    """The frozen fp32 `network`, computed in `dtype`. None if that strays from torch on this processor.

    `folder` must be this network's alone. It keeps the traced graph, and the outcome of each check.
    """
    openvino, threads = silent_openvino(), torch.get_num_threads()
    core = openvino.Core()
    noise = torch.randn(1, 3, side_px, side_px, generator=torch.Generator().manual_seed(0))
    folder = folder / key_of(side_px, openvino.__version__)
    settings = _SETTINGS | {
        "INFERENCE_PRECISION_HINT": _PRECISIONS[dtype],
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": min(threads, 2),
    }
    with work_once(folder):
        graph = _graph(openvino, network, noise, folder / "graph.xml")
        compiled = Compiled(openvino.AsyncInferQueue(core.compile_model(graph, "CPU", settings)))
        verdict = folder / f"{key_of(core.get_property('CPU', 'FULL_DEVICE_NAME'), settings)}.json"
        if remembered(verdict, lambda: _agree(compiled(noise), network(noise))):
            return compiled
    print("OpenVINO's answers differ from torch's on this processor, so torch computes.", file=sys.stderr)
    return None


def silent_openvino() -> Any:
    """OpenVINO reports each import and conversion to an analytics service, unless a package is missing."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


def _graph(openvino: Any, network: nn.Module, example: Tensor, path: Path) -> Any:
    with suppress(RuntimeError):  # it is absent, or was cut short
        return openvino.Core().read_model(path)
    graph = openvino.convert_model(torch.export.export(network, (example,)))
    graph.reshape(list(example.shape))
    try:
        openvino.save_model(graph, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise StudyError(f"Cannot write {path}. Free some space, or set work_dir.") from error
    return graph


def _agree(found: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> bool:
    return all(
        (ours - own).norm() <= TOLERANCE * own.norm() for ours, own in zip(found, expected, strict=True)
    )
