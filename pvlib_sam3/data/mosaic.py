"""Several image files as one picture: any grid's pixels, resampled from the files under it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import shapely
from affine import Affine
from rasterio.enums import Interleaving, Resampling
from rasterio.io import DatasetReader
from rasterio.warp import reproject
from rasterio.windows import Window

from pvlib_sam3.data.ground import LON_LAT, Grid, bounds_on, grid_of, part_of, window_on
from pvlib_sam3.data.imagery import Bands, Imagery, Stretch, common_stretch, trust
from pvlib_sam3.data.listing import RASTER_SUFFIXES, find
from pvlib_sam3.data.rasters import open_raster, read_bands, small_block_cache, windows
from pvlib_sam3.errors import StudyError

READ_PX = 2048  # the side of one read, however fine the file is
_NODATA = 256
_ANY_CRS = "EPSG:3857"  # GDAL wants one even where nothing is reprojected

Pixels = tuple[np.ndarray, np.ndarray]  # (H, W, 3) uint8 RGB, and (H, W) bool, True where there is data


@dataclass(frozen=True)
class Source:
    grid: Grid
    stretch: Stretch | None
    # Without its file, so that it can be pickled. Telling alpha from infrared is too slow to repeat.
    imagery: Imagery

    @contextmanager
    def open(self) -> Iterator[Imagery]:
        with small_block_cache(), open_raster(self.grid.path) as raster:
            yield self.reading(raster)

    def reading(self, raster: DatasetReader) -> Imagery:
        return _reading(self.imagery, raster)


def open_sources(
    raster: Path, bands: Bands | None = None, crs: str | None = None, trained: Stretch | None = None
) -> list[Source]:
    """One file, or the rasters directly inside a folder. `crs` serves the files that state none."""
    if not raster.exists():
        raise StudyError(f"{raster} does not exist. Name a raster file or a folder of them.")
    raster = raster.resolve()
    paths = find(raster, "*", RASTER_SUFFIXES) if raster.is_dir() else [raster]
    if not paths:
        raise StudyError(f"{raster} holds no {', '.join(sorted(RASTER_SUFFIXES))} file. Name another folder.")
    sources, kinds = [], {}
    with small_block_cache():
        for path in paths:
            with open_raster(path) as file:
                sources.append(source := source_of(file, bands, crs))
                grid, dtype = source.grid, file.dtypes[0]
            place = "a CRS" if grid.crs else "no georeference" if grid.transform.is_identity else "no CRS"
            kinds[f"{dtype} with {place}"] = path
        if len(kinds) > 1:
            mixed = " and ".join(f"{path} is {kind}" for kind, path in kinds.items())
            raise StudyError(f"{mixed}. Map them from separate folders.")
        stretch = None if dtype == "uint8" else stretch_for(paths, bands, trained)
    return [replace(source, stretch=stretch) for source in sources]


def common_crs(sources: Sequence[Source]) -> str | None:
    """The CRS of the results: that of the files, or longitude and latitude if they differ in it."""
    systems = {source.grid.crs for source in sources}
    return systems.pop() if len(systems) == 1 else LON_LAT


def stretch_for(paths: Sequence[Path], bands: Bands | None, trained: Stretch | None) -> Stretch:
    """The training stretch keeps tones as the model knows them, but would blank values on another scale."""
    own = common_stretch(paths, bands)
    return trained if trained and trained[1] / 4 < own[1] < trained[1] * 2 else own


def _reading(imagery: Imagery, raster: DatasetReader | None) -> Imagery:
    imagery = copy.copy(imagery)
    imagery.raster = raster
    return imagery


def read_mosaic(sources: Sequence[Source], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, 3) uint8 RGB, black on nodata, and (H, W) the index of the source that shows, -1 on nodata.

    Where files overlap, the first one that `trust` rates highest shows, so an untagged collar hides nothing.
    """
    image = np.zeros((grid.height, grid.width, 3), np.uint8)
    owner, best = np.full(image.shape[:2], -1, np.int32), np.zeros(image.shape[:2], np.uint8)
    for index, source in enumerate(sources):
        if not (reached := window_on(grid, source.grid)):
            continue
        area = part_of(grid, reached)
        piece_px = max(1, round(READ_PX / max(_reduction(source.grid, area), 1)))
        with source.open() as imagery:
            for piece in windows(area.width, area.height, piece_px):
                pixels, shown = resample(
                    partial(imagery.read, stretch=source.stretch), source.grid, part_of(area, piece)
                )
                rating = trust(pixels, shown) if len(sources) > 1 else shown
                under, whose, rated = (
                    array[reached.toslices()][piece.toslices()] for array in (image, owner, best)
                )
                better = rating > rated
                under[:] = np.where(better[..., None], pixels, under) if rated.any() else pixels
                whose[better] = index
                np.maximum(rated, rating, out=rated)
    return image, owner


