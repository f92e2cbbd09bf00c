"""GIS label files: GeoPackage, shapefile, zipped shapefile and GeoJSON."""

import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from pvlib_sam3.data.annotations import Shape
from pvlib_sam3.data.ground import Grid, transformed
from pvlib_sam3.data.listing import name_key
from pvlib_sam3.errors import StudyError


class VectorFile:
    """The polygons of one layer. `column` is the attribute that holds their classes."""

    def __init__(self, path: Path, layer: str | None = None, column: str | None = None) -> None:
        self.path = path
        frame = _read_layer(path, layer)
        frame = frame[~(shapely.is_missing(frame.geometry.array) | frame.is_empty)].explode()
        if (shapely.get_dimensions(frame.geometry.array) < 2).any():
            raise StudyError(f"{path} holds points or lines. Labels must be polygons: remove or buffer them.")
        self.outlines = frame.geometry
        self.kinds = [""] * len(frame)
        if column:
            if column not in frame:
                raise StudyError(f"{path} has no attribute {column}; it has {', '.join(frame.columns)}.")
            # Whole numbers arrive as floats when some are missing.
            self.kinds = [name_key(str(value).strip().removesuffix(".0")) for value in frame[column]]
        self._trees: dict[str | None, shapely.STRtree] = {}

    def __len__(self) -> int:
        return len(self.outlines)

    def shapes_on(self, grid: Grid) -> list[Shape]:
        """The polygons that reach the image, in its pixel coordinates."""
        if grid.crs not in self._trees:
            # Where either side states no CRS, both are taken to be in the same coordinates.
            outlines = self.outlines.to_crs(grid.crs) if grid.crs and self.outlines.crs else self.outlines
            self._trees[grid.crs] = shapely.STRtree(outlines.to_numpy())
        tree = self._trees[grid.crs]
        if len(self) and grid.transform.is_identity and self.outlines.crs and self.outlines.crs.is_geographic:
            raise StudyError(
                f"{self.path} is in degrees, but {grid.path} has no georeference. "
                "Georeference the image, or give its labels as a mask or as COCO, LabelMe or YOLO."
            )
        hits = np.sort(tree.query(shapely.Polygon(grid.corners()), "intersects"))
        pixels = transformed(tree.geometries[hits], ~grid.transform)
        return [(self.kinds[hit], outline) for hit, outline in zip(hits, pixels, strict=True)]


def _read_layer(path: Path, layer: str | None) -> geopandas.GeoDataFrame:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [Path(name) for name in archive.namelist() if name.lower().endswith(".shp")]
            layers = {m.stem: f"/vsizip/{path}/{m.as_posix()}" for m in members if not m.name.startswith(".")}
        else:
            layers = {name: str(path) for name, geometry in pyogrio.list_layers(path) if geometry}
        if layer is None and len(layers) == 1:
            [layer] = layers
        if layer not in layers:
            raise StudyError(
                f"{path} has {len(layers)} layers ({', '.join(layers)}). "
                "Name the PV one with `layer` in the manifest, or with --layer."
            )
        return pyogrio.read_dataframe(layers[layer], layer=layer, force_2d=True, on_invalid="fix")
    except (DataSourceError, DataLayerError, zipfile.BadZipFile) as error:
        raise StudyError(f"Cannot read the labels {path}: {error}") from error
