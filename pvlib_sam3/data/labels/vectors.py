"""GIS label files: GeoPackage, shapefile, zipped shapefile and GeoJSON."""

import struct
import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from pvlib_sam3.data.ground import Grid, transformed
from pvlib_sam3.data.labels.shapes import MAX_PX, OUTLINE, Attributes, Shape, class_key, naming, polygon_parts
from pvlib_sam3.data.listing import PARQUET_SUFFIXES, name_key
from pvlib_sam3.errors import StudyError

MAX_CLASSES = 100  # an attribute with more values than this names objects, not classes


class VectorFile:
    """The features of one layer. `column` is an attribute that must be among theirs."""

    def __init__(self, path: Path, layer: str | None = None, column: str | None = None) -> None:
        self.path = path
        frame = read_layer(path, layer)
        is_drawn = ~(shapely.is_missing(frame.geometry.array) | frame.is_empty).to_numpy()
        frame = frame[is_drawn]
        self.attributes = _attributes(frame, column)
        drawn = frame.geometry.to_numpy()
        # Before reprojection, which would bend a bow tie or a collapsed part into another shape.
        polygons, owners = polygon_parts(drawn)
        thin = np.flatnonzero(shapely.get_dimensions(drawn) < 2)
        points_and_lines, whose = shapely.get_parts(drawn[thin], return_index=True)
        self._geometry = geopandas.GeoSeries(np.concatenate([polygons, points_and_lines]), crs=frame.crs)
        self._owners = np.concatenate([owners, thin[whose]])
        self._forms = [OUTLINE] * len(polygons) + ["point or line"] * len(whose)
        self.parts, self.in_order = len(self._owners), np.argsort(self._owners, kind="stable").tolist()
        self.empty = np.setdiff1d(np.arange(len(is_drawn)), np.flatnonzero(is_drawn)[self._owners]).tolist()
        # As `label` and `map` write it. Images with no georeference all start at the same origin.
        self.names_files = "file" in frame and not frame.crs
        names = frame["file"].to_numpy()[self._owners] if self.names_files else ()
        self._images = np.array([name_key(Path(str(name)).stem) for name in names], object)
        self._trees: dict[str | None, shapely.STRtree] = {}

    def shapes_on(self, grid: Grid) -> list[Shape]:
        """The shapes that reach the image, in its pixel coordinates."""
        return list(self.parts_on(grid).values())

    def centre_of(self, part: int) -> list[float]:
        return shapely.get_coordinates(self._geometry.iloc[part].centroid)[0].round(6).tolist()

    def parts_on(self, grid: Grid) -> dict[int, Shape]:
        """The same, by their number among the file's `parts`."""
        crs = self._geometry.crs
        if self.attributes and grid.transform.is_identity and crs and crs.is_geographic:
            raise StudyError(
                f"{self.path} is in degrees, but {grid.path} has no georeference. "
                "Georeference the image, or give its labels as a mask or as COCO, LabelMe, VIA or YOLO."
            )
        if grid.crs not in self._trees:
            # Where either side states no CRS, both are taken to be in the same coordinates.
            placed = (self._geometry.to_crs(grid.crs) if grid.crs and crs else self._geometry).to_numpy()
            self._trees[grid.crs] = shapely.STRtree(
                np.where(np.isinf(shapely.bounds(placed)).any(axis=1), None, placed)
            )
        tree = self._trees[grid.crs]
        hits = np.sort(tree.query(shapely.Polygon(grid.corners()), "intersects"))
        if self.names_files and grid.transform.is_identity:
            hits = hits[self._images[hits] == name_key(grid.path.stem)]
        pixels = transformed(tree.geometries[hits], ~grid.transform)
        if (np.abs(shapely.bounds(pixels)) > MAX_PX).any():
            raise StudyError(
                f"A polygon of {self.path} reaches over {MAX_PX:,} px from {grid.path}. Correct it."
            )
        return {
            int(hit): Shape(self.attributes[self._owners[hit]], geometry, self._forms[hit])
            for hit, geometry in zip(hits, pixels, strict=True)
        }


def _attributes(frame: geopandas.GeoDataFrame, column: str | None) -> list[Attributes]:
    table = frame.drop(columns=frame.geometry.name)
    text = table.astype(str).where(table.notna(), "")
    kept = [name for name in text if name == column or text[name].nunique() <= MAX_CLASSES]
    rows = list(map(tuple, text[kept].to_numpy()))
    distinct = {row: dict(zip(kept, map(class_key, row), strict=True)) for row in set(rows)}
    return [distinct[row] for row in rows]


def read_layer(path: Path, layer: str | None) -> geopandas.GeoDataFrame:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        with naming(path, "GeoParquet"):
            return geopandas.read_parquet(path)
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [Path(name) for name in archive.namelist() if not Path(name).name.startswith(".")]
                for member in members:
                    _check_whole(zipfile.Path(archive, member.as_posix()))
            layers = {m.stem: f"/vsizip/{path}/{m.as_posix()}" for m in members if m.suffix.lower() == ".shp"}
        else:
            for suffix in (".shp", ".shx", ".dbf") if path.suffix.lower() == ".shp" else ():
                _check_whole(path.with_suffix(suffix if path.suffix.islower() else suffix.upper()))
            layers = {name: str(path) for name, geometry in pyogrio.list_layers(path) if geometry}
        if not layers:
            raise StudyError(f"{path} holds no shapefile or layer of shapes. Export the labels again.")
        if layer is None and len(layers) == 1:
            [layer] = layers
        if layer not in layers:
            raise StudyError(
                f"{path} has {len(layers)} layers ({', '.join(layers)}). "
                "Name the PV one with `layer` in the manifest, or with --layer."
            )
        return pyogrio.read_dataframe(layers[layer], layer=layer, force_2d=True, on_invalid="fix")
    except (DataSourceError, DataLayerError, zipfile.BadZipFile, struct.error, RecursionError) as error:
        raise StudyError(f"Cannot read the labels {path}: {error}") from error


def _check_whole(part: Path | zipfile.Path) -> None:
    """GDAL reads the lost features of a cut shapefile as empty ones."""
    suffix = part.name[-4:].lower()
    if suffix not in (".shp", ".shx", ".dbf") or not part.exists():
        return
    content = part.read_bytes()
    if suffix == ".dbf":
        rows, header_bytes, row_bytes = struct.unpack_from("<IHH", content, 4)
        stated = header_bytes + rows * row_bytes
    else:
        stated = 2 * struct.unpack_from(">I", content, 24)[0]
    if len(content) < stated:
        raise StudyError(f"{part} is cut short: it has {len(content)} of its {stated} bytes. Copy it again.")
