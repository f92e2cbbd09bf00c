"""Running a study in a process of its own, which meets a fault at a chosen point."""

import errno
import json
import math
import multiprocessing
import os
import signal
import sys
from collections import Counter
from pathlib import Path

from pvlib_sam3.errors import StudyError

# By folder of work_dir.
STAGES = {"tiles": "preparation", "features": "encoding", "runs": "training", "automatic": "training"}
REFUSED = 28  # the exit code of a run that said that the disk is full


def grid(study):
    from pvlib_sam3.experiment.grid import run_grid
    from pvlib_sam3.experiment.plan import grid_runs

    run_grid(study, grid_runs(study, study.data, "solar panels"))


def automatic_model(study):
    from pvlib_sam3.automatic import adapt, trained

    adapt.STEPS_PER_EPOCH, trained.MIN_SCOUT_TILES, trained.MIN_SCOUT_STEPS = 2, 0, 0
    trained.train_automatic(study, study.automatic.recipe)


def start(study, stage=None, point=0, fault=None, work=grid):
    """A point is a file operation or a training step. `fault` is "kill" or "full_disk"."""
    # The server imports torch once, and has started no threads that would hang a fork.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pvlib_sam3.experiment.worker", "pvlib_sam3.models.sam3", "pvlib_sam3.data.demo"]
    )
    process = context.Process(target=_run, args=(work, study, stage, point, fault), daemon=True)
    process.start()
    return process


def finish(process):
    process.join(300)
    return process.exitcode


def points_passed(study):
    """By stage, and as `steps` the training steps alone, over the processes that ran to the end."""
    return sum((Counter(json.loads(p.read_text())) for p in study.work_dir.glob("points-*.json")), Counter())


def _run(work, study, faulty_stage, point, fault):
    import torch

    from pvlib_sam3.experiment import training
    from pvlib_sam3.experiment.training import Trainer

    passed, step = Counter(), Trainer.step

    def reach(stage, writes):
        passed[stage] += 1
        if stage == faulty_stage and passed[stage] >= point:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif writes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def on_event(event, arguments):
        if event == "os.rename" or (event == "open" and "w" in str(arguments[1])):
            path = Path(str(arguments[0]))
            if path.parent != study.work_dir and path.is_relative_to(study.work_dir):
                reach(STAGES.get(path.relative_to(study.work_dir).parts[0], "other"), writes=True)

    def counted_step(*arguments):
        passed["steps"] += 1
        reach("training", writes=False)
        return step(*arguments)

    torch.set_num_threads(1)
    training.MIN_INTERVAL_S, training.MAX_SAVING_SHARE = 0, math.inf  # save after every epoch
    Trainer.step = counted_step
    sys.addaudithook(on_event)
    try:
        work(study)
    except (OSError, StudyError) as error:  # the command line prints these as one line
        if os.strerror(errno.ENOSPC) not in str(error):
            raise
        sys.exit(REFUSED)
    (study.work_dir / f"points-{os.getpid()}.json").write_text(json.dumps(passed))
