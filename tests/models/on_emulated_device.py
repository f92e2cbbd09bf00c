"""python -m tests.models.on_emulated_device BACKBONE CHECKPOINT FOLDER: all that uses a device, as JSON."""

import json
import math
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from pvlib_sam3.automatic import trained
from pvlib_sam3.experiment import training
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.plan import grid_runs
from pvlib_sam3.experiment.runs import collect
from pvlib_sam3.interface import Model
from pvlib_sam3.models.card import read_card
from pvlib_sam3.recipes import Adaptation
from tests.models.emulated_device import NAME, WAITS
from tests.studies import tiny_study

name, checkpoint, folder = sys.argv[1:]
settings = [
    "data.train_sizes=[4]",
    "controls.detector_epochs=1",
    "data.regimes=[independent]",
    "data.split={train: 4, validation: 1, test: 2}",
]
if name != "sam3":
    settings += [f"backbone={{name: {name}, precision: fp32}}", "prompts=[text, box, hybrid, point]"]
on_cpu = tiny_study(Path(folder), checkpoint, *settings)
study = on_cpu.model_copy(update={"device": f"{NAME}:0", "work_dir": Path(folder, "device")})
runs = [
    run for run in grid_runs(study, study.data, "solar panels") if run.acquisition == "early" and run.trains
]
steps, waits, step = [], [], training.Trainer.step


def watched_step(trainer, batch, epoch, index):
    steps.append((type(trainer).__name__, epoch))
    if len(steps) == 3:  # the first run's second epoch
        raise KeyboardInterrupt
    before = len(WAITS)
    loss = step(trainer, batch, epoch, index)
    waits.extend(WAITS[before:])
    return loss


loss_on_the_cpu = [record["loss"][-1] for record in collect(run_grid(on_cpu, runs))[1]]
training.Trainer.step, training.MIN_INTERVAL_S, training.MAX_SAVING_SHARE = watched_step, 0, math.inf
with suppress(KeyboardInterrupt):
    run_grid(study, runs)
jobs = run_grid(study, runs)
tiles = jobs[0].tiles
run_grid(study, [replace(runs[1], source=runs[1], condition="detected")])
trained.MIN_SCOUT_TILES = trained.MIN_SCOUT_STEPS = 0
model = trained.train_automatic(study, Adaptation(steps=3))
mapped = Model(read_card(model), model, study).map(tiles.folder / "test" / "images")
boxed = Model(read_card(jobs[1].folder / "model"), jobs[1].folder / "model", study)
boxed.segment(tiles.read_split("test")[0].image, boxes=[[4, 4, 20, 20]])
refuses_a_mix = True
with suppress(RuntimeError):
    torch.ones(2, device=NAME) + torch.ones(2)
    refuses_a_mix = False
print(
    json.dumps(
        {
            "trainers": sorted({trainer for trainer, _ in steps}),
            "resumed": steps[3][1] == 2,
            "waits_in_steps": sorted(set(waits)),
            "waits_elsewhere": len(WAITS) - len(waits),
            "refuses_a_mix": refuses_a_mix,
            "mapped_km2": mapped.attrs["mapped_km2"],
            "loss": [record["loss"][-1] for record in collect(jobs)[1]],
            "loss_on_the_cpu": loss_on_the_cpu,
        }
    )
)
