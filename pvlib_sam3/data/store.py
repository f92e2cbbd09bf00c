"""Writing the prepared tiles of one acquisition, with their table."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pandas as pd
from tqdm import tqdm

from pvlib_sam3.data.ground import LON_LAT, Grid
from pvlib_sam3.data.tile_files import write_tile
from pvlib_sam3.data.tileset import HEADER_FILE, TABLE_FILE, TileSet
from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import write_json
from pvlib_sam3.tile import Tile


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
                "origin_digest": place.get("origin_digest", tile.pixel_digest),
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
