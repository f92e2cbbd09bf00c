"""Everything around the models, at the usual size and at ten times it. Imports are not timed."""

import base64
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import geopandas
import nbformat
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine

import pvlib_sam3 as pv
from benchmarks.timing import Row, isolated, seconds
from pvlib_sam3.analysis.claims import CLAIMS
from pvlib_sam3.analysis.effects import Evidence
from pvlib_sam3.analysis.verdicts import judge_parts, ledger
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.rasters import windows
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.keys import footing
from pvlib_sam3.experiment.plan import grid_runs
from pvlib_sam3.experiment.runs import bind, collect, write_record
from pvlib_sam3.files import write_json
from pvlib_sam3.recipes import SEED_PHRASE
from pvlib_sam3.report.pages import write_pages
from pvlib_sam3.results import Results
from pvlib_sam3.study import Study, load_study
from pvlib_sam3.templates import init_project, shipped
from support.synthetic import make_results

# The usual sizes. Ten times them is a 20,000 px orthophoto with 20,000 polygons and the paper's split.
PIXELS, POLYGONS = 40_000_000, 2_000
SPLIT = {"train": 70, "validation": 20, "test": 50}
TEST_TILES, TEST_BLOCKS = 500, 30  # for each run of the paper's design
SEEDS = 14  # about as many runs as the paper's primary grid
GSD_M, CRS = 0.25, "EPSG:32636"


def rows(scratch: Path) -> Iterator[Row]:
    scales = {"": 1, "_10x": 10}
    for suffix, scale in scales.items():
        study = _orthophoto_study(scratch / f"project{suffix}", scale)
        yield _row(f"prepare{suffix}", prepare, study, study.data)
    for suffix, scale in scales.items():  # both on the larger study's tiles
        yield _row(f"rerun{suffix}", _rerun, _finished(study, SEEDS * scale))
    for suffix, scale in scales.items():
        folder = scratch / f"report{suffix}"
        make_results(folder, "paper", tiles=TEST_TILES * scale, blocks=TEST_BLOCKS * scale)
        yield _row(f"statistics{suffix}", _statistics, folder)
        _write_executed_notebooks(folder, scale)
        yield _row(f"report{suffix}", write_pages, folder)
    yield _help()
    elapsed_s, peak_gb = isolated(_further_prompts, scratch)
    yield Row("segment_100_prompts", "cpu", elapsed_s, None, peak_gb)


def _row(name: str, work: Callable[..., object], *arguments: Any) -> Row:
    elapsed_s, peak_gb = isolated(_timed, work, *arguments)
    return Row(name, "cpu", elapsed_s, None, peak_gb)


def _timed(work: Callable[..., object], *arguments: Any) -> float:
    return seconds(lambda: work(*arguments))


def _orthophoto_study(folder: Path, scale: int) -> Study:
    init_project(folder)
    rng, side_px = np.random.default_rng(0), round(math.sqrt(PIXELS * scale))
    transform = Affine(GSD_M, 0, 600_000, 0, -GSD_M, 3_400_000)
    texture = rng.integers(90, 130, (3, 512, 512), np.uint8)
    profile = {"width": side_px, "height": side_px, "count": 3, "crs": CRS, "transform": transform}
    layout = {"dtype": "uint8", "tiled": True, "compress": "jpeg", "photometric": "ycbcr"}
    with rasterio.open(folder / "data/mine/images/ortho.tif", "w", **profile, **layout) as raster:
        for window in windows(side_px, side_px, 512):
            raster.write(texture[:, : window.height, : window.width], window=window)
    x, y = transform @ tuple(rng.uniform(20, side_px - 20, (2, POLYGONS * scale)))
    geopandas.GeoSeries(shapely.box(x, y, x + 4, y + 2), crs=CRS).to_file(folder / "data/mine/labels/pv.gpkg")

    # Weights that no model could load, so a rerun that tried to would fail.
    for name in ("config.json", "model.safetensors", "processor_config.json", "tokenizer.json"):
        write_json(folder / "weights" / name, {"model": {"vocab": {}}})
    split = {name: size * scale for name, size in SPLIT.items()}
    sizes = [split["train"] * step // 7 for step in range(1, 8)]
    settings = [
        f"work_dir={folder / 'work'}",
        "controls=null",  # their source models would have to hold a text encoder
        f"backbone={{name: sam3, checkpoint: '{folder / 'weights'}', precision: bf16}}",
        f"data={{name: mine, tile_px: 256, split: {split}, train_sizes: {sizes}}}",
    ]
    return load_study(folder / "studies" / "mine.yaml", settings)


def _finished(study: Study, seeds: int) -> Study:
    """The study with that many seeds, and a made-up record for each of its runs."""
    study = study.model_copy(update={"data": study.data.model_copy(update={"seeds": list(range(seeds))})})
    runs = grid_runs(study, study.data, SEED_PHRASE)
    for job in bind(study, runs, footing(study)):
        counts = {"tile": job.test} | {name: [100] * len(job.test) for name in ("tp", "fp", "fn")}
        write_json(job.folder / "model" / "model.json", {})
        write_record(job, {"test": counts}, dict.fromkeys(job.test, np.zeros((8, 8), bool)))
    return study


def _rerun(study: Study) -> None:
    collect(run_grid(study, grid_runs(study, study.data, SEED_PHRASE)))


def _statistics(folder: Path) -> None:
    evidence = Evidence(Results(folder))
    ledger(evidence, judge_parts(evidence, CLAIMS))


def _write_executed_notebooks(folder: Path, scale: int) -> None:
    """The shipped notebooks, `scale` times as long, with a table and a figure's bytes under each cell."""
    rng = np.random.default_rng(0)
    table = {"text/html": pd.DataFrame(rng.random((20, 8))).to_html()}
    figure = {"image/png": base64.b64encode(rng.bytes(30_000)).decode()}
    for path in shipped("notebooks").glob("0*.ipynb"):
        cells = [cell for _ in range(scale) for cell in nbformat.read(path, 4).cells]
        for number, cell in enumerate(cells):
            cell.id = f"cell{number}"
            if cell.cell_type == "code":
                cell.outputs = [nbformat.v4.new_output("display_data", data) for data in (table, figure)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / path.name)


def _further_prompts(scratch: Path) -> float:
    """Boxes and clicks in turn, through the public interface, on a file that has been prompted once."""
    image, _ = pv.example()
    model = pv.load("sam2", work_dir=scratch, device="cpu")
    model.segment(image, points=[[1, 1]])
    corners = np.random.default_rng(0).integers(0, 220, (50, 2))
    prompts = [each for at in corners for each in ({"boxes": [[*at, *(at + 30)]]}, {"points": [at]})]
    return seconds(lambda: [model.segment(image, **prompt).mask for prompt in prompts])


def _help() -> Row:
    """A whole process, imports included. It has no size to multiply."""
    command = [sys.executable, "-c", "from pvlib_sam3.cli import main; main()", "--help"]
    elapsed_s = seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats=5)
    # `isolated` would count the benchmarks' own imports.
    probe = "import pvlib_sam3.cli, benchmarks.timing as timing; print(timing._with_peak(int)[1])"
    peak_gb = float(subprocess.check_output([sys.executable, "-c", probe]))
    return Row("help", "cpu", elapsed_s, None, peak_gb)
