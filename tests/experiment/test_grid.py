import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.ops import box_convert

from pvlib_sam3.data.prepare import prepare
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment import controls, cores, worker
from pvlib_sam3.experiment.controls import object_scores
from pvlib_sam3.experiment.grid import check_study, run_grid
from pvlib_sam3.experiment.keys import Footing
from pvlib_sam3.experiment.plan import control_runs, grid_runs
from pvlib_sam3.experiment.runs import bind, collect, read_predictions, with_sources
from pvlib_sam3.metrics import count_pixels
from pvlib_sam3.models.loading import read_weights
from pvlib_sam3.models.verify import probe_tile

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
    study = make_study(*ONE_RUN, "controls.detector_epochs=1")
    jobs = run_grid(study, control_runs(study, PHRASE))
    exact = [job for job in jobs if job.run.condition == "exact"]
    counts = ["tp", "fp", "fn"]
    scores = collect(exact)[0]
    assert scores[counts].equals(collect(run(study)[:2])[0][counts])
    assert object_scores(exact).groupby("run")[counts].sum().equals(scores.groupby("run")[counts].sum())
    assert {job.phrase for job in jobs} == {"", PHRASE, "swimming pool"}


def test_a_worker_with_other_weights_refuses(make_study):
    study = make_study(*ONE_RUN)
    with pytest.raises(StudyError, match="differs from the one"):
        worker.execute(bind(study, grid_runs(study, study.data, PHRASE), Footing("other weights", "fp32"))[1])


def test_a_process_a_core_gives_the_runs_of_one_process(make_study, tmp_path):
    settings = ("prompts=[box]", "data.regimes=[transfer]", "data.train_sizes=[2]", "training.epochs=1")
    here = run(make_study(*settings))
    study = make_study(*settings, f"work_dir={tmp_path / 'other'}")
    jobs = bind(study, [job.run for job in here], here[0].footing)
    finished = list(cores.execute(with_sources(jobs), 2))
    assert all(finished.index(job.source) < finished.index(job) for job in finished if job.source)
    for ours, theirs in zip(collect(jobs)[1], collect(here)[1], strict=True):
        assert ours["run"] == theirs["run"] and ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)


def test_an_error_in_a_process_reaches_the_caller(make_study):
    study = make_study(*ONE_RUN)
    jobs = bind(study, grid_runs(study, study.data, PHRASE), Footing("other weights", "fp32"))
    with pytest.raises(StudyError, match="differs from the one"):
        list(cores.execute(jobs[1:], 2))


@pytest.mark.parametrize(
    ("costs", "processes"), [([500] * 3, 1), ([90_000, 100], 1), ([9000] * 3, 3), ([9000] * 99, 8)]
)
def test_processes_are_started_only_for_work_that_they_can_share(make_study, monkeypatch, costs, processes):
    monkeypatch.setattr(cores.loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(cores, "PROCESS_BYTES", 1)
    assert cores.processes_for(make_study("backbone={name: sam2}"), costs) == processes
    assert cores.processes_for(make_study(), costs) == 1  # SAM3 fills the cores, and the memory, alone


def test_supplied_boxes_stand_in_for_the_detectors_and_change_the_key(make_study, tmp_path):
    study = make_study("prompts=[box]", "data.train_sizes=[2]", f"controls.boxes={tmp_path}/yolo")
    (tmp_path / "yolo").mkdir()
    runs = [run for run in control_runs(study, PHRASE) if run.condition == "detected"]
    tiles, keys = prepare(study, study.data)[0].read_split("test"), []
    for given in (tiles[:1], tiles):
        for tile in given:
            boxes = box_convert(torch.tensor(tile.boxes / 64), "xyxy", "cxcywh").numpy()
            np.savetxt(tmp_path / "yolo" / f"{tile.name}.txt", boxes, "0 %f %f %f %f")
        (job,) = run_grid(study, runs)
        counts = collect([job])[1][0]["boxes"]
        assert (sum(counts["tp"]), sum(counts["fp"])) == (sum(len(tile.boxes) for tile in given), 0)
        keys.append(job.key)
    assert keys[0] != keys[1] and not (study.work_dir / "detectors").exists()


def test_errors_are_told_apart_as_missed_false_and_boundary(make_study, monkeypatch):
    (job, *_) = run(make_study(*ONE_RUN))
    tile = probe_tile(objects=0, tile_px=64)
    predicted = tile.mask.copy()
    tile.mask[:4, :4] = tile.mask[20:30, 20:30] = True
    predicted[21:31, 20:30] = predicted[50:53, 50:53] = True
    tiles = SimpleNamespace(read=lambda name: replace(tile, name=name), gsd_m=1, table=job.tiles.table)
    monkeypatch.setattr(controls, "read_predictions", lambda job: dict.fromkeys(job.test, predicted))
    totals = object_scores([replace(job, tiles=tiles)]).groupby("tile")[controls.ERROR_KINDS].sum()
    assert totals.to_numpy().tolist() == [[16, 9, 20]] * len(job.test)


@pytest.mark.parametrize(
    "setting", ["controls.n_train=3", "controls.detector_on=[3]", "controls.boxes=3.json"]
)
def test_a_bad_control_is_refused_before_any_training(make_study, setting):
    with pytest.raises(StudyError, match="3"):
        check_study(make_study(setting))
