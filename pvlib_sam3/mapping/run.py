"""Map a raster: plan its chunks, finish those that are not on disk yet, and join them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas
import pandas as pd

from pvlib_sam3.data.listing import fingerprint
from pvlib_sam3.data.mosaic import Source, common_crs, open_sources
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import check_replaceable, key_of, work_once
from pvlib_sam3.mapping.canvas import Canvas, lay_canvases
from pvlib_sam3.mapping.chunks import plan_chunks
from pvlib_sam3.mapping.installations import DRIVERS, driver_for, join, tabulate, write_installations
from pvlib_sam3.mapping.network import DEFAULTS, Network, Options
from pvlib_sam3.mapping.probability import check_destination, write_probability
from pvlib_sam3.mapping.tasks import FORMAT, Task, complete, read_outlines
from pvlib_sam3.study import Machine


@dataclass(frozen=True)
class Summary:
    installations: int
    area_m2: float
    kwp: float
    kwp_per_m2: float
    mapped_km2: float  # without nodata
    seconds: float  # of this call, so without the chunks that an earlier one finished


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
    if out:
        write_installations(table, out, machine.work_dir)
    return table, Summary(
        installations=len(table),
        area_m2=round(float(table.area_m2.sum()), 3),
        kwp=round(float(table.kwp.sum()), 3),
        kwp_per_m2=options.kwp_per_m2,
        mapped_km2=round(mapped_m2 / 1e6, 9),
        seconds=round(time.perf_counter() - started, 2),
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
    table = tabulate(join(parts), canvas, options.kwp_per_m2, crs)
    return table[table.area_m2 >= options.min_area_m2], sum(mapped_m2)
