import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.keys import Footing
from pvlib_sam3.experiment.plan import control_runs, grid_runs, keeping_text_encoder, selection_runs
from pvlib_sam3.experiment.runs import bind, tile_steps
from pvlib_sam3.study import load_study
from tests.studies import ROOT


def shipped(name, *overrides):
    return load_study(ROOT / "studies" / f"{name}.yaml", overrides)


def runs_of(study, regime):
    return [run for run in grid_runs(study, study.data, "panels") if run.regime == regime]


def test_the_papers_design_has_the_papers_size():
    study = shipped("paper")
    assert sum(tile_steps(study, run) for run in runs_of(study, "independent")) == 7 * 3 * 2800 * 25
    assert sum(tile_steps(study, run) for run in selection_runs(study, list("abcde"))) == 7 * 5 * 2700 * 25


def test_zero_shot_text_exists_where_a_phrase_is_read():
    assert {run.prompt for run in runs_of(shipped("paper"), "zero_shot")} == {"text", "box", "hybrid"}
    assert {run.prompt for run in runs_of(shipped("demo"), "zero_shot")} == {"box"}


def test_transfer_starts_from_all_tiles_of_the_previous_acquisition():
    study = shipped("paper", "data.train_sizes=[100]")
    order = list(dict.fromkeys(run.acquisition for run in runs_of(study, "independent")))
    transfers = runs_of(study, "transfer")
    assert {run.acquisition for run in transfers} == set(order[1:])
    for run in transfers:
        assert order.index(run.source.acquisition) == order.index(run.acquisition) - 1
        assert (run.source.n_train, run.source.prompt, run.source.seed) == (700, run.prompt, run.seed)


@pytest.mark.parametrize("source", ["null", "california/0.3m", "california/0.6m"])
def test_no_transfer_between_acquisitions_made_of_the_same_images(source):
    study = shipped("california", "data.regimes=[transfer]", f"data.transfer_source={source}")
    assert runs_of(study, "transfer") == []


@pytest.mark.parametrize("setting", ["data.transfer_source=demo/nowhere", "data.reduced.nowhere.seeds=[0]"])
def test_an_unknown_acquisition_is_named(setting):
    with pytest.raises(StudyError, match=r"nowhere.*coarse-a"):
        runs_of(shipped("demo", setting), "transfer")


def test_only_models_that_are_built_on_keep_their_text_encoder():
    study = shipped("paper")
    runs = grid_runs(study, study.data, "panels")
    kept = keeping_text_encoder(study, runs)
    assert kept == {run.source for run in runs if run.source and run.prompt != "box"} and len(kept) == 12
    assert {run.source for run in control_runs(study, "panels") if run.condition == "unrelated_phrase"} <= {
        *kept,
        None,
    }


def test_the_demo_binds_to_its_scenes_without_a_leak():
    study = shipped("demo")
    jobs = bind(study, grid_runs(study, study.external[0], "panels"), Footing("weights", "fp32"))
    assert {job.source.tiles.dataset for job in jobs if job.source} == {"demo"}


def test_a_click_runs_zero_shot_and_meets_no_spoiled_box():
    study = shipped("demo", "prompts=[point, box]")
    assert {run.prompt for run in runs_of(study, "zero_shot")} == {"point", "box"}
    assert [run.condition for run in control_runs(study, "panels") if run.prompt == "point"] == ["exact"]


def test_equal_steps_controls_take_as_many_steps_as_their_rivals():
    study = shipped("california")
    runs = control_runs(study, "panels", external=["oxnard_modesto"])
    longer = [run for run in runs if run.condition == "as_long_as_larger"]
    assert [(run.n_train, tile_steps(study, run)) for run in longer] == [(50, 200 * 25)] * 3
    alone = [run for run in runs if run.condition == "as_long_as_transfer"]
    transfers = [run for run in runs if run.regime == "transfer"]
    assert len(alone) == 3 and not any(run.source for run in alone)
    for ours, rival in zip(alone, transfers, strict=True):
        assert tile_steps(study, ours) == sum(tile_steps(study, run) for run in rival.lineage)


def test_a_hybrid_meets_tiles_without_boxes_before_it_meets_a_detector():
    runs = [run for run in control_runs(shipped("paper"), "panels") if run.condition == "detected"]
    assert len({run.acquisition for run in runs}) == 3
    assert {(run.prompt, run.source.condition) for run in runs} == {("box", ""), ("hybrid", "without_boxes")}


def test_other_imagery_is_scored_by_the_clean_models():
    study = shipped("california")
    runs = [run for run in control_runs(study, "panels") if run.condition == "other_imagery"]
    assert {run.acquisition for run in runs} == {step.name for step in study.data.derived}
    assert {(run.source.acquisition, run.trains) for run in runs} == {("0.3m", False)}
    assert "0.3m blurred" not in {run.acquisition for run in runs_of(study, "independent")}


def test_a_control_size_that_is_not_trained_is_named():
    with pytest.raises(StudyError, match=r"30.*16, 48"):
        control_runs(shipped("demo", "controls.n_train=30"), "panels")
