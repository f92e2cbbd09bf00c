import csv
import os
import subprocess
import sys

from tests.studies import ROOT


def test_the_gpu_script_runs_without_the_geo_or_notebook_stack(tmp_path):
    absent = ["rasterio", "geopandas", "shapely", "pyproj", "pandas", "pydantic", "papermill", "seaborn"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    command = [
        sys.executable,
        "-m",
        "benchmarks.models",
        "--tiny",
        "--device",
        "cpu",
        "--out",
        tmp_path / "out.csv",
    ]
    subprocess.run(command, cwd=ROOT, check=True, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert {"sam3_train", "sam3_train_fp32", "sam3_evaluate"} <= {row["name"] for row in rows}
