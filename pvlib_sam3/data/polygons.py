"""Polygon labels, burnt into masks a window at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window

from pvlib_sam3.data.annotations import Shape, read_coco, read_json, read_labelme, read_yolo
from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.listing import RASTER_SUFFIXES, STEM, Pair, name_key
from pvlib_sam3.data.manifest import Acquisition
from pvlib_sam3.data.vectors import VectorFile
from pvlib_sam3.errors import StudyError


class PolygonLabels:
    """One annotator's polygons on one image, in its pixel coordinates."""

    def __init__(self, pv: Sequence[shapely.Geometry], holes: Sequence[shapely.Geometry]) -> None:
        self.pv, self.holes = shapely.STRtree(_repaired(pv)), shapely.STRtree(_repaired(holes))

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) bool twice: the PV, and the pixels that were labelled, which is all of them."""
        mask = _burn(self.pv, window) & ~_burn(self.holes, window)
        return mask, np.ones_like(mask)

    def touches(self, grid: Grid) -> bool:
        return len(self.pv.query(shapely.box(0, 0, grid.width, grid.height), "intersects")) > 0


def load_polygons(
    pairs: Sequence[Pair], grids: Sequence[Grid], acquisition: Acquisition
) -> dict[tuple[str, int], PolygonLabels]:
    """The labels of each image name and annotator number, except those that are mask rasters."""
    labels = {}
    for annotator, pattern in enumerate(acquisition.labels):
        images: dict[Path | None, list[tuple[Pair, Grid]]] = {}
        for pair, grid in zip(pairs, grids, strict=True):
            images.setdefault(pair.labels[annotator], []).append((pair, grid))
        shapes: dict[str, list[Shape]] = {}
        for path, covered in images.items():
            if path is None:
                shapes |= {pair.name: [] for pair, _ in covered}
            elif path.suffix.lower() not in RASTER_SUFFIXES:
                shapes |= _read_shapes(path, covered, acquisition)
            elif len(covered) > 1:
                raise StudyError(f"{path} is one mask for {len(covered)} images. Put {STEM} in `labels`.")
        found = {kind for drawn in shapes.values() for kind, _ in drawn}
        pv, holes = _pv_classes(found, acquisition, pattern), set(map(name_key, acquisition.holes))
        for name, drawn in shapes.items():
            labels[name, annotator] = PolygonLabels(
                [outline for kind, outline in drawn if kind in pv],
                [outline for kind, outline in drawn if kind in holes],
            )
        for path, covered in images.items():
            placed = [(labels[p.name, annotator], grid) for p, grid in covered if p.name in shapes]
            if any(len(on.pv.geometries) for on, _ in placed) and not any(on.touches(g) for on, g in placed):
                raise StudyError(
                    f"No polygon of {path} lies on {covered[0][0].image}. Check their coordinates."
                )
    return labels


def _read_shapes(
    path: Path, covered: list[tuple[Pair, Grid]], acquisition: Acquisition
) -> dict[str, list[Shape]]:
    """One file's shapes for each of the images that it labels."""
    suffix = path.suffix.lower()
    document = read_json(path) if suffix == ".json" else {}
    if "annotations" in document:
        return read_coco(path, document, covered, acquisition.missing_labels == "no_pv")
    if suffix == ".txt" or "shapes" in document:
        if len(covered) > 1:
            raise StudyError(f"{path} labels one image, not {len(covered)}. Put {STEM} in `labels`.")
        pair, grid = covered[0]
        return {pair.name: read_labelme(path, document, grid) if document else read_yolo(path, grid)}
    vectors = VectorFile(path, acquisition.layer, acquisition.class_column)
    shapes = {pair.name: vectors.shapes_on(grid) for pair, grid in covered}
    if not any(shapes.values()) and (len(vectors) or len(covered) > 1):
        raise StudyError(
            f"None of the {len(vectors)} polygons in {path} lies on the imagery ({covered[0][0].image}). "
            "Check that both state the right CRS and cover the same place."
        )
    return shapes


def _pv_classes(found: set[str], acquisition: Acquisition, pattern: str) -> set[str]:
    found = found - set(map(name_key, acquisition.holes))
    named = set(map(name_key, acquisition.classes))
    if found == {""} and named:
        raise StudyError(
            f"Name the attribute of {pattern} that holds the classes, with `class_column` or --class-column."
        )
    if (found and not found & named) if named else len(found) > 1:
        raise StudyError(
            f"The labels at {pattern} have the classes {', '.join(sorted(found)[:10])}. "
            "List those that mean PV under `classes` in the manifest, or with --class."
        )
    return named or found


def _repaired(outlines: Sequence[shapely.Geometry]) -> np.ndarray:
    valid = shapely.make_valid(np.array(outlines, object), method="structure", keep_collapsed=False)
    return valid[~shapely.is_empty(valid)]


def _burn(tree: shapely.STRtree, window: Window) -> np.ndarray:
    """The pixels whose centres lie in a polygon."""
    column, row, width, height = window.flatten()
    near = tree.geometries[tree.query(shapely.box(column, row, column + width, row + height))]
    if not len(near):
        return np.zeros((height, width), bool)
    # Half a pixel of offset on both sides: rasterio takes an identity transform for a missing one.
    shifted = shapely.transform(near, lambda points: points + 0.5)
    transform = Affine.translation(column + 0.5, row + 0.5)
    return rasterize(shifted, (height, width), transform=transform, dtype="uint8") > 0
