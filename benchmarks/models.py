"""Training and scoring against the stock loop. It needs only torch, torchvision and transformers.

On a GPU host, from the checkout: python -m benchmarks.models --device cuda
A few steps are timed after warm-up, and scaled to a whole run.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import torch
from transformers import Sam3Config

from benchmarks.timing import Row, isolated, report, seconds
from pvlib_sam3.experiment.scoring import predict
from pvlib_sam3.experiment.training import Trainer
from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.cpu import keep_freed_memory
from pvlib_sam3.models.device import choose_device, choose_dtype
from pvlib_sam3.models.sam2 import Sam2
from pvlib_sam3.models.sam3 import Sam3
from pvlib_sam3.models.verify import TOLERANCE, difference_from_stock, probe_tile
from pvlib_sam3.recipes import SEED_PHRASE, BackboneSettings, Prompt, Recipe
from support.random_sam3 import save_random_sam3, tiny_config
from support.stock_loop import stock_loop

TRAIN_TILES, TEST_TILES, MODELS = 700, 500, 22
RECIPE = Recipe()
VARIANTS: dict[str, tuple[Prompt, str]] = {
    "": ("hybrid", "instances"),
    "_text": ("text", "instances"),
    "_box": ("box", "instances"),
    "_semantic": ("hybrid", "semantic"),
}


@dataclass(frozen=True)
class Case:
    settings: BackboneSettings
    device: str
    tiles: int  # in each timed pass
    repeats: int
    variants: tuple[str, ...] = ("",)
    compile: bool = False

    def at(self, precision: str, variants: tuple[str, ...] = ("",)) -> "Case":
        return replace(self, settings=replace(self.settings, precision=precision), variants=variants)


def time_ours(case: Case, scratch: Path) -> dict[str, float]:
    """Seconds a tile: `encode` with its cache write, `score`, and `step<variant>` with its cache read."""
    device = choose_device(case.device)
    if device.type == "cpu":
        keep_freed_memory()
    backbone = (
        Sam3(case.settings, device, case.compile)
        if case.settings.name == "sam3"
        else Sam2(case.settings, device)
    )
    cache = FeatureCache(backbone, "benchmark", Path(tempfile.mkdtemp(dir=scratch)), limit_gb=10)
    tiles = [probe_tile(seed) for seed in range(case.tiles)]
    cache(tiles[:1])
    times = {"encode": seconds(partial(cache, tiles[1:])) / (len(tiles) - 1)}

    def per_tile(work: Iterator) -> float:
        def one_pass() -> None:
            if device.type == "cpu":
                _drop_from_memory(cache.folder)
            next(work)

        next(work)
        return seconds(one_pass, case.repeats + 1) / len(tiles)

    def time_variant(variant: str) -> None:
        prompt, readout = VARIANTS[variant]
        backbone.settings = replace(case.settings, readout=readout)
        head = backbone.head(prompt, SEED_PHRASE)
        times[f"step{variant}"] = per_tile(Trainer(head, RECIPE).epochs(tiles, cache, seed=0))
        if not variant:
            saved = backbone.head(prompt, SEED_PHRASE, head.weights())
            times["score"] = per_tile(list(predict(saved, tiles, cache)) for _ in count())

    for variant in case.variants:
        time_variant(variant)
    return times | ({"peak_gb": torch.cuda.max_memory_allocated() / 1e9} if device.type == "cuda" else {})


def time_stock(case: Case, score: bool = False) -> dict[str, float]:
    """Seconds a tile. SAM3 on a CPU is so slow that only its first variant is warmed up and repeated."""
    tiles = [probe_tile(seed) for seed in range(RECIPE.batch_size)]
    cheap = case.device != "cpu" or case.settings.name == "sam2"
    times = {}

    def time_variant(variant: str) -> None:
        prompt, readout = VARIANTS[variant]
        loop = stock_loop(replace(case.settings, readout=readout), prompt, SEED_PHRASE, RECIPE, case.device)
        for weight in loop.trained.values():
            weight.grad = torch.zeros_like(weight)
        loop.optimiser.step()  # so that no timed step allocates Adam's state
        if cheap or not variant:
            loop.step(tiles)
        repeats = 10 if cheap else 1 if variant else case.repeats
        times[f"step{variant}"] = seconds(partial(loop.step, tiles), repeats) / len(tiles)
        if score and not variant:
            with torch.no_grad():
                times["score"] = seconds(lambda: loop.logits(tiles).cpu(), 10 if cheap else 1) / len(tiles)

    for variant in case.variants:
        time_variant(variant)
    return times


def sam3_rows(device: str, scratch: Path, checkpoint: Path, compile: bool = False) -> Iterator[Row]:
    on_gpu = device != "cpu"
    case = Case(BackboneSettings("sam3", str(checkpoint)), device, 64 if on_gpu else 2, 2, compile=compile)
    ours, peak = _measure_ours(case.at("auto", tuple(VARIANTS)), scratch)
    stock, _ = isolated(time_stock, case.at("fp32", tuple(VARIANTS)), True)
    _say("stock fp32", stock)
    for variant in VARIANTS:
        yield _training_row(f"sam3_train{variant}", device, ours, stock, peak, variant)
    ours_s = TEST_TILES * (ours["encode"] + MODELS * ours["score"])
    yield Row("sam3_evaluate", device, ours_s, TEST_TILES * MODELS * stock["score"], peak)

    if choose_dtype("auto", torch.device(device)) == torch.bfloat16:
        stock_bf16, _ = isolated(time_stock, case.at("bf16"))
        _say("stock bf16", stock_bf16)
        yield _training_row("sam3_train_bf16", device, ours, stock_bf16, peak)
    ours, peak = _measure_ours(case.at("fp32"), scratch)
    yield _training_row("sam3_train_fp32", device, ours, stock, peak)


def sam2_rows(device: str, scratch: Path) -> Iterator[Row]:
    case = Case(BackboneSettings("sam2", input_px=512), device, tiles=32, repeats=2)
    ours, peak = _measure_ours(case, scratch)
    stock, _ = isolated(time_stock, case.at("fp32"))
    _say("stock fp32", stock)
    yield _training_row("sam2_train", device, ours, stock, peak)


def _measure_ours(case: Case, scratch: Path) -> tuple[dict[str, float], float]:
    times, resident_gb = isolated(time_ours, case, scratch)
    peak_gb = times.pop("peak_gb", resident_gb)
    _say(f"ours {case.settings.precision}", times)
    return times, peak_gb


def _training_row(name: str, device: str, ours: dict, stock: dict, peak_gb: float, variant: str = "") -> Row:
    ours_s = TRAIN_TILES * (ours["encode"] + RECIPE.epochs * ours[f"step{variant}"])
    return Row(name, device, ours_s, TRAIN_TILES * RECIPE.epochs * stock[f"step{variant}"], peak_gb)


def _drop_from_memory(folder: Path) -> None:
    """A real run's features may not fit in the page cache, so ours are read from the disk."""
    for path in folder.glob("*.safetensors") if hasattr(os, "posix_fadvise") else []:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _say(side: str, times: dict[str, float]) -> None:
    print(
        f"  {side}, ms a tile:",
        *(f"{name}={1e3 * each:.1f}" for name, each in times.items()),
        file=sys.stderr,
    )


def check_agreement(checkpoint: Path, device: str) -> None:
    for readout in ("instances", "semantic"):
        error = difference_from_stock(
            Sam3(BackboneSettings("sam3", str(checkpoint), readout), choose_device(device))
        )
        print(f"{readout}: the fast path differs from stock by {error:.1e}", file=sys.stderr)
        if not error <= TOLERANCE:
            sys.exit(f"That is above the limit of {TOLERANCE:.0e}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Check SAM3's fast path against stock, then time both.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--compile", action="store_true", help="time with the `compile` setting on")
    parser.add_argument("--tiny", action="store_true", help="a tiny model, to try the script itself")
    parser.add_argument("--out", type=Path, default=Path("reports/speed.csv"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = save_random_sam3(Path(scratch, "sam3"), tiny_config() if options.tiny else Sam3Config())
        isolated(check_agreement, checkpoint, options.device)
        report(sam3_rows(options.device, Path(scratch), checkpoint, options.compile), options.out)


if __name__ == "__main__":
    main()
