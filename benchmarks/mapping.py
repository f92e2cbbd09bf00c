"""Raster to polygons against geoai, and mapping's memory with a trivial network. Needs the `bench` extra."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.windows import Window

from benchmarks.timing import Row, isolated, seconds
from pvlib_sam3.data.mosaic import open_sources, read_mosaic
from pvlib_sam3.data.rasters import windows, write_geotiff
from pvlib_sam3.mapping.canvas import lay_canvases
from pvlib_sam3.mapping.installations import read_installations
from pvlib_sam3.mapping.network import Network
from pvlib_sam3.mapping.run import Summary, map_raster
from pvlib_sam3.mapping.saved import probabilities, saved_network
from pvlib_sam3.mapping.windows import scan_image
from pvlib_sam3.models.card import ModelCard, read_card
from pvlib_sam3.study import Machine

WINDOW_PX, GSD_M = 224, 0.3
GEOAI_OVERLAP_PX = 32
PLACE = {"crs": "EPSG:32611", "transform": Affine(GSD_M, 0, 400_000, 0, -GSD_M, 4_070_000)}
PATTERN_PX = 1024
REPEATS = 3  # one pass differs from the next by a twentieth


def rows(scratch: Path, model: Path | None, south_tyrol: Path | None) -> Iterator[Row]:
    if model and south_tyrol:
        for name, with_country in (("map", True), ("map_built_up", False)):
            yield from speed_rows(
                name,
                scratch,
                model,
                isolated(write_mosaic, scratch / f"{name}.tif", south_tyrol, with_country)[0],
            )
    else:
        print("The rows against geoai are not run: they need --model and --south-tyrol.", file=sys.stderr)
    yield memory_row("map_2000px", scratch, 2_000)
    yield memory_row("map_20000px", scratch, 20_000)
    yield memory_row("map_100000px_sparse", scratch, 100_000, filled=Window(51_200, 30_720, 4096, 4096))


def speed_rows(name: str, scratch: Path, model: Path, raster: Path) -> Iterator[Row]:
    """Both sides have the same raster and network, loaded and warmed up before timing.

    geoai runs a torch module as it is given, which is in fp32 and through every window.
    """
    (baseline_s, theirs), _ = isolated(time_geoai, raster, scratch, model)
    for suffix, precision in (("", "auto"), ("_fp32", "fp32")):
        (ours_s, ours, device), peak_gb = isolated(time_ours, raster, scratch, model, precision)
        shared = (ours & theirs).area / (ours | theirs).area
        print(
            f"  PV found: {ours.area:,.0f} m2 against {theirs.area:,.0f}, with an IoU of {shared:.3f}",
            file=sys.stderr,
        )
        yield Row(name + suffix, device, ours_s, baseline_s, peak_gb)


def write_mosaic(path: Path, south_tyrol: Path, with_country: bool) -> Path:
    """The village and the industrial estate at the model's resolution, and the tiles without PV below them.

    Each is cut into whole blocks, which keep their places within it, so no ground is empty.
    """

    def pixels(name: str, gsd_m: float | None = None) -> list[np.ndarray]:
        canvases = lay_canvases(open_sources(south_tyrol / name), GSD_M, gsd_m)
        return [read_mosaic(canvas.sources, canvas.grid)[0] for canvas in canvases]

    block, [village], [estate] = 292, pixels("village.tif"), pixels("industrial.tif")
    parts = [np.hstack([village[: 3 * block, : 4 * block], estate[: 3 * block, : 3 * block]])]
    if with_country:
        tiles = [tile[:block, :block] for tile in pixels("no_pv", 0.137)]
        parts += [np.hstack(tiles[start : start + 7]) for start in range(0, len(tiles) - 6, 7)]
    write_geotiff(path, np.moveaxis(np.vstack(parts), -1, 0), PLACE["transform"], PLACE["crs"])
    return path


def time_ours(
    raster: Path, scratch: Path, model: Path, precision: str
) -> tuple[float, shapely.Geometry, str]:
    from pvlib_sam3.models.device import choose_device  # imports torch, which the memory rows do without

    network = _warm_network(model, scratch, precision)
    times = []
    for _ in range(REPEATS):
        summary, found = _map(network, raster, scratch)
        times.append(summary.seconds)
    return median(times), read_installations(found).union_all(), choose_device().type


def time_geoai(raster: Path, scratch: Path, model: Path) -> tuple[float, shapely.Geometry]:
    import torch
    from geoai.inference import predict_geotiff
    from geoai.utils.raster import raster_to_vector

    from pvlib_sam3.models.loading import automatic_head, read_parts

    card = _card(model, "fp32")
    head = automatic_head(card, card.automatic, scratch, "auto")
    head.restore(read_parts(model)[0])
    probabilities(head.requires_grad_(False), np.zeros((4, WINDOW_PX, WINDOW_PX, 3), np.uint8))

    class Module(torch.nn.Module):
        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            images = (pixels * 255).round().byte().permute(0, 2, 3, 1)
            return torch.from_numpy(probabilities(head, images.cpu().numpy()))

    mask, polygons = str(scratch / "geoai.tif"), []

    def work() -> None:
        predict_geotiff(
            Module(),
            str(raster),
            mask,
            tile_size=WINDOW_PX,
            overlap=GEOAI_OVERLAP_PX,
            postprocess_fn=lambda probability: probability > 0.5,  # its vectoriser takes classes
        )
        polygons[:] = raster_to_vector(mask, str(scratch / "geoai.gpkg")).geometry

    return seconds(work, REPEATS), shapely.union_all(shapely.make_valid(polygons))


def _card(model: Path, precision: str) -> ModelCard:
    card = read_card(model)
    return replace(card, backbone=replace(card.backbone, precision=precision))


def _warm_network(model: Path, scratch: Path, precision: str) -> Network:
    network = saved_network(_card(model, precision), model, Machine(work_dir=scratch))
    predict = network.load()
    scan_image(np.moveaxis(_pattern(), 0, -1)[: 2 * WINDOW_PX, : 2 * WINDOW_PX], WINDOW_PX, predict)
    predict(np.zeros((4, WINDOW_PX, WINDOW_PX, 3), np.uint8))
    return replace(network, load=lambda: predict)


def memory_row(name: str, scratch: Path, side_px: int, filled: Window | None = None) -> Row:
    raster, _ = isolated(write_scene, scratch / f"{name}.tif", side_px, filled)
    summary, peak_gb = isolated(time_trivial, raster, scratch)
    return Row(name, "cpu", summary.seconds, None, peak_gb)


def write_scene(path: Path, side_px: int, filled: Window | None = None) -> Path:
    """Nothing is stored outside `filled`."""
    filled, pattern = filled or Window(0, 0, side_px, side_px), _pattern()
    layout = {"dtype": "uint8", "tiled": True, "sparse_ok": True, "compress": "zstd", "zstd_level": 1}
    with rasterio.open(path, "w", "GTiff", side_px, side_px, 3, nodata=0, **PLACE, **layout) as raster:
        for part in windows(filled.width, filled.height, PATTERN_PX):
            window = Window(filled.col_off + part.col_off, filled.row_off + part.row_off, *part.flatten()[2:])
            raster.write(pattern[:, : part.height, : part.width], window=window)
    return path


def time_trivial(raster: Path, scratch: Path) -> Summary:
    def blueness(images: np.ndarray) -> np.ndarray:
        return images[..., 2] / np.float32(255)

    return _map(Network(lambda: blueness, "blueness", WINDOW_PX, GSD_M), raster, scratch)[0]


def _map(network: Network, raster: Path, scratch: Path) -> tuple[Summary, Path]:
    work_dir = Path(tempfile.mkdtemp(dir=scratch))  # so that nothing is resumed
    found = work_dir / "found.gpkg"
    return map_raster(network, raster, found, Machine(work_dir=work_dir)), found


def _pattern() -> np.ndarray:
    """(3, side, side): patchy ground with blue rectangles."""
    generator = np.random.default_rng(0)
    pattern = generator.integers(40, 120, (3, PATTERN_PX // 16, PATTERN_PX // 16), np.uint8)
    pattern = pattern.repeat(16, 1).repeat(16, 2)
    for row, column in generator.integers(0, PATTERN_PX, (20, 2)):
        pattern[:, row : row + 12, column : column + 20] = np.reshape([30, 40, 200], (3, 1, 1))
    return pattern
