"""The files to map: where each lies, its pixel size, and how it becomes 8-bit RGB."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rasterio.io import DatasetReader

from pvlib_sam3.data.ground import LON_LAT, Grid, grid_of
from pvlib_sam3.data.imagery import Bands, Imagery, Stretch, common_stretch
from pvlib_sam3.data.listing import RASTER_SUFFIXES, find
from pvlib_sam3.data.rasters import open_raster, small_block_cache
from pvlib_sam3.errors import StudyError


@dataclass(frozen=True)
class Source:
    grid: Grid
    stretch: Stretch | None
    # Without its file, so that it can be pickled. Telling alpha from infrared is too slow to repeat.
    imagery: Imagery

    @contextmanager
    def open(self) -> Iterator[Imagery]:
        with small_block_cache(), open_raster(self.grid.path) as raster:
            yield _reading(self.imagery, raster)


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
                grid, dtype = grid_of(file, crs), file.dtypes[0]
                sources.append(Source(grid, None, _reading(Imagery(file, bands), None)))
            place = "a CRS" if grid.crs else "no georeference" if grid.transform.is_identity else "no CRS"
            kinds[f"{dtype} with {place}"] = path
        if len(kinds) > 1:
            mixed = " and ".join(f"{path} is {kind}" for kind, path in kinds.items())
            raise StudyError(f"{mixed}. Map them from separate folders.")
        stretch = None if dtype == "uint8" else _stretch(common_stretch(paths, bands), trained)
    return [replace(source, stretch=stretch) for source in sources]


def common_crs(sources: Sequence[Source]) -> str | None:
    """The CRS of the results: that of the files, or longitude and latitude if they differ in it."""
    systems = {source.grid.crs for source in sources}
    return systems.pop() if len(systems) == 1 else LON_LAT


def _stretch(own: Stretch, trained: Stretch | None) -> Stretch:
    """The training stretch keeps tones as the model knows them, but would blank values on another scale."""
    return trained if trained and trained[1] / 4 < own[1] < trained[1] * 2 else own


def _reading(imagery: Imagery, raster: DatasetReader | None) -> Imagery:
    imagery = copy.copy(imagery)
    imagery.raster = raster
    return imagery
