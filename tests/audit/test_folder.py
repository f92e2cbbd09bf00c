import json

import geopandas
import pytest
import shapely
from affine import Affine
from typer.testing import CliRunner

import pvlib_sam3 as pv
from pvlib_sam3.cli import app
from tests.mapping.scenes import NORTH_UP, UTM, mapped, panels, picture, write

BOXES = [(x, y, x + 12, y + 8) for x in range(10, 250, 40) for y in range(10, 250, 40)]  # 36 of 6 m²


@pytest.fixture
def found(tmp_path):
    """The imagery, and its map."""
    raster = write(tmp_path / "a.tif", picture(panels(*BOXES)))
    mapped(raster, out=tmp_path / "map.gpkg", kwp_per_m2=0.15)
    return tmp_path / "map.gpkg", raster


def command(*words):
    return json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)


def test_a_review_corrects_the_totals_and_is_never_overwritten(found, tmp_path):
    drawing = ("audit", "draw", *found, "-o", folder := tmp_path / "audit", "--cells", 24, "--cell-size", 8)
    assert command(*drawing)["cells"] == 24 and (folder / "review.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(pv.StudyError, match="as it was drawn"):
        command("audit", "total", folder)
    same = command("audit", "total", folder, "--unchanged")
    assert [same[name]["estimate"] for name in ("installations", "area_m2", "kwp")] == pytest.approx(
        [36, 216, 32.4], rel=2e-3
    )
    assert same["area_m2"]["ci_low"] < 216 < same["area_m2"]["ci_high"] and same["model"] == "blue"

    # All were false, says the reviewer.
    geopandas.read_file(folder / "corrected.gpkg").head(0).to_file(
        folder / "corrected.gpkg", layer="corrected"
    )
    assert command("audit", "total", folder)["area_m2"]["ci_low"] == 0
    before = (folder / "corrected.gpkg").read_bytes()
    with pytest.raises(pv.StudyError, match="would be overwritten"):
        command(*drawing)
    assert (folder / "corrected.gpkg").read_bytes() == before


def test_a_review_of_all_cells_gives_the_truth_however_it_is_saved(found, tmp_path):
    pv.draw_audit(*found, tmp_path / "audit", cell_m=30)
    kept = geopandas.read_file(found[0]).geometry[:30]
    added = shapely.box(*NORTH_UP * (100, 30), *NORTH_UP * (140, 40))  # 25 m², across two cells
    geopandas.GeoSeries([*kept, kept[0], added, None], crs=UTM).to_crs(3857).to_file(tmp_path / "mine.gpkg")
    totals = pv.audit_totals(tmp_path / "audit", tmp_path / "mine.gpkg")
    for name, true in ("installations", 31), ("area_m2", 205):
        assert [totals[name][key] for key in ("estimate", "ci_low", "ci_high")] == pytest.approx(
            [true] * 3, rel=2e-3
        )


def test_the_draw_follows_its_seed(found, tmp_path):
    first, again, other = (
        pv.draw_audit(*found, tmp_path / name, cells=20, cell_m=8, seed=seed).geometry
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert first.equals(again) and not first.equals(other)


def test_an_empty_map_can_be_audited(tmp_path):
    raster = write(tmp_path / "a.tif", picture(panels()))
    mapped(raster, out=tmp_path / "map.geojson")
    pv.draw_audit(tmp_path / "map.geojson", raster, tmp_path / "audit", cells=20, cell_m=8)
    area = pv.audit_totals(tmp_path / "audit", unchanged=True)["area_m2"]
    assert area["estimate"] == area["ci_low"] == 0 < area["ci_high"]


def test_files_that_do_not_belong_together_are_refused(found, tmp_path):
    elsewhere = write(tmp_path / "b.tif", picture(panels()), NORTH_UP * Affine.translation(128, 0))
    with pytest.raises(pv.StudyError, match="lies outside"):
        pv.draw_audit(found[0], elsewhere, tmp_path / "audit")
    pv.draw_audit(*found, tmp_path / "audit")
    table = geopandas.read_file(found[0])
    for shapes, cause in (table.translate(5000), "No polygon"), (table.centroid, "points or lines"):
        shapes.to_file(tmp_path / "mine.gpkg")
        with pytest.raises(pv.StudyError, match=cause):
            pv.audit_totals(tmp_path / "audit", tmp_path / "mine.gpkg")
    with pytest.raises(pv.StudyError, match="no readable"):
        pv.audit_totals(tmp_path)
