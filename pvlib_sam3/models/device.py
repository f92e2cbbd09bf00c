"""Which device computes, and in what precision."""

import re
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from multiprocessing import current_process

import torch

from pvlib_sam3.errors import StudyError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise StudyError(
                f"The device is set to {name}, but torch sees {torch.cuda.device_count()} CUDA GPUs."
            )
        _check_kernels(device)
    return device


def choose_precision(precision: str, device: torch.device) -> str:
    """`auto` is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if has_cpu_bf16() else "fp32"


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    return DTYPES[choose_precision(precision, device)]


def hardware(device: str, precision: str) -> tuple[str, str]:
    """The name of what these settings compute on, "the CPU" or a GPU's, and the precision there."""
    chosen = choose_device(device)
    name = f"{chosen} ({torch.cuda.get_device_name(chosen)})" if chosen.type == "cuda" else str(chosen)
    return "the CPU" if chosen.type == "cpu" else name, choose_precision(precision, chosen)


@cache
def announce(name: str, precision: str) -> None:
    if current_process().name == "MainProcess":  # and not once more for each worker
        print(f"Computing on {name} in {precision}.", file=sys.stderr, flush=True)


def has_cpu_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def _check_kernels(device: torch.device) -> None:
    """torch would find the card, and fail at the first sum."""
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(device)
    if built_for and 10 * major + minor < min(built_for):
        raise StudyError(
            f"This build of torch has no kernels for the {torch.cuda.get_device_name(device)}. "
            "Install the one for CUDA 12.6: pip install --force-reinstall 'torch<2.15' torchvision "
            "--index-url https://download.pytorch.org/whl/cu126"
        )
