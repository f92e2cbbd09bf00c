"""A real scheduler and two worker processes, on loopback."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import cloudpickle
import pytest
import torch

from pvlib_sam3 import cluster
from pvlib_sam3.errors import StudyError
from pvlib_sam3.experiment.grid import run_grid
from pvlib_sam3.experiment.plan import grid_runs
from pvlib_sam3.experiment.runs import collect

GRID = ("data.regimes=[zero_shot, independent, transfer]", "prompts=[box, hybrid]")


@pytest.fixture(scope="module")
def client():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with patch.object(cluster, "CPU_COUNT", 2), cluster.connect(2) as client:
        yield client


@pytest.fixture
def one_thread():
    """Sums are rounded differently on another number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def outcome(study):
    scores, records = collect(run_grid(study, grid_runs(study, study.data, "solar panels")))
    return scores.to_dict(), [record | {"seconds": None} for record in records]


def log_encodings(folder):
    from pvlib_sam3.models.backbone import Backbone

    encode = Backbone.encode

    def logged(self, image):
        with (folder / f"{os.getpid()}.encoded").open("a") as log:
            log.write(f"{len(image)} px\n")
        return encode(self, image)

    Backbone.encode = logged


def hang_in_the_second_epoch(marker):
    from pvlib_sam3.experiment.training import Trainer

    step = Trainer.step

    def hanging(self, batch, epoch, index):
        if epoch == 2:
            marker.write_text(str(os.getpid()))
            time.sleep(300)
        return step(self, batch, epoch, index)

    Trainer.step = hanging


def test_records_equal_the_serial_ones_and_each_tile_is_encoded_once(
    client, make_study, tmp_path, one_thread
):
    client.run(log_encodings, tmp_path)
    spread = outcome(make_study(*GRID, f"workers={client.scheduler.address}"))
    assert spread == outcome(make_study(*GRID, f"work_dir={tmp_path / 'serial'}"))
    encoded = [line for log in tmp_path.glob("*.encoded") for line in log.read_text().splitlines()]
    assert encoded.count("64 px") == 2 * (4 + 2 + 6)  # the first-use check encodes a larger tile


def test_killing_a_worker_mid_run_loses_nothing(client, make_study, tmp_path, one_thread):
    marker = tmp_path / "training"
    client.run(hang_in_the_second_epoch, marker, workers=list(client.nthreads())[:1])
    with ThreadPoolExecutor(1) as pool:
        spread = pool.submit(outcome, make_study(*GRID, f"workers={client.scheduler.address}"))
        while not (marker.exists() and marker.read_text()):
            assert not spread.done(), spread.result()
            time.sleep(0.05)
        os.kill(int(marker.read_text()), signal.SIGKILL)
        assert spread.result() == outcome(make_study(*GRID, f"work_dir={tmp_path / 'serial'}"))


def test_workers_take_the_gpus_in_turn(monkeypatch):
    def visible(workers, device="auto"):
        return [each.get("CUDA_VISIBLE_DEVICES") for each in cluster.worker_environments(workers, device)]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert (visible("gpus"), visible(3), visible(2, "cpu")) == (["3", "5"], ["3", "5", "3"], [None, None])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert visible(2) == [None, None]
    with pytest.raises(StudyError, match="no CUDA GPU"):
        visible("gpus")
