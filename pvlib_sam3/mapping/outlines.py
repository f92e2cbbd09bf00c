"""Probabilities to outlines. They stay in whole canvas pixels, where seams meet exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes
from rasterio.windows import Window

from pvlib_sam3.data.objects import label_objects, linked_groups

THRESHOLD = 0.5


@dataclass(frozen=True)
class Outlines:
    """One entry in each array for each 8-connected object."""

    geometry: np.ndarray
    area_m2: np.ndarray
    confidence: np.ndarray  # the mean probability


def trace(probability: np.ndarray, window: Window, pixel_m2: float) -> Outlines:
    mask = probability > THRESHOLD
    labels, count = label_objects(mask)
    pieces: list[list[shapely.Polygon]] = [[] for _ in range(count)]
    if count:
        # Traced 4-connected, since a ring that crosses itself at a pixel's corner is not valid.
        shift = Affine.translation(window.col_off, window.row_off)
        for piece, label in shapes(labels, mask, connectivity=4, transform=shift):
            pieces[int(label) - 1].append(shapely.geometry.shape(piece))
    owner = labels[mask] - 1
    sizes_px = np.bincount(owner)
    geometry = [own[0] if len(own) == 1 else shapely.MultiPolygon(own) for own in pieces]
    confidence = np.bincount(owner, probability[mask]) / sizes_px
    return Outlines(np.array(geometry, object), sizes_px * pixel_m2, confidence)


def join(chunks: Sequence[Outlines]) -> Outlines:
    """Unite the parts that touch across chunks, along an edge or at a corner."""
    parts = np.concatenate([chunk.geometry for chunk in chunks])
    parts_m2 = np.concatenate([chunk.area_m2 for chunk in chunks])
    confidence = np.concatenate([chunk.confidence for chunk in chunks])
    home = np.repeat(np.arange(len(chunks)), [len(chunk.geometry) for chunk in chunks])
    near = shapely.STRtree(parts).query(parts).T
    near = near[home[near[:, 0]] < home[near[:, 1]]]
    owner = linked_groups(len(parts), near[shapely.intersects(*parts[near.T])])
    area_m2 = np.bincount(owner, parts_m2)
    members: list[list[shapely.Geometry]] = [[] for _ in area_m2]
    for part, index in zip(parts, owner, strict=True):
        members[index].append(part)
    geometry = [own[0] if len(own) == 1 else shapely.union_all(own) for own in members]
    return Outlines(np.array(geometry, object), area_m2, np.bincount(owner, confidence * parts_m2) / area_m2)
