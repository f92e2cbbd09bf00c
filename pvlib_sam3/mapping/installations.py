"""The table of installations, and its files: GeoPackage, GeoJSON and GeoParquet."""

import io
import warnings
from pathlib import Path

import geopandas
import numpy as np
import shapely

from pvlib_sam3.data.ground import LON_LAT, transformed
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic
from pvlib_sam3.mapping.canvas import Canvas
from pvlib_sam3.mapping.outlines import Outlines
from pvlib_sam3.mapping.pixels import outline_in

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".parquet": "Parquet", ".geoparquet": "Parquet"}


def tabulate(
    outlines: Outlines, canvas: Canvas, kwp_per_m2: float, crs: str | None
) -> geopandas.GeoDataFrame:
    geometry = transformed(outlines.geometry, canvas.grid.transform)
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


def write_installations(table: geopandas.GeoDataFrame, path: Path) -> None:
    """The file is encoded in memory, because GDAL can miss a full disk."""
    driver, encoded = driver_for(path, table.crs), io.BytesIO()
    if driver == "GeoJSON":
        table = table.to_crs(LON_LAT)
    table = table.set_geometry(table.orient_polygons())
    if driver == "Parquet":
        table.to_parquet(encoded)
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            table.to_file(encoded, driver=driver, layer="installations")
    with atomic(path) as partial:
        partial.write_bytes(encoded.getbuffer())


def read_installations(path: Path) -> geopandas.GeoDataFrame:
    if DRIVERS.get(path.suffix.lower()) == "Parquet":
        return geopandas.read_parquet(path)
    table = geopandas.read_file(path)
    if table.empty:  # an empty GeoJSON has no columns
        table = table.reindex(columns=["area_m2", "confidence", "kwp", "kwp_per_m2", "file", "geometry"])
    return table
