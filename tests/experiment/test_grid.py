import json
import subprocess
import sys

import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment import worker
from pvlib_sam3.experiment.controls import object_scores
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.keys import Footing
from pvlib_sam3.experiment.plan import control_runs, grid_runs
from pvlib_sam3.experiment.runs import bind, collect, read_predictions
from pvlib_sam3.metrics import count_pixels
from pvlib_sam3.models.loading import read_weights

PHRASE = "solar panels"
ONE_RUN = ("prompts=[hybrid]", "data.regimes=[independent]", "data.train_sizes=[4]")


def run(study):
    return run_grid(study, grid_runs(study, study.data, PHRASE))


def test_a_record_holds_settings_versions_losses_and_counts(make_study):
    job = run(make_study(*ONE_RUN))[1]
    record = json.loads((job.folder / "record.json").read_text())
    assert record["format"] == 1 and record["settings"]["training"]["epochs"] == len(record["loss"]) == 2
    assert {"torch", "transformers", "device", "dtype"} <= record["versions"].keys()
    assert [each["epoch"] for each in record["validation"]] == [2]
    masks = read_predictions(job)
    assert record["test"] == {"tile": job.test} | count_pixels(
        (job.tiles.read(name), masks[name]) for name in job.test
    )
    assert not {*job.test} & {*job.train, *job.validation}


def test_finished_runs_are_skipped_without_importing_torch(make_study, tmp_path):
    run(make_study())
    script = f"""
import sys
from pvlib_sam3.experiment import forecast, grid, plan
from pvlib_sam3.study import load_study
study = load_study({str(tmp_path / "tiny.yaml")!r})
assert len(grid.run_grid(study, plan.grid_runs(study, study.data, {PHRASE!r}))) == 20
forecast.forecast(study)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_run_does_not_depend_on_the_runs_before_it(make_study, tmp_path):
    alone = collect(run(make_study(*ONE_RUN)))
    together = collect(run(make_study(f"work_dir={tmp_path / 'other'}")))
    losses = {record["run"]: record["loss"] for record in together[1]}
    assert all(losses[record["run"]] == record["loss"] for record in alone[1])


def test_transfer_goes_on_from_its_source_which_is_trained_even_if_unlisted(make_study):
    study = make_study(
        "prompts=[text]", "data.regimes=[transfer]", "data.train_sizes=[2]", "training.epochs=1"
    )
    (job,) = [job for job in run(study) if job.run.trains]
    name = "text_encoder.text_model.final_layer_norm.weight"
    assert len(job.source.train) == 4 and name in read_weights(job.source.folder / "model")
    assert name not in read_weights(job.folder / "model")
    # One Adam step moves a weight by at most the learning rate, and the source has taken two.
    start, end = (
        read_weights(each.folder / "model")["mask_decoder.instance_projection.weight"]
        for each in (job.source, job)
    )
    pretrained = worker.feature_cache(
        study, job.footing, []
    ).backbone.model.mask_decoder.instance_projection.weight
    assert (end - start).abs().max() < 1.01e-4 < (end - pretrained).abs().max()


def test_controls_score_the_source_model_and_objects_add_up(make_study):
    study = make_study(*ONE_RUN)
    controls = run_grid(study, control_runs(study, PHRASE))
    exact = [job for job in controls if job.run.condition == "exact"]
    counts = ["tp", "fp", "fn"]
    scores = collect(exact)[0]
    assert scores[counts].equals(collect(run(study)[:2])[0][counts])
    assert object_scores(exact).groupby("run")[counts].sum().equals(scores.groupby("run")[counts].sum())
    assert {job.phrase for job in controls} == {"", PHRASE, "swimming pool"}


def test_a_worker_with_other_weights_refuses(make_study):
    study = make_study(*ONE_RUN)
    with pytest.raises(StudyError, match="differs from the one"):
        worker.execute(bind(study, grid_runs(study, study.data, PHRASE), Footing("other weights", "fp32"))[1])
