"""A finished chunk on disk. Workers and reruns exchange nothing else."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import shapely

from pvlib_sam3.files import atomic
from pvlib_sam3.mapping.outlines import Outlines

FORMAT = 1


def write_chunk(path: Path, outlines: Outlines, mapped_m2: float, probability: np.ndarray | None) -> None:
    blobs = shapely.to_wkb(outlines.geometry)
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(
            file,
            wkb=np.frombuffer(b"".join(blobs), np.uint8),
            wkb_sizes=np.array([len(blob) for blob in blobs], int),
            area_m2=outlines.area_m2,
            confidence=outlines.confidence,
            mapped_m2=mapped_m2,
            # Further digits say nothing, and would not compress.
            probability=np.empty(0) if probability is None else probability.round(3),
        )


def is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error):
        return False


def read_outlines(path: Path) -> tuple[Outlines, float]:
    """The chunk's objects, and its mapped ground in square metres."""
    with np.load(path) as arrays:
        blobs = np.split(arrays["wkb"], arrays["wkb_sizes"].cumsum())[:-1]
        geometry = shapely.from_wkb(np.array([blob.tobytes() for blob in blobs], object))
        return Outlines(geometry, arrays["area_m2"], arrays["confidence"]), float(arrays["mapped_m2"])


def read_probability(path: Path) -> np.ndarray:
    with np.load(path) as arrays:
        return arrays["probability"]
