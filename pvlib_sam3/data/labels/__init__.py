"""An acquisition's labels, understood once over all its files. Each format has a module."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from pvlib_sam3.data.ground import Grid
from pvlib_sam3.data.labels.drawn import read_drawing
from pvlib_sam3.data.labels.masks import Legend, MaskFile
from pvlib_sam3.data.labels.shapes import BOX, OUTLINE, PolygonLabels
from pvlib_sam3.data.listing import NO_PV, RASTER_SUFFIXES, STEM, Pair
from pvlib_sam3.data.manifest import Acquisition
from pvlib_sam3.errors import StudyError


class Annotator:
    """The files of one entry of `labels`. `classes` are the names, codes and colours that occur in them."""

    def __init__(
        self, pairs: Sequence[Pair], grids: Sequence[Grid], acquisition: Acquisition, index: int
    ) -> None:
        self.acquisition, self.pattern = acquisition, acquisition.labels[index]
        self.grids = {pair.name: grid for pair, grid in zip(pairs, grids, strict=True)}
        self.classes: set[str] = set()
        self.masks: dict[str, Path] = {}
        drawn: dict[Path, list[str]] = {}
        for pair in pairs:
            for path in pair.labels[index]:
                if path.suffix.lower() not in RASTER_SUFFIXES:
                    drawn.setdefault(path, []).append(pair.name)
                elif STEM not in self.pattern and len(pairs) > 1:
                    raise StudyError(f"{path} is one mask for {len(pairs)} images. Put {STEM} in `labels`.")
                else:
                    self.masks[pair.name] = path
        if self.masks:
            self.legend = Legend(
                {path: self.grids[name] for name, path in self.masks.items()}, acquisition.classes
            )
            self.classes |= self.legend.classes
        self.polygons = self._polygons(drawn) if drawn else {}

    @contextmanager
    def open(self, image: str) -> Iterator[MaskFile | PolygonLabels]:
        if image in self.masks:
            with closing(MaskFile(self.masks[image], self.grids[image], self.legend)) as mask:
                yield mask
        else:
            yield self.polygons.get(image) or PolygonLabels([], [])

    def _polygons(self, files: dict[Path, list[str]]) -> dict[str, PolygonLabels]:
        acquisition = self.acquisition
        drawing = read_drawing(files, self.grids, acquisition.layer, acquisition.class_column)
        strict = acquisition.missing_labels == "error"
        for path, names in files.items():
            if (unlisted := [name for name in names if name not in drawing.shapes]) and (
                strict or not drawing.shapes
            ):
                raise StudyError(
                    f"{path} does not list {self.grids[unlisted[0]].path}. Add it, "
                    f"or {NO_PV} if only images without PV are left out."
                )
        if strict and not self.masks and not any(drawing.shapes.values()):
            raise StudyError(
                f"Nothing is drawn on these images in {self.pattern}. Export the labels again, "
                f"or {NO_PV} if the imagery holds no PV."
            )
        column, pv, holes = drawing.classes(
            self.pattern, acquisition.classes, acquisition.holes, acquisition.class_column
        )
        self.classes |= drawing.values().get(column, set())
        labels = {}
        for name, shapes in drawing.shapes.items():
            cut = [shape for shape in shapes if shape.attributes.get(column) in holes]
            kept = [
                shape
                for shape in shapes
                if (kind := shape.attributes.get(column)) not in holes and (not pv or kind in pv)
            ]
            self._check_forms(drawing.files[name], {shape.form for shape in kept})
            labels[name] = PolygonLabels(*([shape.geometry for shape in each] for each in (kept, cut)))
        for path, names in files.items():
            own = [name for name in names if drawing.files.get(name) == path and len(labels[name].pv)]
            if own and not any(labels[name].touches(self.grids[name]) for name in own):
                raise StudyError(
                    f"No polygon of {path} lies on {self.grids[own[0]].path}. Check their coordinates."
                )
        return labels

    def _check_forms(self, path: Path, forms: set[str]) -> None:
        if others := forms - {OUTLINE, BOX}:
            raise StudyError(
                f"{path} marks PV with a {min(others)}. Labels must be outlines: remove or redraw it."
            )
        if BOX in forms and not self.acquisition.boxes_are_outlines:
            raise StudyError(
                f"{path} marks PV with boxes, which hold more than PV. Make outlines of them with "
                "`pvlib-sam3 label`. If they fit, set `boxes_are_outlines: true` in the manifest, or pass "
                "--boxes-are-outlines."
            )


class Vote:
    """Several annotators' labels of one image, open for reading."""

    def __init__(self, annotators: Sequence[Annotator], image: str, files: ExitStack) -> None:
        self.labels = [files.enter_context(annotator.open(image)) for annotator in annotators]

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """PV is what more than half of the annotators marked, on pixels that all of them labelled."""
        marked, labelled = zip(*(labels.read(window) for labels in self.labels), strict=True)
        votes = np.add.reduce(marked, dtype=np.uint16)
        return votes > len(self.labels) // 2, np.logical_and.reduce(labelled)
