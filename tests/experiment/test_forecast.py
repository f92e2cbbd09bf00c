from pvlib_sam3.experiment.forecast import forecast, plan_stages
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.plan import grid_runs

PHRASE = "solar panels"
ONE_RUN = ("prompts=[hybrid]", "data.regimes=[independent]", "data.train_sizes=[4]")


def run(study):
    return run_grid(study, grid_runs(study, study.data, PHRASE))


def test_the_forecast_counts_what_is_done_and_what_is_absent(make_study):
    study = make_study(*ONE_RUN, "data.seeds=[0, 1]", "controls=null", "external=[{name: queens}]")
    assert "unknown until a run has finished" in forecast(study)
    run(make_study(*ONE_RUN, "controls=null"))
    training, queens = plan_stages(study)
    assert (len(training.runs), len(training.done), queens.done) == (6, 4, [])
    text = forecast(study)
    assert text.splitlines()[2].split()[:5] == ["training", "6", "4", "32", "16"]
    assert "Time left: 0:" in text and "folders.queens" in text
