"""The first step of every notebook that trains or scores."""

import warnings
from pathlib import Path

import pandas as pd

from pvlib_sam3.data.describe import describe
from pvlib_sam3.data.manifest import load_manifest
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.report.writer import Report
from pvlib_sam3.results import Role, save_acquisitions
from pvlib_sam3.study import Study, load_study


def open_study(study_file: str | Path, out: str | Path) -> tuple[Study, Report]:
    """Prepares and describes the primary data, so that a notebook that runs alone still names it rightly."""
    warnings.filterwarnings("ignore", "IProgress not found")  # our progress bars are text, and need no widget
    study = load_study(study_file)
    record_acquisitions(out, "primary", study, prepare(study, study.data))
    return study, Report(out, study)


def record_acquisitions(out: str | Path, role: Role, study: Study, tilesets: list[TileSet]) -> None:
    """Save each acquisition's description, with the credit that the manifest gives its data set."""
    manifest = load_manifest(study.manifest)
    credits = [manifest.dataset(tiles.dataset).credit for tiles in tilesets]
    save_acquisitions(out, role, describe(tilesets).assign(credit=credits) if tilesets else pd.DataFrame())
