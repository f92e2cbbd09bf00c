import multiprocessing
import os
import random
import resource
import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
from geopandas.testing import assert_geodataframe_equal

from pvlib_sam3.errors import StudyError
from pvlib_sam3.study import Machine
from tests.mapping.scenes import Counting, blueness, mapped, network, picture, speckle, write, write_vrt

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
WINDOWS = 9


@pytest.fixture
def raster(tmp_path):
    return write(tmp_path / "a.tif", picture(speckle(0, (160, 160))))


@pytest.fixture
def unbroken(tmp_path, raster):
    return mapped(raster, out=tmp_path / "unbroken.parquet", machine=Machine(work_dir=tmp_path / "other"))[0]


def in_a_process(work):
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process


def traced(work, kill_at=None):
    """Count the lines that `work` runs in the modules that write files, and die at one of them."""
    lines = 0

    def on_line(frame, event, arg):
        nonlocal lines
        if not frame.f_code.co_filename.endswith(("files.py", "tasks.py", "probability.py")):
            return None
        lines += 1
        if lines == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    before = sys.gettrace()
    sys.settrace(on_line)
    work()
    sys.settrace(before)
    return lines


def test_a_run_killed_anywhere_resumes_to_the_same_result(tmp_path, raster):
    def run(name, predict=blueness):
        folder = tmp_path / name
        machine = Machine(work_dir=folder)
        table, _ = mapped(raster, network(predict), folder / "out.gpkg", machine, folder / "out.tif")
        with rasterio.open(folder / "out.tif") as file:
            return table, file.read()

    lines = traced(lambda: run("unbroken"))
    table, probability = run("unbroken")
    redone = []
    for line in random.Random(0).sample(range(1, lines), 12):
        process = in_a_process(lambda line=line: traced(lambda: run(str(line)), line))
        process.join(120)
        assert process.exitcode == -signal.SIGKILL
        resumed = run(str(line), counting := Counting())
        assert_geodataframe_equal(resumed[0], table)
        assert np.array_equal(resumed[1], probability)
        assert not list((tmp_path / str(line)).rglob("*.partial*"))
        redone.append(counting.windows)
    assert any(0 < windows < WINDOWS for windows in redone)


def test_two_runs_share_a_folder(tmp_path, raster, unbroken):
    processes = [in_a_process(lambda: mapped(raster, out=tmp_path / "both.gpkg")) for _ in range(2)]
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0]
    assert_geodataframe_equal(mapped(raster, network(counting := Counting()))[0], unbroken)
    assert counting.windows == 0


def test_a_damaged_chunk_file_is_mapped_again(raster, unbroken):
    mapped(raster)
    cut, emptied, flipped, _ = sorted(Machine().work_dir.glob("maps/*/*.npz"))
    cut.write_bytes(cut.read_bytes()[:-40])
    emptied.write_bytes(b"")
    flipped.write_bytes(flipped.read_bytes()[:200] + bytes(20) + flipped.read_bytes()[220:])
    assert_geodataframe_equal(mapped(raster, network(counting := Counting()))[0], unbroken)
    assert counting.windows == WINDOWS - 1


def test_only_another_raster_model_or_window_layout_is_mapped_again(tmp_path, raster):
    def windows(key="blue", **options):
        mapped(raster, network(counting := Counting(), key), tmp_path / "a.gpkg", **options)
        return counting.windows

    assert [windows(), windows(), windows(kwp_per_m2=0.1, min_area_m2=3)] == [WINDOWS, 0, 0]
    assert windows(key="retrained") and windows(overlap_px=20) and windows(bands=(3, 2, 1))
    write(raster, picture(speckle(1, (160, 160))))
    assert windows() == WINDOWS


@pytest.mark.parametrize("fault", [lambda p: p * np.nan, lambda p: p * 9 - 4, lambda p: p[:, ::2]])
def test_a_failed_window_is_an_error_and_never_a_hole(tmp_path, raster, fault):
    def failing_on_the_last_chunk(images):
        return fault(blueness(images)) if len(images) == 1 else blueness(images)

    with pytest.raises(StudyError, match=r"probability on .*a\.tif"):
        mapped(raster, network(failing_on_the_last_chunk), tmp_path / "out.gpkg")
    assert not (tmp_path / "out.gpkg").exists()


def test_missing_pixels_are_an_error_and_never_a_hole(tmp_path, raster):
    mosaic = write_vrt(tmp_path / "m.vrt", 320, {"a.tif": (0, 0, 160, 160), "lost.tif": (160, 0, 160, 160)})
    with pytest.raises(StudyError, match=r"lost\.tif"):
        mapped(mosaic)
    raster.write_bytes(raster.read_bytes()[:40_000])
    with pytest.raises(StudyError, match=r"a\.tif"):
        mapped(raster)


@contextmanager
def full_disk():
    """No file can grow past 1 kB."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("stage", ["chunks", "polygons", "probability"])
def test_a_full_disk_is_an_error_and_leaves_earlier_results_whole(tmp_path, raster, unbroken, stage):
    folder = tmp_path / "results"
    files = {
        "out": folder / "out.gpkg",
        "probability": folder / "out.tif" if stage == "probability" else None,
    }
    mapped(raster, **files)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    net = network(key="new" if stage == "chunks" else "blue")
    with pytest.raises(StudyError if stage == "probability" else OSError), full_disk():
        mapped(raster, net, **files)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert_geodataframe_equal(mapped(raster, net, **files)[0], unbroken)


def test_a_dask_cluster_gives_the_same_result(raster, unbroken):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        machine = Machine(workers=cluster.scheduler_address)
        assert_geodataframe_equal(mapped(raster, machine=machine)[0], unbroken)
        assert cluster.scheduler.n_tasks == 4
        with pytest.raises(StudyError, match="probability"):
            mapped(raster, network(lambda images: -blueness(images), "broken"), machine=machine)
