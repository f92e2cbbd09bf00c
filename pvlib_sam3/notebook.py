"""The first step of every notebook that trains or scores."""

from pathlib import Path

from pvlib_sam3.data.describe import describe
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.report.writer import Report
from pvlib_sam3.results import save_acquisitions
from pvlib_sam3.study import Study, load_study


def open_study(study_file: str | Path, out: str | Path) -> tuple[Study, Report]:
    """Prepares and describes the primary data, so that a notebook that runs alone still names it rightly."""
    study = load_study(study_file)
    save_acquisitions(out, "primary", describe(prepare(study, study.data)))
    return study, Report(out, study)
