"""What a study still has to do, and the disk and time that takes. Loads no model and fetches nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import pandas as pd

from pvlib_sam3.data.splits import lacks_intervals
from pvlib_sam3.errors import CheckpointAbsent, DataAbsent
from pvlib_sam3.experiment import plan
from pvlib_sam3.experiment.grid import winner
from pvlib_sam3.experiment.keys import Footing, footing
from pvlib_sam3.experiment.phrases import known_candidates
from pvlib_sam3.experiment.plan import Run
from pvlib_sam3.experiment.runs import Job, bind, cost, is_done, read_record, region_split, tile_steps
from pvlib_sam3.recipes import SEED_PHRASE
from pvlib_sam3.study import Study

FEATURES_PER_INPUT_PIXEL = 4  # where the input size follows the tile


@dataclass(frozen=True)
class Stage:
    name: str
    runs: list[Run]
    jobs: dict[Run, Job]  # empty where the data is absent
    note: str = ""

    @property
    def done(self) -> list[Job]:
        return [job for job in self.jobs.values() if is_done(job)]


def forecast(study: Study) -> str:
    stages = plan_stages(study.model_copy(update={"download": False}))
    table = pd.DataFrame(_row(study, stage) for stage in stages).set_index("stage")
    table.loc["total"] = table.sum()
    table.loc["total", "features_gb"] = table.features_gb.iloc[:-1].max()
    counts = dict.fromkeys(["runs", "runs_done", "tile_steps", "steps_done"], "{:,.0f}".format)
    lines = [
        f"{study.name}: {study.backbone.label}",
        table.reset_index().to_string(index=False, formatters=counts, float_format="{:.2f}".format),
        f"Disk: {table.models_gb['total']:.1f} GB of models, and up to {study.cache_gb:g} GB of cached "
        f"features (cache_gb), of which the largest acquisition needs {table.features_gb['total']:.1f} GB.",
        _time_left(study, stages),
    ]
    if study.automatic:
        lines.append("The automatic models of notebook 08 are not counted.")
    tilesets = dict.fromkeys(job.tiles for stage in stages for job in stage.jobs.values())
    notes = [stage.note for stage in stages] + [
        lacks_intervals(t) for t in tilesets if t.origin == t.acquisition
    ]
    return "\n".join(lines + list(dict.fromkeys(filter(None, notes))))


def plan_stages(study: Study) -> list[Stage]:
    try:
        here = footing(study, download=False)
    except CheckpointAbsent:
        here = Footing("not fetched yet", "")

    def stage(name: str, runs: list[Run]) -> Stage:
        runs = list(dict.fromkeys(each for run in runs for each in run.lineage if each not in planned))
        planned.update(runs)
        try:
            return Stage(name, runs, dict(zip(runs, bind(study, runs, here), strict=True)))
        except DataAbsent as error:
            return Stage(name, runs, {}, str(error))

    planned: set[Run] = set()
    stages, phrase = [], study.phrase or SEED_PHRASE
    if study.selection:
        stages.append(
            selection := stage(
                "selection", plan.selection_runs(study, known_candidates(study, study.selection))
            )
        )
        if not study.phrase and len(selection.done) == len(selection.runs):
            phrase = winner(selection.done)
    primary = plan.grid_runs(study, study.data, phrase)
    stages.append(stage("training", primary))
    stages += [
        stage(
            design.name, plan.grid_runs(study, design, phrase) + plan.transfer_controls(study, design, phrase)
        )
        for design in study.external
    ]
    return [*stages, *([stage("controls", plan.control_runs(study, phrase))] if study.controls else [])]


def _row(study: Study, stage: Stage) -> dict[str, object]:
    done = stage.done
    return {
        "stage": stage.name,
        "runs": len(stage.runs),
        "runs_done": len(done),
        "tile_steps": sum(tile_steps(study, run) for run in stage.runs),
        "steps_done": sum(tile_steps(study, job.run) for job in done),
        "models_gb": _models_gb(study, stage.runs),
        "features_gb": max(_features_gb(study, run, stage.jobs.get(run)) for run in stage.runs),
    }


def _models_gb(study: Study, runs: Sequence[Run]) -> float:
    family, encoders = study.backbone.family, plan.keeping_text_encoder(study, runs)
    return sum(run.trains for run in runs) * family.model_gb + len(encoders) * family.text_encoder_gb


def _features_gb(study: Study, run: Run, job: Job | None) -> float:
    """For every tile of the run's acquisition, in half precision unless fp32 is asked for."""
    tile_px = job.tiles.tile_px if job else study.design(run.dataset).tile_px
    backbone = study.backbone
    per_input_pixel = FEATURES_PER_INPUT_PIXEL + backbone.family.patch_values / 16**2
    values = backbone.family.fixed_features or per_input_pixel * backbone.input_px_for(tile_px) ** 2
    split = region_split(study, run)
    return (
        (split.train + split.validation + split.test)
        * values
        * (4 if study.backbone.precision == "fp32" else 2)
        / 1e9
    )


def _time_left(study: Study, stages: Sequence[Stage]) -> str:
    done = [job for stage in stages for job in stage.done]
    spent = sum(cost(study, job.run) for job in done)
    if not spent:
        return "Time left: unknown until a run has finished."
    left = sum(cost(study, run) for stage in stages for run in stage.jobs) - spent
    seconds = sum(read_record(job)["seconds"] for job in done) * left / spent
    return f"Time left: {timedelta(seconds=round(seconds))} on one worker, for the data that is here."
