"""An audit's folder: the drawn cells, the polygons to correct, a review sheet, and then the totals."""

import json
import math
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import shapely

from pvlib_sam3.audit import estimator
from pvlib_sam3.audit.cells import equal_area_crs, installations_of, lay_cells, tally
from pvlib_sam3.audit.sheet import save_review_sheet
from pvlib_sam3.data.imagery import Bands
from pvlib_sam3.data.labels.shapes import polygon_parts
from pvlib_sam3.data.labels.vectors import read_layer
from pvlib_sam3.data.mosaic import open_sources
from pvlib_sam3.errors import StudyError, check_format
from pvlib_sam3.files import atomic_folder, check_new, sha256, write_json
from pvlib_sam3.mapping.installations import encoded
from pvlib_sam3.mapping.network import AUDIT_CELL_M, AUDIT_CELLS, DEFAULTS

FORMAT = 1
MAX_SAMPLE = 2000
DESIGN, CELLS, CORRECTED, SHEET = "design.json", "cells.gpkg", "corrected.gpkg", "review.pdf"
_USUAL = {"area_m2": 30.0, "count": 1.0}  # a house's array, where a map has none to go by
_MOST_ASTRAY = 0.01  # of the mapped area: straightened outlines reach a little past the imagery's edge


def draw_audit(
    installations: str | Path,
    raster: str | Path,
    out: str | Path,
    *,
    cells: int = AUDIT_CELLS,
    cell_m: float = AUDIT_CELL_M,
    seed: int = 0,
    crs: str | None = None,
    bands: Bands | None = None,
) -> geopandas.GeoDataFrame:
    """Draw cells of the imagery that a map was made of, into the new folder `out`. Returns the cells."""
    path, raster, out = (Path(each).expanduser() for each in (installations, raster, out))
    if not (estimator.MIN_CELLS <= cells <= MAX_SAMPLE and 1 <= cell_m <= 1000 and seed >= 0):
        raise StudyError(
            f"Give {estimator.MIN_CELLS} to {MAX_SAMPLE:,} cells of 1 to 1,000 m, and a seed of 0 or more."
        )
    check_new(out)
    sources = open_sources(raster, bands, crs)
    if not sources[0].grid.crs:
        raise StudyError(f"{raster} has no CRS to lay cells in. Georeference it, or give --crs.")
    metres = equal_area_crs(sources[0].grid)
    table, mapped = _read_polygons(path, metres)
    frame = lay_cells([source.grid for source in sources], metres, cell_m)
    held = tally(frame, mapped)
    if held.area_m2.sum() < (1 - _MOST_ASTRAY) * shapely.area(mapped).sum():
        raise StudyError(f"Some of {path} lies outside {raster}. Name all the imagery that was mapped.")
    ground = shapely.area(frame) / cell_m**2
    chance = estimator.chances(held.area_m2.to_numpy(), cells, ground)
    drawn = estimator.draw(chance, np.random.default_rng(seed))
    sample = geopandas.GeoDataFrame(
        held.iloc[drawn].add_prefix("mapped_").assign(chance=chance[drawn]), geometry=frame[drawn], crs=metres
    ).reset_index(drop=True)
    sample.insert(0, "cell", sample.index + 1)
    to_correct = table.iloc[np.unique(table.to_crs(metres).sindex.query(sample.geometry, "intersects")[1])]
    stated = table.iloc[0] if len(table) else {}
    with atomic_folder(out.resolve()) as partial:
        (partial / CELLS).write_bytes(encoded(sample.to_crs(table.crs), "GPKG", "cells"))
        (partial / CORRECTED).write_bytes(encoded(to_correct[["geometry"]], "GPKG", "corrected"))
        save_review_sheet(sources, sample, mapped, partial / SHEET)
        design = {
            "format": FORMAT,
            "model": str(stated.get("model", "not recorded")),
            "seed": seed,
            "cell_m": cell_m,
            "all_cells": len(frame),
            "map": {
                name: estimator.Map.of(held[name].to_numpy(), chance, usual, ground)._asdict()
                for name, usual in _USUAL.items()
            },
            "kwp_per_m2": float(stated.get("kwp_per_m2", DEFAULTS.kwp_per_m2)),
            "uncorrected_sha256": sha256(partial / CORRECTED),
            "crs": metres,
            # Here too, as the layer can be edited by mistake.
            "cells": sample.to_wkt(rounding_precision=-1).to_dict("list"),
        }
        write_json(partial / DESIGN, design)
    return sample.to_crs(table.crs)


def audit_totals(
    folder: str | Path,
    corrected: str | Path | None = None,
    *,
    unchanged: bool = False,
    layer: str | None = None,
) -> dict[str, Any]:
    """Area, count and kWp with 95% intervals, from all PV in the audit's cells.

    That is in the folder's corrected.gpkg, or in `corrected`. `unchanged` says that a review found no fault.
    """
    folder = Path(folder).expanduser()
    try:
        design = json.loads((folder / DESIGN).read_bytes())
    except (OSError, ValueError) as error:
        raise StudyError(
            f"{folder} has no readable {DESIGN}. Name a folder that `audit draw` made."
        ) from error
    check_format(folder, design.get("format"), FORMAT)
    path = Path(corrected or folder / CORRECTED).expanduser()
    _, true = _read_polygons(path, design["crs"], layer)
    if not unchanged and sha256(path) == design["uncorrected_sha256"]:
        raise StudyError(
            f"{path} is as it was drawn. Correct it in every cell, then save and close it. If you have "
            "looked at them all and found no fault, pass --unchanged."
        )
    cells = design["cells"]
    found = tally(shapely.from_wkt(cells["geometry"]), true)
    if len(true) and not found.area_m2.any():
        raise StudyError(
            f"No polygon of {path} lies in the audit's cells. Check that it is this audit's, and its CRS."
        )

    def shown(name: str, factor: float = 1) -> dict[str, float]:
        whole = estimator.Map(**design["map"][name])
        total = estimator.total(
            whole, np.array(cells[f"mapped_{name}"]), found[name].to_numpy(), np.array(cells["chance"])
        )
        return {
            key: round(value * factor, 1)
            for key, value in (total._asdict() | {"mapped": whole.total}).items()
        }

    return {
        "audited": True,
        "installations": shown("count"),
        "area_m2": shown("area_m2"),
        "kwp": shown("area_m2", design["kwp_per_m2"]),
        "level": estimator.LEVEL,
        "cells": len(found),
    } | {key: design[key] for key in ("all_cells", "cell_m", "seed", "kwp_per_m2", "model")}


def _read_polygons(
    path: Path, crs: str, layer: str | None = None
) -> tuple[geopandas.GeoDataFrame, np.ndarray]:
    """A layer as it is, and its installations in `crs`."""
    if not path.is_file():
        raise StudyError(f"{path} does not exist. Name a GIS file of polygons.")
    table = read_layer(path, layer)
    if not table.crs:
        raise StudyError(f"{path} states no CRS. Save it with one.")
    table = table[~(shapely.is_missing(table.geometry.array) | table.is_empty)]
    if (shapely.get_dimensions(table.geometry.array) < 2).any():
        raise StudyError(f"{path} holds points or lines. Turn them into outlines with `pvlib-sam3 label`.")
    placed = table.geometry.to_crs(crs)
    if len(placed) and not math.isfinite(placed.total_bounds.sum()):
        raise StudyError(f"{path} lies outside the range of its CRS. Correct that.")
    parts, owners = polygon_parts(placed.to_numpy())
    return table, installations_of(parts, owners)
