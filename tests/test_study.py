import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import PRIVATE_VARIABLE, load_study
from tests.studies import ROOT


def study_from(tmp_path, text="", *overrides):
    path = tmp_path / "mine.yaml"
    path.write_text("backbone: sam2\ndata: {name: 027177}\n" + text)
    return load_study(path, overrides)


@pytest.mark.parametrize("path", sorted((ROOT / "studies").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_study_survives_the_trip_through_a_report(path, tmp_path, monkeypatch):
    study = load_study(path)
    (tmp_path / "study.yaml").write_text(study.public_yaml(), encoding="utf-8")
    monkeypatch.setenv(PRIVATE_VARIABLE, study.private_json(tmp_path / "study.yaml"))
    assert load_study(tmp_path / "study.yaml") == study
    assert study_from(tmp_path).backbone.name == "sam2" and not study_from(tmp_path).selection


def test_values_take_the_type_of_their_setting(tmp_path):
    study = study_from(tmp_path, "training: {learning_rate: 1e-4}\nphrase: no", "show_imagery=false")
    assert (study.data.name, study.phrase) == ("027177", "no")
    assert (study.training.learning_rate, study.show_imagery) == (1e-4, False)


@pytest.mark.parametrize(("typed", "workers"), [("GPUs", "gpus"), ("2", 2), ("tcp://Host:1", "tcp://Host:1")])
def test_the_device_and_workers_may_be_in_any_case(tmp_path, typed, workers):
    study = study_from(tmp_path, f"device: CUDA:1\nworkers: {typed}")
    assert (study.device, study.workers) == ("cuda:1", workers)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoch=3", r"training\.epoch is not a setting"),
        ("training.epochs=0", "epochs must be above zero"),
        ("data.train_sizes=[800]", "800 tiles, but split.train is 700"),
        ("backbone.name=sam", "'sam2_siglip' or 'sam2'"),
        ("backbone.readout=semantic", "no semantic head"),
        ("prompts=[text, lasso]", "'point' or 'none'"),
        ("name=../elsewhere", "name"),
        ("epochs", "KEY=VALUE"),
        ("training.epochs=1e9", "the limit"),
        pytest.param(f"data.seeds={list(range(2000))}", "14,000, and the limit", id="huge grid"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, override, message):
    with pytest.raises(StudyError, match=message):
        study_from(tmp_path, "", override)


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    study = study_from(tmp_path, "folders: {a: in-file}", "folders.b=typed")
    assert study.folders == {"a": tmp_path / "in-file", "b": tmp_path / "here" / "typed"}


def test_a_report_shows_no_local_path_or_address(tmp_path):
    (tmp_path / "weights").mkdir()
    private = ("selection.wikidata_contact=me@example.org", "workers=tcp://127.0.0.1:1", "folders.a=b")
    study = study_from(tmp_path, "work_dir: work", f"backbone.checkpoint={tmp_path / 'weights'}", *private)
    assert not any(secret in study.public_yaml() for secret in (str(tmp_path), "me@", "tcp:"))


def test_a_backbone_refuses_a_prompt_that_it_cannot_take(tmp_path):
    assert study_from(tmp_path, "prompts: [point]").prompts == ["point"]
    with pytest.raises(StudyError, match="SAM3 takes the prompts text, box, hybrid, not point"):
        study_from(tmp_path, "prompts: [point]", "backbone.name=sam3")


def test_hidden_imagery_keeps_a_sheets_name_to_itself(tmp_path):
    study = study_from(
        tmp_path, "automatic: {scene: {source: a, path: 32_512_5312.tif}}", "show_imagery=false"
    )
    assert "5312" not in study.public_yaml()


def test_a_stored_study_has_its_detector_moved_to_the_controls(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("backbone: sam2\ndata: {name: a}\nautomatic: {detector_epochs: 3, boxes: null}\n")
    assert load_study(path).controls.detector_epochs == 3
    path.write_text(path.read_text() + "controls: null\n")
    assert load_study(path).controls is None
