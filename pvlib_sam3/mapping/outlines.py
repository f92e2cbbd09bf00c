"""From a staircase of pixels to an outline that a person can edit: few corners, and the same area."""

import numpy as np
import shapely

AREA_TOLERANCE = 0.01
SPECK_SHARE = 0.05  # a smaller piece or hole is dropped
_RECTANGLE_PX = 0.4  # how far an outline may lie from its rectangle on average
_RECTANGLE_IOU = 0.9  # or else how alike the two must be
_STRAY_PX, _STRAY_SHARE = 1.4, 0.1  # how far a side may stray: in pixels, or of the object's breadth
_MITRE = {"join_style": "mitre", "mitre_limit": 3}


def simplified(geometries: np.ndarray) -> np.ndarray:
    """Of valid polygons and multipolygons in pixels. One that cannot keep its area stays as it is."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    whole = shapely.area(geometries)
    largest = np.zeros(len(geometries))
    np.maximum.at(largest, owners, shapely.area(parts))
    kept = shapely.area(parts) >= SPECK_SHARE * largest[owners]
    parts, owners = _without_pinholes(parts[kept]), owners[kept]
    area = shapely.area(parts) * (whole / np.bincount(owners, shapely.area(parts)))[owners]
    plain = _with_area(shapely.oriented_envelope(parts), area)
    shared = shapely.area(shapely.intersection(parts, plain))
    astray = 2 * (area - shared)
    is_rough = (astray > _RECTANGLE_PX * shapely.length(plain)) & (
        shared < _RECTANGLE_IOU * (2 * area - shared)
    )
    plain[is_rough] = _with_area(_straightened(parts[is_rough]), area[is_rough])
    joined = united(plain, owners)
    fits = np.isclose(shapely.area(joined), whole, rtol=AREA_TOLERANCE, atol=0)
    return np.where(fits & shapely.is_valid(joined), joined, geometries)


def _without_pinholes(parts: np.ndarray) -> np.ndarray:
    for index in np.flatnonzero(shapely.get_num_interior_rings(parts)):
        part = parts[index]
        holes = [ring for ring in part.interiors if shapely.Polygon(ring).area >= SPECK_SHARE * part.area]
        parts[index] = shapely.Polygon(part.exterior, holes)
    return parts


def _straightened(parts: np.ndarray) -> np.ndarray:
    breadth = 4 * shapely.area(parts) / shapely.length(parts)
    return shapely.simplify(parts, np.maximum(_STRAY_PX, _STRAY_SHARE * breadth))


def _with_area(polygons: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Each with its sides moved in or out, all by as much, until it has that area."""
    distance, moved = np.zeros(len(polygons)), polygons
    for _ in range(3):
        distance += (area - shapely.area(moved)) / np.maximum(shapely.length(moved), 1)
        moved = shapely.buffer(polygons, distance.round(5), **_MITRE)  # GEOS can fail on a hair's breadth
    return moved


def united(parts: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """One geometry for each number from 0 in `owners`: the union of its parts."""
    members: list[list[shapely.Geometry]] = [[] for _ in range(owners.max(initial=-1) + 1)]
    for part, owner in zip(parts, owners, strict=True):
        members[owner].append(part)
    return np.array([own[0] if len(own) == 1 else shapely.union_all(own) for own in members], object)
