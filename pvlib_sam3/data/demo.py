"""Generated hamlets, written as the orthophotos and label files that a user would bring.

Places are in metres east and north of a site's centre.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import geopandas
import numpy as np
from affine import Affine
from scipy import ndimage
from shapely import Polygon

from pvlib_sam3.data.manifest import Acquisition, Flight, Scenes
from pvlib_sam3.data.rasters import write_geotiff
from pvlib_sam3.files import build_once, key_of
from pvlib_sam3.study import Machine

LOT_M = 17.0
SAND, TRACK, TREE, PANEL = (196, 172, 136), (168, 156, 138), (72, 92, 58), (30, 46, 98)
ROOFS = ((226, 224, 218), (182, 184, 186), (176, 108, 84), (206, 194, 168), (140, 138, 134))
LOOK_ALIKES = ((52, 52, 50), (46, 80, 62), (84, 150, 196), (96, 100, 108))  # tarpaulin, net, pool, car
MODULE_M = 1.0

VERSION = 2  # raise it whenever the same settings would draw other scenes
CRS = "EPSG:32636"
FIRST_SITE_M = (600_250, 3_400_250)
SPACING_M = 500  # one site in the middle of each default block
ANNOTATORS = 3
MISSED, FOOLED, CORNER_ERROR_PX = 0.07, 0.1, 0.5


@dataclass(frozen=True)
class Patch:
    """A rectangle, or a disc for a tree, seen from above."""

    kind: Literal["ground", "roof", "tree", "pv", "look_alike"]
    centre: np.ndarray
    size_m: tuple[float, float]
    angle: float
    colour: np.ndarray
    height_m: float = 0.0  # above what it stands on; sets the length of its shadow

    def axes(self) -> np.ndarray:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, sin], [-sin, cos]])

    def corners(self) -> np.ndarray:
        return self.centre + (np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * self.size_m / 2) @ self.axes()


def draw_site(extent_m: float, array_m2: float, rng: np.random.Generator) -> list[Patch]:
    """Patches from the bottom layer to the top."""
    patches = [
        Patch("ground", np.zeros(2), (2 * extent_m, 2 * extent_m), 0, _tint(SAND, rng)),
        Patch("ground", rng.normal(0, 8, 2), (3 * extent_m, 3), rng.uniform(0, math.pi), _tint(TRACK, rng)),
    ]
    reach = max(1, round(extent_m / 2 / LOT_M))
    centres = (np.arange(-reach, reach) + 0.5) * LOT_M
    for east in centres:
        for north in centres:
            # Fine flights see only the middle of a site, so that is where most of the PV stands.
            has_pv = rng.random() < (0.95 if max(abs(east), abs(north)) < LOT_M else 0.3)
            patches += _draw_lot(np.array([east, north]), array_m2 if has_pv else None, rng)
    layers = ("ground", "tree", "roof", "look_alike", "pv")
    return sorted(patches, key=lambda patch: layers.index(patch.kind))


def photograph(
    patches: list[Patch], flight: Flight, size_px: int, sun: float, rng: np.random.Generator
) -> np.ndarray:
    """(3, size_px, size_px) uint8, north up. Shadows fall towards the angle `sun`."""
    canvas = np.zeros((3, size_px, size_px), np.float32)
    for patch in patches:
        if patch.height_m:
            offset = 0.35 * patch.height_m * np.array([math.cos(sun), math.sin(sun)])
            shadow = replace(patch, centre=patch.centre + offset, colour=np.zeros(3))
            _paint(canvas, shadow, flight.gsd_m, opacity=0.4)
        _paint(canvas, patch, flight.gsd_m)
    mottle = ndimage.uniform_filter(rng.standard_normal((size_px, size_px), np.float32), 7)
    canvas *= flight.brightness * (1 + 0.2 * mottle)
    canvas += flight.haze * (225 - canvas) + 3 * rng.standard_normal((size_px, size_px), np.float32)
    return canvas.clip(0, 255).astype(np.uint8)


def _draw_lot(centre: np.ndarray, array_m2: float | None, rng: np.random.Generator) -> list[Patch]:
    """A house and a yard side by side, with an array on either or both."""
    angle = rng.uniform(0, 2 * math.pi)
    along = np.array([math.cos(angle), math.sin(angle)])
    across = np.array([-along[1], along[0]])
    centre = centre + rng.uniform(-1.5, 1.5, 2)
    house, yard = centre - 3 * along, centre + 4.5 * along
    roof = _tint(ROOFS[rng.integers(len(ROOFS))], rng)
    patches = [
        Patch("roof", house, (rng.uniform(6, 8), rng.uniform(7, 11)), angle, roof, rng.uniform(2.5, 4))
    ]
    for _ in range(rng.integers(3)):
        width_m = rng.uniform(1, 3.5)
        patches.append(
            Patch("tree", centre + rng.uniform(-8, 8, 2), (width_m, width_m), 0, _tint(TREE, rng), width_m)
        )
    if rng.random() < 0.5:
        colour = _tint(LOOK_ALIKES[rng.integers(len(LOOK_ALIKES))], rng)
        size_m = (rng.uniform(1.5, 4), rng.uniform(1.2, 2))
        patches.append(
            Patch("look_alike", centre + 2 * along + 6 * across, size_m, angle + rng.normal(), colour, 1)
        )
    if array_m2:
        places = [(house, angle + math.pi / 2, 0.3), (yard, angle + rng.normal(math.pi / 2, 0.3), 1.2)]
        for place in rng.permutation(2)[: 1 + (rng.random() < 0.4)]:
            spot, turn, height_m = places[place]
            area_m2, aspect = array_m2 * math.exp(rng.normal(0, 0.35)), rng.uniform(1.2, 2.6)
            size_m = (math.sqrt(area_m2 * aspect), math.sqrt(area_m2 / aspect))
            patches.append(
                Patch("pv", spot + rng.uniform(-1, 1, 2), size_m, turn, _tint(PANEL, rng), height_m)
            )
    return patches


def _tint(colour: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    return np.array(colour) * rng.uniform(0.88, 1.1) + rng.normal(0, 3, 3)


def _paint(canvas: np.ndarray, patch: Patch, gsd_m: float, opacity: float = 1.0) -> None:
    size_px = canvas.shape[-1]
    column, row = size_px / 2 + patch.centre[0] / gsd_m, size_px / 2 - patch.centre[1] / gsd_m
    radius_px = math.hypot(*patch.size_m) / 2 / gsd_m + 1
    left, right = max(int(column - radius_px), 0), min(int(column + radius_px) + 1, size_px)
    top, bottom = max(int(row - radius_px), 0), min(int(row + radius_px) + 1, size_px)
    if left >= right or top >= bottom:
        return
    east = ((np.arange(left, right) + 0.5 - column) * gsd_m).astype(np.float32)
    north = ((row - np.arange(top, bottom) - 0.5) * gsd_m).astype(np.float32)[:, None]
    u, v = (east * x + north * y for x, y in patch.axes().tolist())
    if patch.kind == "tree":
        inside_m = patch.size_m[0] / 2 - np.hypot(u, v)
    else:
        inside_m = np.minimum(patch.size_m[0] / 2 - np.abs(u), patch.size_m[1] / 2 - np.abs(v))
    colour = patch.colour.astype(np.float32)[:, None, None]
    if patch.kind == "pv":  # bright frames between the modules
        colour = colour * (1 + 0.7 * np.cos(math.pi * u / MODULE_M) ** 8)
    elif patch.kind == "roof":  # one pitch faces the sun
        colour = colour * np.where(u > 0, 1, 0.92)
    view = canvas[:, top:bottom, left:right]
    view += (colour - view) * (opacity * np.clip(inside_m / gsd_m + 0.5, 0, 1))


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


def example(village: bool = False) -> tuple[Path, Path]:
    """A generated orthophoto to try things on, and a file of its labels: four houses, or a village."""
    flights = [Flight(name="example", gsd_m=0.15)]
    scenes = Scenes(sites=1, array_m2=12, seed=3, flights=flights, site_px=1600 if village else 256)
    folder = generate("example", scenes, Machine().work_dir)[0] / "example"
    return folder / "images" / "site000.tif", folder / _label_file(0)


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
