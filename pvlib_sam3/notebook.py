"""The first step of every notebook that trains or scores, and the records that it leaves for the others."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from pvlib_sam3.data.describe import describe
from pvlib_sam3.data.locate import Scene, locate_imagery
from pvlib_sam3.data.manifest import load_manifest
from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.data.tileset import TileSet
from pvlib_sam3.errors import DataAbsent, NotCalledFor, StudyError
from pvlib_sam3.examples import gallery, tile_views
from pvlib_sam3.experiment.grid import external_sets
from pvlib_sam3.experiment.runs import Job, collect
from pvlib_sam3.files import key_of, write_json
from pvlib_sam3.method import Loss, loss_of
from pvlib_sam3.recipes import SCOUT_WEIGHTS
from pvlib_sam3.report.writer import Report
from pvlib_sam3.results import (
    Results,
    Role,
    Stage,
    runs_table,
    save_absent,
    save_acquisitions,
    save_credits,
    save_explorer,
    save_gallery,
    save_loss,
    save_stage,
)
from pvlib_sam3.study import Imagery, Study, load_study


def open_study(study_file: str | Path, out: str | Path, needs: str | None = None) -> tuple[Study, "Recorder"]:
    """The study, and where its results go. The batch skips a notebook that `needs` a section it lacks.

    Prepares and describes the primary data, so that a notebook that runs alone still names it rightly.
    """
    study = load_study(study_file)
    if needs and not getattr(study, needs):
        raise NotCalledFor(f"The study has no `{needs}` section.")
    tilesets = prepare(study, study.data)
    report = Recorder(out, study)
    report.describe("primary", tilesets)
    save_credits(report.out, _credits(study))
    return study, report


class Recorder(Report):
    """A report that also takes the records of runs."""

    def __init__(self, out: str | Path, study: Study) -> None:
        super().__init__(out, study)
        self.results = self.out

    def save(
        self, stage: Stage, jobs: Sequence[Job] = (), scores: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Replace a stage's records by those of `jobs` or by `scores`, and return a row per run and tile."""
        own_scores, records = collect(jobs)
        scores = own_scores if scores is None else scores
        public = scores if self.study.show_imagery else self._without_places(scores)
        save_stage(self.out, stage, public, records)
        if stage == "training":
            save_gallery(self.out, gallery(jobs, scores) if self.study.show_imagery else None)
            names = dict(zip(scores.tile, public.tile, strict=True))
            save_explorer(self.out, tile_views(jobs, scores, names) if self.study.shows_predictions else None)
        if stage in ("training", "external"):
            self.table(runs_table(Results(self.out)), "runs", "Pooled test scores of every run.", show=False)
        return scores

    def external_sets(self) -> tuple[list[str], dict[str, str]]:
        """The external sets that are here, and how to get the others. With none here, the batch moves on."""
        present, absent = external_sets(self.study)
        self.describe("external", [tiles for acquisitions in present.values() for tiles in acquisitions])
        save_absent(self.out, absent)
        if present and absent:
            print(*absent.values(), sep="\n", file=sys.stderr)
        if not present:
            save_stage(self.out, "external", pd.DataFrame(), [])
            raise NotCalledFor(" ".join(absent.values()))
        return list(present), absent

    def imagery(self, imagery: Imagery | None) -> Scene | None:
        """Where imagery to map lies, or None after saying why that step is not run."""
        try:
            if imagery:
                return locate_imagery(imagery, self.study)
            self.say("**Not run**: the study names no imagery for this.")
        except DataAbsent as error:
            self.say("**Not run**: the imagery for this was not at hand.")
            print(error, file=sys.stderr)
        return None

    def describe(self, role: Role, tilesets: list[TileSet]) -> None:
        """Save each acquisition's description, with the credit that the manifest gives its data set."""
        manifest = load_manifest(self.study.manifest)
        credits = [manifest.dataset(tiles.dataset).credit for tiles in tilesets]
        save_acquisitions(
            self.out, role, describe(tilesets).assign(credit=credits) if tilesets else pd.DataFrame()
        )

    def use_loss(self, function: Callable) -> Loss | None:
        """Make this the study's loss, in the later notebooks too. A change drops their records."""
        source = loss.source if (loss := loss_of(function)) else ""
        if source != Results(self.out).loss_source:
            for stage in ("training", "external", "controls", "automatic"):
                save_stage(self.out, stage, pd.DataFrame(), [])
        if loss:
            write_json(self._declared(source), loss.name)
        save_loss(self.out, source)
        return loss

    @property
    def loss(self) -> Loss | None:
        """The loss that notebook 03 used, if it is not the package's."""
        if not (source := Results(self.out).loss_source):
            return None
        # A report can come from anyone, so its code is run only if a notebook here has handed it in.
        if not (declared := self._declared(source)).exists():
            raise StudyError(f"{self.out} was trained with a loss of its own. Run notebook 03 first.")
        return Loss(json.loads(declared.read_bytes()), source)

    def _declared(self, source: str) -> Path:
        return self.study.work_dir / "losses" / f"{key_of(source)}.json"

    def _without_places(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Names of tiles and blocks hold coordinates. Numbers in their order change no interval."""
        parts = []
        for dataset, rows in scores.groupby("dataset", sort=False):
            tables = pd.concat(tiles.table for tiles in prepare(self.study, self.study.design(str(dataset))))
            numbered = {
                column: rows[column].map(
                    {name: f"{column} {n:06d}" for n, name in enumerate(sorted(set(tables[column])), 1)}
                )
                for column in ("tile", "block")
            }
            parts.append(rows.assign(**numbered))
        return pd.concat(parts).sort_index()


def _credits(study: Study) -> dict[str, dict[str, str]]:
    manifest, backbone = load_manifest(study.manifest), study.backbone
    imagery = (study.automatic.no_pv, study.automatic.scene) if study.automatic else ()
    names = [design.name for design in study.designs] + [each.source for each in imagery if each]
    models = [backbone.source, backbone.text_source, study.selection and study.selection.language_model]
    models += [SCOUT_WEIGHTS] if study.automatic and study.automatic.recipe.scout else []
    entries = {name: (manifest.entry(name).display_name(name), manifest.entry(name)) for name in names}
    known = {
        name: (name, manifest.checkpoints[name]) for name in models if name and name in manifest.checkpoints
    }
    return {
        name: {"label": label, "credit": "; ".join(filter(None, [entry.credit, entry.licence]))}
        for name, (label, entry) in (entries | known).items()
    }
