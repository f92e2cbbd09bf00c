"""What ties the stages together: the phrase that selection hands on, and which external sets are here."""

from pvlib_sam3.analysis.selection import phrase_scores
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import DataAbsent
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.jobs import Job, bind
from pvlib_sam3.experiment.plan import Run, grid_runs, selection_runs
from pvlib_sam3.experiment.records import collect
from pvlib_sam3.phrases.candidates import kept_phrases
from pvlib_sam3.settings import SEED_PHRASE
from pvlib_sam3.study import Study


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


def check_designs(study: Study) -> None:
    """Raise now what an external set or a grid would raise only after hours of training."""
    _, absent = external_sets(study)
    for design in study.designs:
        runs = grid_runs(study, design, SEED_PHRASE)
        if design.name not in absent:
            bind(study, runs, fingerprint="")  # which refuses a transfer source that leaks
