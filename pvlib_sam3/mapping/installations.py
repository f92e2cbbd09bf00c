"""From probabilities to a table of installations, and its files.

Outlines stay in whole canvas pixels, where seams meet exactly, until they are joined.
"""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes
from rasterio.windows import Window

from pvlib_sam3.data.ground import LON_LAT, outline_in, transformed
from pvlib_sam3.data.objects import label_objects, linked_groups
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import users_file
from pvlib_sam3.mapping.canvas import Canvas
from pvlib_sam3.mapping.network import Options
from pvlib_sam3.mapping.outlines import simplified, united

THRESHOLD = 0.5

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".parquet": "Parquet", ".geoparquet": "Parquet"}


@dataclass(frozen=True)
class Outlines:
    """One entry in each array for each 8-connected object."""

    geometry: np.ndarray
    area_m2: np.ndarray
    confidence: np.ndarray  # the mean probability


def trace(probability: np.ndarray, window: Window, pixel_m2: float) -> Outlines:
    mask = probability > THRESHOLD
    labels, count = label_objects(mask)
    pieces: list[list[shapely.Polygon]] = [[] for _ in range(count)]
    if count:
        # Traced 4-connected, since a ring that crosses itself at a pixel's corner is not valid.
        shift = Affine.translation(window.col_off, window.row_off)
        for piece, label in shapes(labels, mask, connectivity=4, transform=shift):
            pieces[int(label) - 1].append(shapely.geometry.shape(piece))
    owner = labels[mask] - 1
    sizes_px = np.bincount(owner)
    geometry = [own[0] if len(own) == 1 else shapely.MultiPolygon(own) for own in pieces]
    confidence = np.bincount(owner, probability[mask]) / sizes_px
    return Outlines(np.array(geometry, object), sizes_px * pixel_m2, confidence)


def join(chunks: Sequence[Outlines]) -> Outlines:
    """Unite the parts that touch across chunks, along an edge or at a corner."""
    parts = np.concatenate([chunk.geometry for chunk in chunks])
    parts_m2 = np.concatenate([chunk.area_m2 for chunk in chunks])
    confidence = np.concatenate([chunk.confidence for chunk in chunks])
    home = np.repeat(np.arange(len(chunks)), [len(chunk.geometry) for chunk in chunks])
    near = shapely.STRtree(parts).query(parts).T
    near = near[home[near[:, 0]] < home[near[:, 1]]]
    owner = linked_groups(len(parts), near[shapely.intersects(*parts[near.T])])
    area_m2 = np.bincount(owner, parts_m2)
    return Outlines(united(parts, owner), area_m2, np.bincount(owner, confidence * parts_m2) / area_m2)


def tabulate(outlines: Outlines, canvas: Canvas, options: Options, crs: str | None) -> geopandas.GeoDataFrame:
    kept, kwp_per_m2 = outlines.area_m2 >= options.min_area_m2, options.kwp_per_m2
    outlines = Outlines(outlines.geometry[kept], outlines.area_m2[kept], outlines.confidence[kept])
    in_pixels = outlines.geometry if options.pixel_outlines else simplified(outlines.geometry)
    geometry = transformed(in_pixels, canvas.grid.transform)
    files = shapely.STRtree([shapely.Polygon(outline_in(s.grid, canvas.grid.crs)) for s in canvas.sources])
    names = np.array([source.grid.path.name for source in canvas.sources])
    columns = {
        "area_m2": outlines.area_m2,
        "confidence": outlines.confidence,
        "kwp": outlines.area_m2 * kwp_per_m2,
        "kwp_per_m2": np.full(len(geometry), float(kwp_per_m2)),
        "file": names[files.nearest(shapely.centroid(geometry))],
    }
    table = geopandas.GeoDataFrame(columns, geometry=geometry, crs=canvas.grid.crs)
    return table.to_crs(crs) if crs else table


def driver_for(path: Path, crs: str | None) -> str:
    if not (driver := DRIVERS.get(path.suffix.lower())):
        raise StudyError(f"Cannot tell the format of {path}. End its name in one of {', '.join(DRIVERS)}.")
    if driver == "GeoJSON" and not crs:
        raise StudyError(
            f"{path} would be read as longitude and latitude, but the imagery has no CRS. "
            "Write a .gpkg or a .parquet."
        )
    return driver


def write_installations(
    table: geopandas.GeoDataFrame, path: Path, work_dir: Path, layer: str = "installations"
) -> None:
    content = encoded(table, driver_for(path, table.crs), layer)
    with users_file(path, work_dir) as partial:
        partial.write_bytes(content)


def encoded(table: geopandas.GeoDataFrame, driver: str, layer: str) -> bytes:
    """A file is made in memory, because GDAL can miss a full disk."""
    file = io.BytesIO()
    if driver == "GeoJSON":
        table = table.to_crs(LON_LAT)
    table = table.set_geometry(table.orient_polygons())
    if driver == "Parquet":
        table.to_parquet(file)
    else:
        kind = "Polygon" if table.empty else None  # a GIS draws only into a layer that says what it holds
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            table.to_file(file, driver=driver, layer=layer, geometry_type=kind, index=False)
    return file.getvalue()


def read_installations(path: Path) -> geopandas.GeoDataFrame:
    if DRIVERS.get(path.suffix.lower()) == "Parquet":
        return geopandas.read_parquet(path)
    table = geopandas.read_file(path)
    if table.empty:  # an empty GeoJSON has no columns
        table = table.reindex(
            columns=["area_m2", "confidence", "kwp", "kwp_per_m2", "file", "model", "geometry"]
        )
    return table
