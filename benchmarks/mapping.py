"""Raster to polygons against geoai, and mapping's memory with a trivial network. Needs the `bench` extra."""

import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window

from benchmarks.timing import Row, isolated, seconds
from pvlib_sam3.data.rasters import windows
from pvlib_sam3.mapping.network import DEFAULTS, Network, Predict
from pvlib_sam3.mapping.run import Summary, map_raster
from pvlib_sam3.recipes import SEED_PHRASE, Adaptation, BackboneSettings
from pvlib_sam3.study import Machine

WINDOW_PX, GSD_M = 224, 0.3
WINDOWS_A_SIDE = 10
PV_SHARE = 0.03
PATTERN_PX = 1024


def rows(scratch: Path) -> Iterator[Row]:
    yield from speed_rows(scratch, WINDOWS_A_SIDE)
    yield memory_row("map_2000px", scratch, 2_000)
    yield memory_row("map_20000px", scratch, 20_000)
    yield memory_row("map_100000px_sparse", scratch, 100_000, filled=Window(51_200, 30_720, 4096, 4096))


def speed_rows(scratch: Path, windows_a_side: int) -> Iterator[Row]:
    """Both sides see the same windows through the same network, loaded and warmed up before timing.

    geoai runs a network as it is given, which is in fp32, and ours picks the precision by the hardware.
    """
    side_px = windows_a_side * (WINDOW_PX - DEFAULTS.overlap_px) + DEFAULTS.overlap_px
    raster, _ = isolated(write_scene, scratch / "scene.tif", side_px)
    (power, device), _ = isolated(save_untrained, scratch)
    (baseline_s, polygons), _ = isolated(time_geoai, raster, scratch, power)
    km2 = (side_px * GSD_M) ** 2 / 1e6
    print(f"  geoai: {km2 * 3600 / baseline_s:.1f} km2 an hour, {polygons} polygons", file=sys.stderr)
    for name, precision in (("map", "auto"), ("map_fp32", "fp32")):
        summary, peak_gb = isolated(time_ours, raster, scratch, power, precision)
        print(
            f"  {name}: {km2 * 3600 / summary.seconds:.1f} km2 an hour, {summary.installations} polygons",
            file=sys.stderr,
        )
        yield Row(name, device, summary.seconds, baseline_s, peak_gb)


def memory_row(name: str, scratch: Path, side_px: int, filled: Window | None = None) -> Row:
    raster, _ = isolated(write_scene, scratch / f"{name}.tif", side_px, filled)
    summary, peak_gb = isolated(time_trivial, raster, scratch)
    return Row(name, "cpu", summary.seconds, None, peak_gb)


def write_scene(path: Path, side_px: int, filled: Window | None = None) -> Path:
    """Nothing is stored outside `filled`."""
    filled, pattern = filled or Window(0, 0, side_px, side_px), _pattern()
    place = {"crs": "EPSG:32611", "transform": Affine(GSD_M, 0, 400_000, 0, -GSD_M, 4_070_000)}
    layout = {"dtype": "uint8", "tiled": True, "sparse_ok": True, "compress": "zstd", "zstd_level": 1}
    with rasterio.open(path, "w", "GTiff", side_px, side_px, 3, nodata=0, **place, **layout) as raster:
        for part in windows(filled.width, filled.height, PATTERN_PX):
            window = Window(filled.col_off + part.col_off, filled.row_off + part.row_off, *part.flatten()[2:])
            raster.write(pattern[:, : part.height, : part.width], window=window)
    return path


def save_untrained(scratch: Path) -> tuple[float, str]:
    """Save the model. Returns the power of its probabilities that leaves PV_SHARE of PV, and its device."""
    from pvlib_sam3.models.card import ModelCard
    from pvlib_sam3.models.loading import load_head, save_model

    card = ModelCard(
        BackboneSettings("sam2"), None, "text", SEED_PHRASE, WINDOW_PX, GSD_M, None, Adaptation()
    )
    head = load_head(card, None, scratch)
    save_model(scratch / "model", card, head.weights())
    level = np.quantile(_warm_network(scratch, 1, "fp32").load()(_samples(4)), 1 - PV_SHARE)
    return math.log(0.5) / math.log(level), head.device.type


def time_ours(raster: Path, scratch: Path, power: float, precision: str) -> Summary:
    return _map(_warm_network(scratch, power, precision), raster, scratch)


def time_trivial(raster: Path, scratch: Path) -> Summary:
    def blueness(images: np.ndarray) -> np.ndarray:
        return images[..., 2] / np.float32(255)

    return _map(Network(lambda: blueness, "blueness", WINDOW_PX, GSD_M), raster, scratch)


def time_geoai(raster: Path, scratch: Path, power: float) -> tuple[float, int]:
    import torch
    from geoai.inference import predict_geotiff
    from geoai.utils.raster import raster_to_vector

    predict = _warm_network(scratch, power, "fp32").load()

    class Module(torch.nn.Module):
        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            images = (pixels * 255).round().byte().permute(0, 2, 3, 1)
            return torch.from_numpy(predict(images.cpu().numpy()))

    mask, polygons = str(scratch / "geoai.tif"), []

    def work() -> None:
        predict_geotiff(
            Module(),
            str(raster),
            mask,
            tile_size=WINDOW_PX,
            overlap=DEFAULTS.overlap_px,
            postprocess_fn=lambda probability: probability > 0.5,  # its vectoriser takes classes
        )
        polygons.extend(raster_to_vector(mask, str(scratch / "geoai.gpkg")).geometry)

    return seconds(work), len(polygons)


def _warm_network(scratch: Path, power: float, precision: str) -> Network:
    from pvlib_sam3.mapping.saved import saved_network
    from pvlib_sam3.models.card import read_card

    card = read_card(scratch / "model")
    card = replace(card, backbone=replace(card.backbone, precision=precision))
    network = saved_network(card, scratch / "model", Machine(work_dir=scratch))
    predict: Predict = network.load()
    predict(_samples(4))
    return replace(network, load=lambda: lambda images: predict(images) ** power)


def _map(network: Network, raster: Path, scratch: Path) -> Summary:
    work_dir = Path(tempfile.mkdtemp(dir=scratch))  # so that nothing is resumed
    return map_raster(network, raster, work_dir / "found.gpkg", Machine(work_dir=work_dir))


def _pattern() -> np.ndarray:
    """(3, side, side): patchy ground with blue rectangles."""
    generator = np.random.default_rng(0)
    pattern = generator.integers(40, 120, (3, PATTERN_PX // 16, PATTERN_PX // 16), np.uint8)
    pattern = pattern.repeat(16, 1).repeat(16, 2)
    for row, column in generator.integers(0, PATTERN_PX, (20, 2)):
        pattern[:, row : row + 12, column : column + 20] = np.reshape([30, 40, 200], (3, 1, 1))
    return pattern


def _samples(count: int) -> np.ndarray:
    image = np.moveaxis(_pattern(), 0, -1)
    return np.stack([image[:WINDOW_PX, index * WINDOW_PX :][:, :WINDOW_PX] for index in range(count)])