def source_of(raster: DatasetReader, bands: Bands | None, crs: str | None) -> Source:
    return Source(grid_of(raster, crs), None, _reading(Imagery(raster, bands), None))


def resample(read: Callable[[Window], Pixels], source: Grid, grid: Grid) -> Pixels:
    """The pixels of `grid`, from those that `read` gives of `source`: averaged by area, or interpolated."""
    if (window := window_on(source, grid)) and _same_pixels(part_of(source, window), grid):
        return read(window)
    bands = np.full((3, grid.height, grid.width), _NODATA, np.uint16)
    if window := window_on(source, grid, margin_px=2):
        pixels, valid = read(window)
        # rasterio takes an identity transform for a missing one, so both sides are moved off it.
        shift = Affine.identity() if grid.crs else Affine.translation(0.123, 0.123)
        reproject(
            np.where(valid, np.moveaxis(pixels, -1, 0), np.uint16(_NODATA)),
            bands,
            src_transform=shift @ part_of(source, window).transform,
            src_crs=source.crs or _ANY_CRS,
            src_nodata=_NODATA,
            dst_transform=shift @ grid.transform,
            dst_crs=grid.crs or _ANY_CRS,
            dst_nodata=_NODATA,
            resampling=Resampling.average if _reduction(source, grid) > 1 else Resampling.bilinear,
        )
    valid = bands[0] != _NODATA
    return np.moveaxis(bands * valid, 0, -1).astype(np.uint8), valid


def _reduction(source: Grid, grid: Grid) -> float:
    left, top, right, bottom = bounds_on(source, grid)
    return max((right - left) / grid.width, (bottom - top) / grid.height)


def _same_pixels(one: Grid, other: Grid) -> bool:
    if (one.crs, one.width, one.height) != (other.crs, other.width, other.height):
        return False
    there, here = (~one.transform @ tuple(grid.corners().T) for grid in (other, one))
    return np.allclose(there, here, rtol=0, atol=1e-3)


def coverage(raster: DatasetReader) -> Callable[[Window], bool]:
    """A test that is False only for a window of which the file stores nothing."""
    if raster.driver == "GTiff":
        # In a file that was cut short, lost blocks could pass for unwritten ones. This read fails there.
        read_bands(raster, window=Window(raster.width - 1, raster.height - 1, 1, 1))
        return partial(_has_block, raster)
    if raster.driver == "VRT" and (members := _member_boxes(raster)):
        tree = shapely.STRtree(members)
        return lambda window: len(tree.query(_box(*window.flatten()))) > 0
    return lambda window: True


def _has_block(raster: DatasetReader, window: Window) -> bool:
    rows, columns = (
        range(start // size, (stop - 1) // size + 1)
        for (start, stop), size in zip(window.toranges(), raster.block_shapes[0], strict=True)
    )
    bands = [1] if raster.interleaving is Interleaving.pixel else raster.indexes
    return any(
        raster.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=band)
        for band, row, column in product(bands, rows, columns)
    )


def _member_boxes(mosaic: DatasetReader) -> list[shapely.Polygon]:
    """Where a VRT's members go, or nothing unless it states that for all of them."""
    members = {text for band in mosaic.indexes for text in mosaic.tags(band, ns="vrt_sources").values()}
    boxes = []
    for text in members:
        if (place := ElementTree.fromstring(text).find("DstRect")) is None:
            return []
        boxes.append(_box(*(float(place.attrib[name]) for name in ("xOff", "yOff", "xSize", "ySize"))))
    return boxes


def _box(column: float, row: float, width: float, height: float) -> shapely.Polygon:
    return shapely.box(column, row, column + width, row + height)
