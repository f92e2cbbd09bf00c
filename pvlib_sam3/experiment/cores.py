"""A CPU's default: runs side by side, a process a core. A step is too small to share among threads."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

import loky
import psutil

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.runs import Job
from pvlib_sam3.study import Study

MIN_TILE_STEPS = 2000  # for each process, to repay its start
PROCESS_BYTES = 3e9


def processes_for(study: Study, costs: Sequence[int]) -> int:
    """How many should share runs of these costs in tile-steps. 1 means this process alone."""
    if study.backbone.family.needs_gpu or study.hardware(study.backbone.precision)[0] != "the CPU":
        return 1
    busy = min(sum(costs) // MIN_TILE_STEPS, round(sum(costs) / max(*costs, 1)))
    return max(min(loky.cpu_count(), busy, int(psutil.virtual_memory().available / PROCESS_BYTES)), 1)


def execute(jobs: Sequence[Job], processes: int) -> Iterator[Job]:
    """Yield each job as it finishes. They start in order, but never before their source has finished."""
    threads = str(max(loky.cpu_count() // processes, 1))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    pool = loky.ProcessPoolExecutor(processes, initializer=_allow_growth, env=environment)
    waiting, unfinished = list(jobs), {job.key for job in jobs}
    running: dict[Future, Job] = {}
    try:
        while unfinished:
            ready = [job for job in waiting if not (job.source and job.source.key in unfinished)]
            for job in ready[: processes - len(running)]:
                waiting.remove(job)
                running[pool.submit(execute_job, job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                unfinished.remove(running[future].key)
                yield running.pop(future)
    except loky.BrokenProcessPool as error:
        raise StudyError(
            "A process of the grid died, most likely for lack of memory. Finished work is kept: "
            "rerun, with workers=1 if it happens again."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _allow_growth() -> None:
    """loky would take a loaded model for a memory leak, and start the process again."""
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf


def execute_job(job: Job, source_is_done: None = None) -> None:
    from pvlib_sam3.experiment.worker import execute  # only the workers need torch

    execute(job)
