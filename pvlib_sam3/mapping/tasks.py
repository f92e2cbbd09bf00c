"""Mapping chunks into their files, in this process or on Dask."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pvlib_sam3.mapping.chunks import Chunk
from pvlib_sam3.mapping.inference import predict_chunk
from pvlib_sam3.mapping.network import Network, Predict
from pvlib_sam3.mapping.outlines import trace
from pvlib_sam3.mapping.pixels import part_of
from pvlib_sam3.mapping.store import is_whole, write_chunk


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


def complete(tasks: Sequence[Task], network: Network, workers: int | str | None) -> None:
    """Run the tasks whose files are missing or damaged."""
    pending = [task for task in tasks if not is_whole(task.path)]
    if not pending:
        return
    total, left = (sum(task.chunk.windows for task in group) for group in (tasks, pending))
    with tqdm(desc="Mapping", total=total, initial=total - left, unit=" windows", mininterval=2) as bar:
        for task in _run_on_cluster(pending, network, workers) if workers else _run_here(pending, network):
            bar.update(task.chunk.windows)


def _run_here(tasks: Sequence[Task], network: Network) -> Iterator[Task]:
    predict = network.load()
    for task in tasks:
        task.run(predict)
        yield task


def _run_on_cluster(tasks: Sequence[Task], network: Network, workers: int | str) -> Iterator[Task]:
    from pvlib_sam3.experiment.cluster import as_finished, connect  # Dask is an extra

    run = uuid.uuid4().hex
    with connect(workers) as client:
        yield from as_finished(
            {client.submit(_run_on_worker, task, network, run, pure=False): task for task in tasks}
        )


def _run_on_worker(task: Task, network: Network, run: str) -> None:
    task.run(_load_once(network, run))


@lru_cache(maxsize=1)
def _load_once(network: Network, run: str) -> Predict:
    """Keyed by `run` too, since a worker may outlive it and be asked for another device."""
    return network.load()
