"""One image under prompts: its pixels as a model sees them, window by window, and what was found."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from affine import Affine
from rasterio.windows import Window
from scipy import ndimage

from pvlib_sam3.data.ground import Grid, gsd_of, transformed
from pvlib_sam3.data.imagery import Bands, Stretch
from pvlib_sam3.data.mosaic import open_sources, read_mosaic, resample
from pvlib_sam3.data.objects import label_objects
from pvlib_sam3.errors import StudyError
from pvlib_sam3.mapping.canvas import canvas_grid
from pvlib_sam3.mapping.installations import THRESHOLD, trace
from pvlib_sam3.mapping.saved import predictor
from pvlib_sam3.mapping.windows import default_overlap, scan_image, spans
from pvlib_sam3.models.card import ModelCard

if TYPE_CHECKING:
    import geopandas
    from matplotlib.axes import Axes

    from pvlib_sam3.models.backbone import Features, Head

MAX_PIXELS = 400_000_000
WHOLE_PX = 1024  # an untrained model takes an image up to this size at once
KEPT_BYTES = 2**29  # of the last image's encodings

Square = tuple[int, int, int]  # column, row and side


@dataclass(frozen=True, eq=False)
class Picture:
    """An image in memory, and where it lies."""

    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    valid: np.ndarray  # (H, W) bool, False on nodata
    grid: Grid
    gsd_m: float | None


def open_picture(
    image: Any, gsd_m: float | None = None, bands: Bands | None = None, stretch: Stretch | None = None
) -> Picture:
    """`image` is a path or an (H, W, 3) uint8 array."""
    if gsd_m is not None and not 0 < gsd_m < np.inf:
        raise StudyError(f"gsd_m is {gsd_m}. Give a number above zero.")
    if not isinstance(image, str | Path):
        pixels = np.array(image)
        if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.dtype != np.uint8 or not pixels.size:
            raise StudyError(
                f"The image is {pixels.dtype} {pixels.shape}. Give a path, or (H, W, 3) uint8 RGB."
            )
        grid = Grid(Path("The array"), pixels.shape[1], len(pixels), Affine.identity(), None)
        return Picture(pixels, np.ones(pixels.shape[:2], bool), grid, gsd_m)
    if (path := Path(image).expanduser()).is_dir():
        raise StudyError(f"{path} is a folder. Name one image, or use `map`.")
    [source] = open_sources(path, bands, trained=stretch)
    if (grid := source.grid).width * grid.height > MAX_PIXELS:
        raise StudyError(
            f"{path} has over {MAX_PIXELS:,} pixels, the limit in memory. Crop it, or use `map`."
        )
    pixels, owner = read_mosaic([source], grid)
    return Picture(pixels, owner >= 0, grid, gsd_of(grid, gsd_m) if grid.crs else gsd_m)


class View:
    """A picture at a model's resolution, with the encodings of the windows that have been looked at."""

    def __init__(self, picture: Picture, card: ModelCard) -> None:
        self.picture, self.grid, self.pixels = picture, picture.grid, picture.pixels
        if card.gsd_m and picture.gsd_m:
            self.grid, _ = canvas_grid([picture.grid], card.gsd_m, picture.gsd_m)
            self.pixels, _ = resample(self._read, picture.grid, self.grid)
        self.to_view = ~self.grid.transform @ picture.grid.transform
        self.is_automatic = card.automatic is not None
        self.longest_px = max(self.pixels.shape[:2])
        self.side_px = self.longest_px if not card.gsd_m and self.longest_px <= WHOLE_PX else card.tile_px
        self._features: dict[Square, Features] = {}

    def probability(self, head: "Head", marks: np.ndarray | None) -> np.ndarray:
        """(H, W) float32 in the picture's pixels. `marks` are its boxes or points, if the head takes any."""
        found = np.zeros(self.pixels.shape[:2], np.float32)
        if marks is not None and len(marks):
            moved = np.column_stack(self.to_view @ tuple(marks.reshape(-1, 2).T)).reshape(marks.shape)
            self._add_marked(found, head, moved, self.side_px)
        elif self.is_automatic:  # its encoder is its own, so there are no encodings to keep
            found = scan_image(self.pixels, self.side_px, predictor(head))
        elif not head.kind.needs_marks:
            self._add_unmarked(found, head)
        if not np.isfinite(found).all():
            raise StudyError(
                "The model returned NaN. Load it with precision='fp32', or pass --precision fp32."
            )
        if found.shape != self.picture.valid.shape:
            scale = np.array([self.to_view.e, self.to_view.a])
            found = ndimage.affine_transform(
                found, scale, (scale - 1) / 2, self.picture.valid.shape, order=1, mode="nearest"
            )
        return found * self.picture.valid

    def _add_unmarked(self, found: np.ndarray, head: "Head") -> None:
        """As in `map`, each pixel comes from the window in which it lies deepest."""
        side = self.side_px
        for y, x in product(*(spans(size, side, default_overlap(side)) for size in found.shape)):
            if self.pixels[y.core, x.core].any():
                answer = self._answer(head, (x.start, y.start, side), np.empty((0, 4), np.float32))
                found[y.core, x.core] = answer[y.core_in_window, x.core_in_window]

    def _add_marked(self, found: np.ndarray, head: "Head", marks: np.ndarray, side: int) -> None:
        """Each mark goes to the window in which it lies deepest, or to a larger one if it needs that."""
        larger = []
        for (column, row), own in self._windows(marks, side):
            corners = own.reshape(len(own), -1, 2) - (column, row)
            fits = ((corners > -0.5) & (corners < side + 0.5)).all(axis=(1, 2)) | (side >= self.longest_px)
            larger += list(own[~fits])
            if not fits.any():
                continue
            answer = self._answer(head, (column, row, side), corners[fits].reshape(-1, marks.shape[1]))
            if (
                marks.shape[1] == 2
                and side < min(WHOLE_PX, self.longest_px)
                and self._is_cut(answer, corners[fits, 0], column, row)
            ):
                larger += list(own[fits])
                continue
            under = found[row : row + side, column : column + side]
            np.maximum(under, answer[: len(under), : under.shape[1]], out=under)
        if larger:
            self._add_marked(found, head, np.array(larger), min(2 * side, self.longest_px))

    def _windows(self, marks: np.ndarray, side: int) -> Iterator[tuple[list[int], np.ndarray]]:
        """The column and row of windows that overlap by half, each with its marks."""
        centres = marks.reshape(len(marks), -1, 2).mean(axis=1)
        starts = []
        for size, along in zip(self.pixels.shape[1::-1], centres.T, strict=True):
            axis = spans(size, side, side // 2)
            index = np.searchsorted([span.core_start for span in axis[1:]], along, "right")
            starts.append(np.array([span.start for span in axis])[index])
        corners, owner = np.unique(np.column_stack(starts), axis=0, return_inverse=True)
        return ((corner, marks[owner == index]) for index, corner in enumerate(corners.tolist()))

    def _is_cut(self, answer: np.ndarray, clicks: np.ndarray, column: int, row: int) -> bool:
        """Whether a clicked object reaches an edge of its window that is not the picture's."""
        objects, side = label_objects(answer > THRESHOLD)[0], len(answer)
        clicked = set(objects[*clicks.clip(0, side - 1).astype(int).T[::-1]]) - {0}
        inner = (row > 0, row + side < self.grid.height, column > 0, column + side < self.grid.width)
        edges = (objects[0], objects[-1], objects[:, 0], objects[:, -1])
        return any(is_inner and clicked & set(edge) for is_inner, edge in zip(inner, edges, strict=True))

    def _answer(self, head: "Head", square: Square, marks: np.ndarray) -> np.ndarray:
        column, row, side = square
        if (features := self._features.pop(square, None)) is None:
            part = self.pixels[row : row + side, column : column + side]
            features = head.prepare(
                [np.pad(part, [(0, side - len(part)), (0, side - part.shape[1]), (0, 0)])]
            )
        self._features[square] = features
        if len(self._features) * sum(each.nbytes for each in features.values()) > KEPT_BYTES:
            del self._features[next(iter(self._features))]
        groups = np.array_split(
            marks.astype(np.float32), max(math.ceil(len(marks) / (head.marks_at_once or math.inf)), 1)
        )
        return reduce(np.maximum, (head.probability(features, [group], (side, side))[0] for group in groups))

    def _read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        return self.picture.pixels[window.toslices()], self.picture.valid[window.toslices()]


@dataclass(frozen=True, eq=False, repr=False)
class Found:
    """What a model found in an image. In Jupyter it shows as an overlay."""

    probability: np.ndarray  # (H, W) float32
    picture: Picture
    boxes: np.ndarray  # (N, 4), as they were given
    points: np.ndarray  # (N, 2)
    title: str

    @property
    def image(self) -> np.ndarray:
        return self.picture.pixels.copy()  # the model's kept encodings are of these very pixels

    @cached_property
    def mask(self) -> np.ndarray:
        """(H, W) bool: the probability cut at 0.5."""
        return self.probability > THRESHOLD

    @cached_property
    def polygons(self) -> "geopandas.GeoDataFrame":
        """A row for each connected object, in the image's coordinates. `area_m2` needs a pixel size."""
        import geopandas

        grid = self.picture.grid
        outlines = trace(
            self.probability, Window(0, 0, grid.width, grid.height), (self.picture.gsd_m or np.nan) ** 2
        )
        columns = {"area_m2": outlines.area_m2, "confidence": outlines.confidence}
        return geopandas.GeoDataFrame(
            columns, geometry=transformed(outlines.geometry, grid.transform), crs=grid.crs
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The mask in yellow over the image, with the boxes and points in cyan."""
        import matplotlib.pyplot as plt

        from pvlib_sam3.drawing import overlay

        ax = ax or plt.subplots(figsize=(5, 5))[1]
        overlay(ax, self.image, self.mask, self.boxes, self.points, self.title)
        return ax

    def _repr_png_(self) -> bytes:
        from matplotlib.figure import Figure

        figure, png = Figure((5, 5)), io.BytesIO()
        self.plot(figure.add_subplot())
        figure.savefig(png, format="png", dpi=100, bbox_inches="tight")
        return png.getvalue()

    def __repr__(self) -> str:
        return f"<Found by {self.title}: {label_objects(self.mask)[1]} objects, {self.mask.sum()} px>"
