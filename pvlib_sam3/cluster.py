"""Dask workers, local or remote. They exchange everything through work_dir, which all must see."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any, TypeVar

from pvlib_sam3.errors import StudyError

try:
    import dask.config
    import distributed
    from dask.system import CPU_COUNT
except ImportError as error:
    raise StudyError(
        'The `workers` setting needs Dask. In the checkout, run: pip install ".[dask]"'
    ) from error

TaskT = TypeVar("TaskT")


def as_finished(tasks: Mapping[Any, TaskT]) -> Iterator[TaskT]:
    """Yield each future's task as it finishes, and raise the first error."""
    for future in distributed.as_completed(tasks):
        try:
            future.result()
        except distributed.KilledWorker as error:
            raise StudyError(
                "One task has killed several workers, most likely by using up their memory. "
                "Finished work is kept: rerun with fewer or larger workers."
            ) from error
        yield tasks[future]


@contextmanager
def connect(workers: int | str, device: str = "auto") -> Iterator[Any]:
    """A client of that many local processes, of one process per local GPU ("gpus"), or of an address."""
    if isinstance(workers, str) and workers != "gpus":
        try:
            client = distributed.Client(workers)
        except OSError as error:
            raise StudyError(f"No Dask scheduler answers at {workers}.") from error
        with client:
            yield client
        return
    environments = worker_environments(workers, device)
    threads = str(max(1, CPU_COUNT // len(environments)))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = local | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.ERROR}
    specs = {
        index: {
            "cls": distributed.Nanny,
            "options": options
            | {"env": environment | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}},
        }
        for index, environment in enumerate(environments)
    }
    scheduler = {"cls": distributed.Scheduler, "options": local}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),  # it takes time from the training
        distributed.SpecCluster(specs, scheduler, silence_logs=logging.CRITICAL) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def worker_environments(workers: int | str, device: str) -> list[dict[str, str]]:
    """Each local worker's variables. They take the GPUs in turn, and each sees its own alone."""
    if isinstance(workers, int) and device not in ("auto", "cuda"):
        return [{}] * workers
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else map(str, range(count))
    gpus = [{"CUDA_VISIBLE_DEVICES": name} for name in names]
    if isinstance(workers, int):
        return list(islice(cycle(gpus or [{}]), workers))
    if not gpus:
        raise StudyError("`workers` is set to gpus, but torch sees no CUDA GPU.")
    return gpus
