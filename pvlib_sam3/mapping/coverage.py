"""Which parts of a file are empty, told without decoding them."""

from collections.abc import Callable
from functools import partial
from itertools import product
from xml.etree import ElementTree

import shapely
from rasterio.enums import Interleaving
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pvlib_sam3.data.rasters import read_bands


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
