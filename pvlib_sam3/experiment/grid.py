"""Running a study's stages to completion, skipping the runs that are done."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from pvlib_sam3.analysis.effects import phrase_scores
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.splits import lacks_intervals
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import DataAbsent
from pvlib_sam3.experiment import cores
from pvlib_sam3.experiment.keys import Footing, check_hardware, footing
from pvlib_sam3.experiment.phrases import kept_phrases
from pvlib_sam3.experiment.plan import Run, control_runs, grid_runs, selection_runs
from pvlib_sam3.experiment.runs import Job, bind, collect, cost, is_done, with_sources
from pvlib_sam3.method import Loss, loss_of
from pvlib_sam3.recipes import SEED_PHRASE
from pvlib_sam3.study import Study

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"


def run_grid(study: Study, runs: Sequence[Run], loss: Callable | Loss | None = None) -> list[Job]:
    """The finished jobs, in the order of `runs`. With nothing left to do, no model is loaded.

    `loss(logits, mask, valid, recipe)` stands in for `segmentation_loss`, and a changed one makes new runs.
    """
    if not runs:
        return []
    jobs = bind(study, runs, footing(study), loss_of(loss))
    pending = [job for job in with_sources([job for job in jobs if not is_done(job)]) if not is_done(job)]
    if not pending:
        return jobs
    check_hardware(study, any(job.run.trains for job in pending))
    costs = [cost(study, job.run) for job in pending]
    with progress_bar(sum(costs), f"0/{len(pending)} runs") as bar:
        if study.workers:
            finished = _execute_on_cluster(pending, study.workers, study.device)
        elif (processes := cores.processes_for(study, costs)) > 1:
            finished = cores.execute(pending, processes)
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


def candidate_runs(study: Study) -> list[Run]:
    return selection_runs(study, kept_phrases(study)) if study.selection else []


def chosen_phrase(study: Study) -> str:
    """The study's fixed phrase, or the winner of selection, whose runs are done first if they are not yet."""
    if study.phrase or study.selection is None:
        return study.phrase or SEED_PHRASE
    return winner(run_grid(study, candidate_runs(study)))


def winner(selection_jobs: list[Job]) -> str:
    scores, _ = collect(selection_jobs)
    return phrase_scores(scores).phrase[0]


def external_sets(study: Study) -> tuple[dict[str, list[TileSet]], dict[str, str]]:
    """The tiles of each external set that is here, and how to get each that is not."""
    present, absent = {}, {}
    for design in study.external:
        try:
            present[design.name] = prepare(study, design)
        except DataAbsent as error:
            absent[design.name] = str(error)
    return present, absent


def check_study(study: Study) -> list[str]:
    """Raise now what would be raised only after hours of training, and say what computes.

    Returns a sentence, with the remedy, for each data set whose test can give no interval.
    """
    present, absent = external_sets(study)
    for design in study.designs:
        runs = grid_runs(study, design, SEED_PHRASE)
        if design.name not in absent:
            bind(study, runs, Footing("", ""))  # which refuses a transfer source that leaks
    bind(study, control_runs(study, SEED_PHRASE, list(present)), Footing("", ""))
    tilesets = [tiles for each in (prepare(study, study.data), *present.values()) for tiles in each]
    notes = [
        note for tiles in tilesets if tiles.origin == tiles.acquisition and (note := lacks_intervals(tiles))
    ]
    for note in notes:
        print(note, file=sys.stderr)
    check_hardware(study, trains=False)
    return notes


def _execute_on_cluster(jobs: Sequence[Job], workers: int | str, device: str) -> Iterator[Job]:
    """Yield each job as it finishes. `jobs` lists sources first.

    Earlier jobs get higher priority, so the workers pass through the acquisitions together: they share
    the encoding of each, and the feature cache has to hold only one.
    """
    from pvlib_sam3.cluster import as_finished, connect  # Dask is an extra

    with connect(workers, device) as client:
        futures: dict[str, Any] = {}
        for position, job in enumerate(jobs):
            source = futures.get(job.source.key) if job.source else None
            futures[job.key] = client.submit(cores.execute_job, job, source, pure=False, priority=-position)
        yield from as_finished(dict(zip(futures.values(), jobs, strict=True)))
