"""The review sheet: each drawn cell at full detail, with what the map found in it."""

import math
from collections.abc import Sequence
from pathlib import Path

import geopandas
import numpy as np
import shapely
from affine import Affine
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from shapely.plotting import plot_polygon

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.mosaic import Source, read_mosaic

ROWS, COLUMNS = 3, 2
MAX_SIDE_PX = 800
MARGIN = 0.1  # of a cell, on each side
TASK = "In each cyan cell: remove what is not PV, mend the yellow outlines, and add what is missing."


def save_review_sheet(
    sources: Sequence[Source], cells: geopandas.GeoDataFrame, mapped: np.ndarray, path: Path
) -> None:
    crs, near = cells.crs.to_wkt(), shapely.STRtree(mapped)
    sheets = shapely.STRtree(shapely.polygons([source.grid.corners(crs) for source in sources]))
    side_m = (1 + 2 * MARGIN) * np.ptp(cells.bounds.to_numpy().reshape(-1, 2, 2), axis=1).max()
    side_px = min(math.ceil(side_m / (sources[0].grid.gsd_m() or 1)), MAX_SIDE_PX)
    with PdfPages(path, metadata={"CreationDate": None}) as pdf:
        for start in range(0, len(cells), ROWS * COLUMNS):
            figure = Figure((8.27, 11.69))
            figure.subplots_adjust(0.03, 0.02, 0.97, 0.93, 0.04, 0.1)
            figure.suptitle(TASK, fontsize=10)
            for place, cell in enumerate(cells[start : start + ROWS * COLUMNS].itertuples(), 1):
                view = cell.geometry.envelope.centroid.buffer(side_m / 2, cap_style="square")
                left, bottom, right, top = view.bounds
                grid = Grid(
                    path, side_px, side_px, Affine(side_m / side_px, 0, left, 0, -side_m / side_px, top), crs
                )
                pixels, _ = read_mosaic([sources[index] for index in sorted(sheets.query(view))], grid)
                ax = figure.add_subplot(ROWS, COLUMNS, place)
                ax.imshow(pixels, extent=(left, right, bottom, top), interpolation="none")
                for shape, colour in [
                    (cell.geometry, "cyan"),
                    *((each, "yellow") for each in mapped[near.query(view)]),
                ]:
                    plot_polygon(
                        shape, ax, add_points=False, facecolor="none", edgecolor=colour, linewidth=0.7
                    )
                ax.set(xlim=(left, right), ylim=(bottom, top))
                ax.set_title(f"Cell {cell.cell}: {cell.mapped_area_m2:,.0f} m² mapped", fontsize=9)
                ax.set_axis_off()
            pdf.savefig(figure)
