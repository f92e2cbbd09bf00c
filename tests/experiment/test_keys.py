import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image

from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.keys import backbone_identity, footing
from pvlib_sam3.experiment.plan import control_runs, grid_runs
from pvlib_sam3.experiment.runs import bind, is_done
from pvlib_sam3.files import key_of
from pvlib_sam3.models import device
from pvlib_sam3.models.verify import probe_tile

PHRASE = "solar panels"
ONE_RUN = ("prompts=[hybrid]", "data.regimes=[independent]", "data.train_sizes=[4]")


def key(study, phrase=PHRASE, weights="weights"):
    return bind(study, grid_runs(study, study.data, phrase), replace(footing(study), weights=weights))[1].key


def test_whatever_bears_on_a_result_changes_its_key(make_study):
    settings = [
        *("training.epochs=3", "training.learning_rate=2e-4", "training.focal_weight=5", "data.seeds=[1]"),
        *(
            "backbone.readout=semantic",
            "backbone.precision=bf16",
            "data.split_seed=1",
            "data.train_sizes=[3]",
        ),
    ]
    base = make_study(*ONE_RUN)
    keys = [key(make_study(*ONE_RUN, setting)) for setting in settings]
    keys += [key(base), key(base, phrase="roof"), key(base, weights="other")]
    assert len(set(keys)) == len(keys)
    assert key(make_study(*ONE_RUN, "title=x", "cache_gb=1", "workers=2", "data.seeds=[0, 1]")) == key(base)


@pytest.mark.parametrize("kind", ["images", "masks"])
def test_a_changed_tile_changes_the_key(make_study, tmp_path, kind):
    for seed in range(12):
        tile = probe_tile(seed, 64)
        for folder, pixels in ("images", tile.image), ("masks", tile.mask.astype(np.uint8) * 255):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / f"{seed}-tile.png")
    (tmp_path / "own.yaml").write_text(
        "datasets: {own: {folder: ., blocks: {pattern: '(?P<block>\\d+)-'}, acquisitions: "
        "[{name: a, kind: tiles, images: images/*, labels: 'masks/{stem}.*', gsd_m: 0.2}]}}"
    )
    study = make_study(*ONE_RUN, f"manifest={tmp_path / 'own.yaml'}", "data.name=own")
    before = key(study)
    with Image.open(path := tmp_path / kind / "3-tile.png") as image:
        pixels = np.array(image)
    pixels[0, 0] ^= 255
    Image.fromarray(pixels).save(path)
    assert key(study) != before


def jobs_of(study):
    return bind(study, grid_runs(study, study.data, PHRASE) + control_runs(study, PHRASE), footing(study))


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16"), (False, "fp32")])
def test_auto_is_keyed_as_the_precision_that_it_comes_to(make_study, monkeypatch, has_bf16, precision):
    monkeypatch.setattr(device, "has_cpu_bf16", lambda: has_bf16)
    assert key(make_study("backbone.precision=auto")) == key(make_study(f"backbone.precision={precision}"))


def test_a_setting_changes_only_the_runs_that_it_bears_on(make_study):
    before = {job.key for job in jobs_of(make_study(*ONE_RUN))}
    for setting in "training.validate_every=1", "controls=null", "keep_text_encoder=true":
        assert {job.key for job in jobs_of(make_study(*ONE_RUN, setting))} <= before
    changed = [job for job in jobs_of(make_study(*ONE_RUN, "controls.shift=0.5")) if job.key not in before]
    assert {job.run.condition for job in changed} == {"shifted"}


def test_a_model_is_trained_again_once_its_text_encoder_is_needed(make_study):
    study = make_study(*ONE_RUN, "controls=null")
    run_grid(study, grid_runs(study, study.data, PHRASE))
    assert [is_done(jobs_of(each)[1]) for each in (study, make_study(*ONE_RUN))] == [True, False]


def test_runs_stored_under_keys_of_the_first_form_are_reused(make_study):
    study = make_study(*ONE_RUN, "data.regimes=[independent, transfer]")
    stored = ("", "exact", "shifted", "unrelated_phrase")
    runs = [job.run for job in jobs_of(study) if job.run.condition in stored]
    jobs, names = run_grid(study, runs), {}
    for job in jobs:
        record = json.loads((job.folder / "record.json").read_bytes())
        record["settings"] |= {
            "backbone": backbone_identity(study, job.footing.stored_weights, "auto"),
            "training": asdict(study.training) if job.run.trains else None,
            "controls": study.controls.model_dump() if job.run.condition else None,
            "source": job.source and names[job.source.key],
            "keep_text_encoder": job.keep_text_encoder,
        }
        names[job.key] = key_of(record["settings"])
        (job.folder / "record.json").write_text(json.dumps(record))
        job.folder.rename(job.folder.with_name(names[job.key]))
    found = jobs_of(make_study(*ONE_RUN, "data.regimes=[independent, transfer]", "training.validate_every=1"))
    found = [job for job in found if job.run in runs]
    assert all(map(is_done, found)) and [job.key for job in found] == list(names.values())
    assert not is_done(jobs_of(make_study(*ONE_RUN, "backbone.precision=bf16"))[1])


def test_sam3_trains_on_a_cpu_only_when_asked(make_study, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    device.announce.cache_clear()
    study = make_study(*ONE_RUN, "device=auto")
    with pytest.raises(StudyError, match="set device=cpu"):
        run_grid(study, grid_runs(study, study.data, PHRASE))
    assert (
        capsys.readouterr().err == "Computing on the CPU in fp32.\n"
        and not (study.work_dir / "runs").exists()
    )
