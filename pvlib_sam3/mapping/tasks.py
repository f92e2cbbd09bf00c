"""Mapping chunks into files, in this process or on Dask. Workers and reruns exchange nothing else."""

import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from tqdm import tqdm

from pvlib_sam3.data.ground import part_of
from pvlib_sam3.files import atomic
from pvlib_sam3.mapping.chunks import Chunk, predict_chunk
from pvlib_sam3.mapping.installations import Outlines, trace
from pvlib_sam3.mapping.network import Network, Predict
from pvlib_sam3.study import Machine

FORMAT = 4  # raise it whenever the same inputs would give other chunks


@dataclass(frozen=True)
class Task:
    chunk: Chunk
    path: Path
    keep_probability: bool

    def run(self, predict: Predict) -> None:
        canvas, core = self.chunk.canvas, self.chunk.core
        probability = predict_chunk(self.chunk, predict)
        # Measured for each chunk: in degrees or Web Mercator, pixels change size across a large canvas.
        pixel_m2 = (part_of(canvas.grid, core).gsd_m() or canvas.gsd_m) ** 2
        mapped_m2 = np.count_nonzero(np.isfinite(probability)) * pixel_m2
        kept = probability if self.keep_probability else None
        write_chunk(self.path, trace(probability, core, pixel_m2), mapped_m2, kept)


def complete(tasks: Sequence[Task], network: Network, machine: Machine) -> None:
    """Run the tasks whose files are missing or damaged."""
    pending = [task for task in tasks if not is_whole(task.path)]
    if not pending:
        return
    total, left = (sum(task.chunk.windows for task in group) for group in (tasks, pending))
    with tqdm(desc="Mapping", total=total, initial=total - left, unit=" windows", mininterval=2) as bar:
        for task in (_run_on_cluster if machine.workers else _run_here)(pending, network, machine):
            bar.update(task.chunk.windows)


def _run_here(tasks: Sequence[Task], network: Network, machine: Machine) -> Iterator[Task]:
    predict = network.load()
    for task in tasks:
        task.run(predict)
        yield task


def _run_on_cluster(tasks: Sequence[Task], network: Network, machine: Machine) -> Iterator[Task]:
    from pvlib_sam3.cluster import as_finished, connect  # Dask is an extra

    run = uuid.uuid4().hex
    with connect(machine.workers or 1, machine.device) as client:
        yield from as_finished(
            {client.submit(_run_on_worker, task, network, run, pure=False): task for task in tasks}
        )


def _run_on_worker(task: Task, network: Network, run: str) -> None:
    task.run(_load_once(network, run))


@lru_cache(maxsize=1)
def _load_once(network: Network, run: str) -> Predict:
    """Keyed by `run` too, since a worker may outlive it and be asked for another device."""
    return network.load()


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
