"""What every format of drawn labels is read into, and how that becomes a mask."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window

from pvlib_sam3.data.ground import Grid, transformed
from pvlib_sam3.data.listing import name_key
from pvlib_sam3.data.rasters import to_upright
from pvlib_sam3.errors import StudyError

OUTLINE, BOX = "outline", "box"
MAX_FILE_MB = 500
MAX_PX = 10**7  # of a coordinate

Attributes = Mapping[str, str]  # each value as `class_key` gives it


class Shape(NamedTuple):
    attributes: Attributes
    geometry: shapely.Geometry
    form: str = OUTLINE  # or BOX, or what else was drawn: a point, a line


class Page(NamedTuple):
    """What one file draws on one image."""

    path: Path
    shapes: list[Shape]
    image: str = ""  # the file name, in formats that list many images
    size: tuple[int, int] | None = None  # the width and height that it was drawn on
    in_shares: bool = False  # coordinates run from 0 to 1

    def shapes_on(self, grid: Grid) -> list[Shape]:
        """The shapes in the pixels of the upright image."""
        upright, move = (grid.width, grid.height), Affine.identity()
        if self.size not in (None, upright):
            if not grid.was_stored_as(*self.size):
                raise StudyError(
                    f"{self.path} was drawn on {self.size[0]} x {self.size[1]} px, but {grid.path} is "
                    f"{grid.width} x {grid.height} px. Use the image that was labelled."
                )
            move = to_upright(grid.orientation, *self.size)
        if self.in_shares:
            move @= Affine.scale(*(self.size or upright))
        if move.is_identity:
            return self.shapes
        return [shape._replace(geometry=transformed(shape.geometry, move)) for shape in self.shapes]


class PolygonLabels:
    """One annotator's polygons on one image, in its pixel coordinates."""

    def __init__(self, pv: Sequence[shapely.Geometry], holes: Sequence[shapely.Geometry]) -> None:
        self.pv, self.holes = (shapely.STRtree(polygon_parts(each)[0]) for each in (pv, holes))

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) bool twice: the PV, and the pixels that were labelled, which is all of them."""
        mask = _burn(self.pv, window) & ~_burn(self.holes, window)
        return mask, np.ones_like(mask)

    def touches(self, grid: Grid) -> bool:
        return len(self.pv.query(shapely.box(0, 0, grid.width, grid.height), "intersects")) > 0


def polygon_parts(geometries: Sequence[shapely.Geometry] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Valid polygons with the area of `geometries`, and the index of the one that each comes from."""
    parts, owners = np.array(geometries, object), np.arange(len(geometries))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, index = shapely.get_parts(parts, return_index=True)
        owners = owners[index]
    parts = shapely.make_valid(parts, method="structure", keep_collapsed=False)
    has_area = shapely.area(parts) > 0
    return parts[has_area], owners[has_area]


def class_key(value: Any) -> str:
    """A class as it is compared. Whole numbers arrive as floats when some are missing."""
    return name_key(str(value).strip().removesuffix(".0"))


def points(coordinates: Any) -> np.ndarray:
    """(N, 2) x and y."""
    array = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(array) < MAX_PX).all():
        raise ValueError(f"a coordinate is no number below {MAX_PX:,} px")
    return array


def polygon(coordinates: Any) -> shapely.Polygon:
    corners = points(coordinates)
    return shapely.Polygon(corners if len(corners) > 2 else None)


def rectangle(x: float, y: float, width: float, height: float) -> shapely.Polygon:
    corner, sides = points([x, y, width, height])
    return shapely.box(*corner, *(corner + sides))


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    return (int(width), int(height)) if width and height else None


def read_limited(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_MB * 10**6:
        raise ValueError(f"it is over {MAX_FILE_MB} MB, the limit")
    return path.read_bytes()


def read_json(path: Path) -> Any:
    with naming(path, "JSON"):
        return json.loads(read_limited(path))


@contextmanager
def naming(path: Path, kind: str) -> Iterator[None]:
    """Whatever goes wrong in parsing becomes one line that names the file."""
    try:
        yield
    except (
        OSError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        causes = {KeyError: f"{error} is missing", RecursionError: "it is nested too deeply"}
        raise StudyError(
            f"Cannot read {path} as {kind}: {str(causes.get(type(error), error))[:200]}."
        ) from error


def _burn(tree: shapely.STRtree, window: Window) -> np.ndarray:
    """The pixels whose centres lie in a polygon."""
    column, row, width, height = window.flatten()
    near = tree.geometries[tree.query(shapely.box(column, row, column + width, row + height))]
    if not len(near):
        return np.zeros((height, width), bool)
    # Half a pixel of offset on both sides: rasterio takes an identity transform for a missing one.
    shifted = shapely.transform(near, lambda corners: corners + 0.5)
    transform = Affine.translation(column + 0.5, row + 0.5)
    return rasterize(shifted, (height, width), transform=transform, dtype="uint8") > 0
