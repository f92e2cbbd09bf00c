"""Polygons over their imagery, to pan and zoom in a notebook. It asks no server, so it works offline."""

import base64
import io
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import shapely
from affine import Affine
from PIL import Image

from pvlib_sam3.config import parse
from pvlib_sam3.data.ground import transformed
from pvlib_sam3.data.mosaic import common_crs, open_sources
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.network import Options
from pvlib_sam3.mapping.overview import overview

MAX_POLYGONS = 50_000
SIDE_PX = 2400


class Viewer:
    def __init__(self, page: str) -> None:
        self.page = page

    def _repr_html_(self) -> str:
        look = 'title="Interactive map" style="width:100%;max-width:720px;height:560px;border:0"'
        return f'<iframe {look} sandbox="allow-scripts" srcdoc="{escape(self.page)}"></iframe>'

    def __repr__(self) -> str:
        return "<An interactive map, which shows in Jupyter and on the report's pages>"


def explore(
    table: geopandas.GeoDataFrame,
    raster: str | Path,
    cells: geopandas.GeoDataFrame | None = None,
    **options: Any,
) -> Viewer:
    """Each polygon shows its row when pointed at. `cells` are an audit's; `options` are `crs` and `bands`."""
    if len(table) > MAX_POLYGONS:
        raise StudyError(
            f"The table has {len(table):,} polygons, and the limit is {MAX_POLYGONS:,}. Use a GIS."
        )
    path, reading = Path(raster).expanduser(), parse(Options, options, "explore")
    sources = open_sources(path, reading.bands, reading.crs)
    crs, side_px = (
        common_crs(sources),
        min(sum(max(each.grid.width, each.grid.height) for each in sources), SIDE_PX),
    )
    pixels, (left, right, bottom, top) = overview(path, side_px, reading)
    height, width = pixels.shape[:2]
    to_pixels = ~Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "jpeg", quality=80)
    address = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    drawn = [f'<image width="{width}" height="{height}" href="{address}"/>']
    for kind, layer in (("cell", cells), ("pv", table)):
        if layer is not None:
            shapes = transformed(
                (layer.to_crs(crs) if crs and layer.crs else layer).geometry.to_numpy(), to_pixels
            )
            rows = layer.drop(columns=layer.geometry.name).round(2).to_dict("records") or [{}] * len(layer)
            drawn += [_path(kind, shape, row) for shape, row in zip(shapes, rows, strict=True)]
    page = (files(__package__) / "viewer.html").read_text(encoding="utf-8")
    return Viewer(page.replace("<svg></svg>", f'<svg viewBox="0 0 {width} {height}">{"".join(drawn)}</svg>'))


def _path(kind: str, shape: shapely.Geometry, row: dict[str, Any]) -> str:
    rings = (shapely.get_coordinates(ring).round(1) for ring in shapely.get_rings(shapely.get_parts(shape)))
    steps = "".join(f"M{' '.join(map(str, np.ravel(ring).tolist()))}Z" for ring in rings)
    about = escape("\n".join(f"{name}: {value}" for name, value in row.items()))
    return f'<path class="{kind}" d="{steps}" data-about="{about}"/>'
