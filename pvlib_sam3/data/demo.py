"""Generated data sets, written as the orthophotos and label files that a user would bring."""

import math
from functools import partial
from pathlib import Path

import geopandas
import numpy as np
from affine import Affine
from shapely import Polygon

from pvlib_sam3.data.manifest import Acquisition, Scenes
from pvlib_sam3.data.rasters import write_geotiff
from pvlib_sam3.data.scenery import Patch, draw_site, photograph
from pvlib_sam3.files import build_once, key_of

VERSION = 2  # raise it whenever the same settings would draw other scenes
CRS = "EPSG:32636"
FIRST_SITE_M = (600_250, 3_400_250)
SPACING_M = 500  # one site in the middle of each default block
ANNOTATORS = 3
MISSED, FOOLED, CORNER_ERROR_PX = 0.07, 0.1, 0.5


def generate(name: str, scenes: Scenes, work_dir: Path) -> tuple[Path, list[Acquisition]]:
    """The folder that holds the scenes, and the manifest entries that read it."""
    folder = work_dir / "generated" / f"{name}-{key_of(VERSION, scenes.model_dump())}"
    return build_once(folder, partial(_write, scenes)), [
        Acquisition(
            name=flight.name,
            kind="orthophotos",
            images=[f"{flight.name}/images/*"],
            labels=[f"{flight.name}/{_label_file(annotator)}" for annotator in range(ANNOTATORS)],
        )
        for flight in scenes.flights
    ]


def _write(scenes: Scenes, folder: Path) -> None:
    extent_m = scenes.site_px * max(flight.gsd_m for flight in scenes.flights)
    columns = math.ceil(math.sqrt(scenes.sites))
    # Scenes of another seed lie elsewhere, so that one can be the transfer source of another.
    first_site_m = np.add(FIRST_SITE_M, (0, 100_000 * (scenes.seed % 40)))
    spacing_m = SPACING_M * math.ceil(extent_m / SPACING_M)
    sites = [
        (
            first_site_m + spacing_m * np.array([index % columns, index // columns]),
            draw_site(extent_m, scenes.array_m2, np.random.default_rng([scenes.seed, 0, index])),
        )
        for index in range(scenes.sites)
    ]
    for number, flight in enumerate(scenes.flights):
        rng = np.random.default_rng([scenes.seed, 1, number])
        images = folder / flight.name / "images"
        images.mkdir(parents=True)
        half_m = scenes.site_px * flight.gsd_m / 2
        sun = rng.uniform(0.6, 2.5)
        for index, ((east, north), patches) in enumerate(sites):
            transform = Affine(flight.gsd_m, 0, east - half_m, 0, -flight.gsd_m, north + half_m)
            pixels = photograph(patches, flight, scenes.site_px, sun, rng)
            write_geotiff(images / f"site{index:03d}.tif", pixels, transform, CRS)
        for annotator in range(ANNOTATORS):
            outlines = [o for centre, patches in sites for o in _annotate(patches, centre, flight.gsd_m, rng)]
            geopandas.GeoSeries(outlines, crs=CRS).to_file(images.with_name(_label_file(annotator)))


def _annotate(
    patches: list[Patch], centre: np.ndarray, gsd_m: float, rng: np.random.Generator
) -> list[Polygon]:
    """An imperfect annotator misses some arrays, marks some look-alikes and misplaces every corner."""
    chance = {"pv": 1 - MISSED, "look_alike": FOOLED}
    return [
        Polygon(centre + patch.corners() + rng.normal(0, CORNER_ERROR_PX * gsd_m, (4, 2)))
        for patch in patches
        if rng.random() < chance.get(patch.kind, 0)
    ]


def _label_file(annotator: int) -> str:
    return f"generated_annotator{annotator + 1}.gpkg"
