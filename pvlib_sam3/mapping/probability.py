"""The probabilities of a canvas as one Cloud Optimized GeoTIFF."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from pvlib_sam3.data.rasters import georeference_optional, small_block_cache
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import check_replaceable, users_file
from pvlib_sam3.mapping.canvas import Canvas
from pvlib_sam3.mapping.tasks import Task, read_probability

BAND_NAME = "PV probability"


def check_destination(path: Path, raster: Path, canvases: Sequence[Canvas], work_dir: Path) -> None:
    if path.suffix.lower() not in {".tif", ".tiff"}:
        raise StudyError(f"Probabilities are written as a GeoTIFF. End the name of {path} in .tif.")
    if raster.resolve() in (path.resolve(), path.resolve().parent):
        raise StudyError(f"{path} would be taken for imagery of {raster}. Write it somewhere else.")
    check_replaceable(path, work_dir)
    if len(canvases) > 1:
        raise StudyError(
            f"{raster} holds {len(canvases)} separate areas, and a probability map covers one. "
            "Map them one by one, or join them in a VRT."
        )


def write_probability(path: Path, tasks: Sequence[Task], work_dir: Path) -> None:
    grid = tasks[0].chunk.canvas.grid
    profile = {"width": grid.width, "height": grid.height, "transform": grid.transform, "crs": grid.crs}
    layout = {"compress": "deflate", "sparse_ok": True, "bigtiff": "if_safer"}
    failure = f"Cannot write {path}. Check the free space there and in {tasks[0].path.parent}, then rerun."
    with (
        small_block_cache(),
        georeference_optional(),
        users_file(path, work_dir) as partial,
    ):
        plain = tasks[0].path.with_name(".plain.partial")  # a COG can only be made as a copy
        try:
            with rasterio.open(
                plain, "w", "GTiff", count=1, dtype="float32", nodata=np.nan, tiled=True, **profile, **layout
            ) as raster:
                raster.set_band_description(1, BAND_NAME)
                for task in tasks:
                    raster.write(read_probability(task.path), 1, window=task.chunk.core)
            rasterio.shutil.copy(plain, partial, driver="COG", resampling="average", **layout)
            # GDAL can miss a full disk, so the file is read back.
            with rasterio.open(partial) as raster:
                for task in tasks:
                    written = raster.read(1, window=task.chunk.core)
                    if not np.array_equal(written, read_probability(task.path), equal_nan=True):
                        raise StudyError(failure)
        except (RasterioError, CPLE_BaseError) as error:
            raise StudyError(failure) from error
        finally:
            plain.unlink(missing_ok=True)
