"""Prepared tiles on disk: a GeoTIFF image, a GeoTIFF mask and a text file of boxes each, and their table."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from tqdm import tqdm

from pvlib_sam3.data.ground import LON_LAT, Grid, grid_of
from pvlib_sam3.data.objects import object_centroids
from pvlib_sam3.data.rasters import open_raster, read_bands, write_geotiff
from pvlib_sam3.data.tileset import HEADER_FILE, TABLE_FILE, TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import write_json
from pvlib_sam3.tile import Tile

BOX_HEADER = "x0 y0 x1 y1 centroid_x centroid_y"


def write_tile(folder: Path, tile: Tile, grid: Grid) -> None:
    image_path, mask_path, box_path = paths = _paths(folder, tile.name)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_geotiff(image_path, np.moveaxis(tile.image, -1, 0), grid.transform, grid.crs, tile.valid)
    write_geotiff(mask_path, tile.mask[None] * np.uint8(255), grid.transform, grid.crs)
    objects = np.hstack([tile.boxes, object_centroids(tile.mask)])
    np.savetxt(box_path, objects, fmt="%d %d %d %d %.2f %.2f", header=BOX_HEADER)


def read_tile(folder: Path, name: str) -> Tile:
    image_path, mask_path, box_path = _paths(folder, name)
    with _without_side_files(), open_raster(image_path) as image, open_raster(mask_path) as mask:
        pixels = np.ascontiguousarray(np.moveaxis(read_bands(image), 0, -1))
        pv, valid = read_bands(mask, 1) > 0, image.read_masks(1) > 0
    boxes = [line.split()[:4] for line in box_path.read_text(encoding="ascii").splitlines()[1:]]
    return Tile(name, pixels, pv, valid, np.array(boxes, np.float32).reshape(-1, 4))


def read_grid(folder: Path, name: str) -> Grid:
    with _without_side_files(), open_raster(_paths(folder, name)[0]) as image:
        return grid_of(image)


def _paths(folder: Path, name: str) -> tuple[Path, Path, Path]:
    return (
        folder / "images" / f"{name}.tif",
        folder / "masks" / f"{name}.tif",
        folder / "boxes" / f"{name}.txt",
    )


def _without_side_files() -> rasterio.Env:
    """Stops GDAL from listing the whole folder for every tile that it opens."""
    return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")


def write_tileset(header: TileSet, plan: pd.DataFrame, tiles: Iterable[tuple[Tile, Grid]]) -> None:
    """Fill `header.folder`. `plan` has a row per tile, with `tile, split, block, x_m, y_m`."""
    planned = plan.set_index("tile").to_dict("index")
    rows = []
    progress = f"Preparing {header.dataset}/{header.acquisition}"
    for tile, grid in tqdm(tiles, progress, total=len(plan), unit="tile", leave=False, disable=None):
        place = planned[tile.name]
        write_tile(header.folder / place["split"], tile, grid)
        corners = grid.corners(LON_LAT) if grid.crs else np.full((4, 2), np.nan)
        rows.append(
            {"tile": tile.name}
            | {column: place[column] for column in ("split", "block", "x_m", "y_m")}
            | {
                "digest": tile.digest,
                "pixel_digest": tile.pixel_digest,
                "origin_digest": tile.pixel_digest,
                "n_objects": len(tile.boxes),
                "pv_px": int(tile.mask.sum()),
                "valid_px": int(tile.valid.sum()),
            }
            | dict(zip(("west", "south"), corners.min(axis=0), strict=True))
            | dict(zip(("east", "north"), corners.max(axis=0), strict=True))
        )
    if len(rows) != len(plan):
        raise StudyError(f"The files of {header.dataset} changed while they were read. Run again.")
    pd.DataFrame(rows).sort_values("tile").to_parquet(header.folder / TABLE_FILE, index=False)
    write_json(header.folder / HEADER_FILE, {k: v for k, v in asdict(header).items() if k != "folder"})
