"""Map a raster: plan its chunks, finish those that are not on disk yet, and join them into its outputs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.mosaic import Source, common_crs, open_sources
from pvlib_sam3.data.rasters import georeference_optional, small_block_cache
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import check_replaceable, key_of, users_file, work_once
from pvlib_sam3.mapping.canvas import Canvas, lay_canvases
from pvlib_sam3.mapping.chunks import plan_chunks
from pvlib_sam3.mapping.installations import DRIVERS, driver_for, join, tabulate, write_installations
from pvlib_sam3.mapping.network import DEFAULTS, Network, Options
from pvlib_sam3.mapping.tasks import FORMAT, Task, complete, read_outlines, read_probability
from pvlib_sam3.study import Machine

BAND_NAME = "PV probability"


@dataclass(frozen=True)
class Summary:
    installations: int
    area_m2: float
    kwp: float
    kwp_per_m2: float
    mapped_km2: float  # without nodata
    seconds: float  # of this call, so without the chunks that an earlier one finished
    model: str
    audited: bool = False  # the totals hold the model's errors. Those of `audit` do not


def map_raster(
    network: Network,
    raster: Path,
    out: Path,
    machine: Machine,
    options: Options = DEFAULTS,
    probability: Path | None = None,
) -> Summary:
    """Write to `out` one polygon for each installation in `raster`, a file or a folder of them."""
    return find_installations(network, raster, out, machine, options, probability)[1]


def find_installations(
    network: Network,
    raster: Path,
    out: Path | None,
    machine: Machine,
    options: Options,
    probability: Path | None,
) -> tuple[geopandas.GeoDataFrame, Summary]:
    started = time.perf_counter()
    if not 0 <= options.overlap_px <= network.window_px // 2:
        raise StudyError(
            f"The overlap is {options.overlap_px} px. Give 0 to {network.window_px // 2}, half the window."
        )
    sources = open_sources(raster, options.bands, options.crs, network.stretch)
    crs = common_crs(sources)
    if out:
        driver_for(out, crs)
        check_replaceable(out, machine.work_dir)
    canvases = lay_canvases(sources, network.gsd_m, options.gsd_m)
    if probability:
        check_destination(probability, raster, canvases, machine.work_dir)

    folder = machine.work_dir / "maps" / _key(network, sources, options, probability)
    plans = [
        [
            Task(chunk, folder / f"{index}_{chunk.core.row_off}_{chunk.core.col_off}.npz", bool(probability))
            for chunk in plan_chunks(canvas, network.window_px, options.overlap_px, options.chunk_px)
        ]
        for index, canvas in enumerate(canvases)
    ]
    with work_once(folder):
        complete([task for plan in plans for task in plan], network, machine)
        found = [
            _gather(canvas, plan, options, crs) for canvas, plan in zip(canvases, plans, strict=True) if plan
        ]
        if not (mapped_m2 := sum(ground_m2 for _, ground_m2 in found)):
            raise StudyError(f"{raster} holds only nodata or black. Check its nodata value and alpha band.")
        if probability:
            write_probability(probability, plans[0], machine.work_dir)
    table = pd.concat([part for part, _ in found], ignore_index=True)
    table.insert(len(table.columns) - 1, "model", model := network.name or network.key)
    if out:
        write_installations(table, out, machine.work_dir)
    return table, Summary(
        installations=len(table),
        area_m2=round(float(table.area_m2.sum()), 3),
        kwp=round(float(table.kwp.sum()), 3),
        kwp_per_m2=options.kwp_per_m2,
        mapped_km2=round(mapped_m2 / 1e6, 9),
        seconds=round(time.perf_counter() - started, 2),
        model=model,
    )


def _key(network: Network, sources: Sequence[Source], options: Options, probability: Path | None) -> str:
    """Of everything that a chunk's file depends on."""
    paths = {source.grid.path for source in sources}
    files = [
        (name, *state)
        for name, *state in fingerprint(paths)
        # Results that are named after the raster would pass for its side files.
        if Path(name) in paths
        or (
            Path(name).suffix.lower() not in DRIVERS and Path(name) != (probability and probability.resolve())
        )
    ]
    return key_of(
        FORMAT,
        [[str(source.grid.path) for source in sources], files, sources[0].stretch],
        [network.key, network.window_px, network.gsd_m],
        [options.gsd_m, options.crs, options.bands, options.overlap_px, options.chunk_px, bool(probability)],
    )


def _gather(
    canvas: Canvas, tasks: Sequence[Task], options: Options, crs: str | None
) -> tuple[geopandas.GeoDataFrame, float]:
    parts, mapped_m2 = zip(*(read_outlines(task.path) for task in tasks), strict=True)
    return tabulate(join(parts), canvas, options, crs), sum(mapped_m2)


def check_destination(path: Path, raster: Path, canvases: Sequence[Canvas], work_dir: Path) -> None:
    if path.suffix.lower() not in {".tif", ".tiff"}:
        raise StudyError(f"Probabilities are written as a GeoTIFF. End the name of {path} in .tif.")
    if raster.resolve() in (path.resolve(), path.resolve().parent):
        raise StudyError(f"{path} would be taken for imagery of {raster}. Write it somewhere else.")
    check_replaceable(path, work_dir)
    if len(canvases) > 1:
        raise StudyError(
            f"{raster} holds {len(canvases)} separate areas, and a probability map covers one. "
            "Map them one by one, or join them in a VRT."
        )


def write_probability(path: Path, tasks: Sequence[Task], work_dir: Path) -> None:
    grid = tasks[0].chunk.canvas.grid
    profile = {"width": grid.width, "height": grid.height, "transform": grid.transform, "crs": grid.crs}
    layout = {"compress": "deflate", "sparse_ok": True, "bigtiff": "if_safer"}
    failure = f"Cannot write {path}. Check the free space there and in {tasks[0].path.parent}, then rerun."
    with (
        small_block_cache(),
        georeference_optional(),
        users_file(path, work_dir) as partial,
    ):
        plain = tasks[0].path.with_name(".plain.partial")  # a COG can only be made as a copy
        try:
            with rasterio.open(
                plain, "w", "GTiff", count=1, dtype="float32", nodata=np.nan, tiled=True, **profile, **layout
            ) as raster:
                raster.set_band_description(1, BAND_NAME)
                for task in tasks:
                    raster.write(read_probability(task.path), 1, window=task.chunk.core)
            rasterio.shutil.copy(plain, partial, driver="COG", resampling="average", **layout)
            # GDAL can miss a full disk, so the file is read back.
            with rasterio.open(partial) as raster:
                for task in tasks:
                    written = raster.read(1, window=task.chunk.core)
                    if not np.array_equal(written, read_probability(task.path), equal_nan=True):
                        raise StudyError(failure)
        except (RasterioError, CPLE_BaseError) as error:
            raise StudyError(failure) from error
        finally:
            plain.unlink(missing_ok=True)
