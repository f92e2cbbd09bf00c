"""Running a list of runs to completion, skipping those that are done."""

from collections.abc import Iterator, Sequence

from tqdm import tqdm

from pvlib_sam3.experiment.jobs import Job, bind, cost, with_sources
from pvlib_sam3.experiment.plan import Run
from pvlib_sam3.experiment.records import is_done
from pvlib_sam3.models.checkpoints import fingerprint
from pvlib_sam3.study import Study

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"


def run_grid(study: Study, runs: Sequence[Run]) -> list[Job]:
    """The finished jobs, in the order of `runs`. With nothing left to do, not even torch is imported."""
    if not runs:
        return []
    jobs = bind(study, runs, fingerprint(study.backbone, study.work_dir))
    pending = [job for job in with_sources([job for job in jobs if not is_done(job)]) if not is_done(job)]
    if not pending:
        return jobs
    with progress_bar(sum(cost(study, job.run) for job in pending), f"0/{len(pending)} runs") as bar:
        if study.workers:
            from pvlib_sam3.experiment.cluster import execute_on_cluster

            finished = execute_on_cluster(pending, study.workers)
        else:
            finished = _execute_here(pending, bar)
        spent = 0
        for count, job in enumerate(finished, 1):
            spent += cost(study, job.run)
            bar.set_description_str(f"{count}/{len(pending)} runs", refresh=False)
            bar.update(spent - bar.n)
    return jobs


def progress_bar(total: int, description: str) -> tqdm:
    """Plain text on standard error, which both a terminal and Jupyter show."""
    return tqdm(total=total, desc=description, bar_format=_BAR, mininterval=2, smoothing=0, ncols=80)


def _execute_here(jobs: Sequence[Job], bar: tqdm) -> Iterator[Job]:
    from pvlib_sam3.experiment.worker import execute

    for job in jobs:
        execute(job, bar.update)
        yield job
