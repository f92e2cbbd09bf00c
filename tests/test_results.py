import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pvlib_sam3 import results as module
from pvlib_sam3.errors import StudyError
from pvlib_sam3.results import Results, runs_table, save_gallery, save_stage
from support.synthetic import make_results


def test_a_stage_is_replaced_and_removed_alone(tmp_path):
    before = make_results(tmp_path, "demo")
    fewer = before.stage("external").head(5).assign(tile="027177")
    save_stage(tmp_path, "external", fewer, [{"run": "new"}])
    after = Results(tmp_path)
    assert after.stage("external").to_dict("records") == fewer.to_dict("records")
    assert after.records[-1] == {"run": "new"}
    save_stage(tmp_path, "external", pd.DataFrame(), [])
    pd.testing.assert_frame_equal(Results(tmp_path).scores, before.stage("training"))


def test_runs_table_pools_model_runs(tmp_path):
    results = make_results(tmp_path, "california")
    table = runs_table(results)
    header = (
        "backbone dataset acquisition gsd_m prompt regime n_train seed precision recall f1 iou mean_tile_iou"
    )
    assert list(table) == header.split()
    assert not table.duplicated(list(table)[:8]).any()
    assert set(table.prompt) == {"text", "box", "hybrid"}
    tiles = results.scores.query("dataset == 'pv01' and regime == 'zero_shot' and prompt == 'box'")
    iou = table.query("dataset == 'pv01' and regime == 'zero_shot' and prompt == 'box'").iou.item()
    assert iou == pytest.approx(tiles.tp.sum() / tiles[["tp", "fp", "fn"]].sum().sum())


def test_errors_name_what_to_run(tmp_path):
    with pytest.raises(StudyError, match="holds no report"):
        Results(tmp_path)
    (tmp_path / "study.yaml").touch()
    with pytest.raises(StudyError, match="03_training"):
        Results(tmp_path).runs()
    with pytest.raises(StudyError, match="01_data_preparation"):
        _ = Results(tmp_path).acquisitions


@pytest.mark.parametrize(
    ("name", "attribute"), [("training.parquet", "scores"), ("training.json", "records")]
)
def test_another_format_or_a_cut_file_is_refused(tmp_path, monkeypatch, name, attribute):
    make_results(tmp_path, "tiny")
    monkeypatch.setattr(module, "FORMAT", 2)
    with pytest.raises(StudyError, match="format 1"):
        getattr(Results(tmp_path), attribute)
    path = tmp_path / "records" / name
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(StudyError, match="damaged"):
        getattr(Results(tmp_path), attribute)


def test_gallery_round_trip_and_hiding(tmp_path):
    make_results(tmp_path, "tiny")
    mask = np.eye(4, dtype=bool)
    entry = {"prompt": "box", "rank": "best", "tile": "é", "iou": 0.5, "mask": mask, "predicted": ~mask}
    entry["image"] = np.full((4, 4, 3), 7, np.uint8)
    save_gallery(tmp_path, [entry])
    np.testing.assert_equal(Results(tmp_path).gallery, [entry])
    assert make_results(tmp_path, "tiny", changes={"show_imagery": False}).gallery is None
    save_gallery(tmp_path, None)
    assert make_results(tmp_path, "tiny").gallery is None


def test_reading_results_loads_no_heavy_library():
    code = """
import sys
import pvlib_sam3.results, pvlib_sam3.analysis.effects, pvlib_sam3.experiment.phrases
assert not {"pingouin", "seaborn", "matplotlib"} & set(sys.modules)
import pvlib_sam3.analysis.claims, pvlib_sam3.analysis.plots, pvlib_sam3.analysis.classical
assert "pvlib_sam3.report" not in sys.modules
import pvlib_sam3.report.front
assert not {"torch", "rasterio", "geopandas", "shapely"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
