import zipfile

import geopandas
import pytest
import shapely

from pvlib_sam3.errors import StudyError
from tests.data.support import (
    MASK,
    OUTLINES,
    on_map,
)


@pytest.mark.parametrize("name", ["pv.gpkg", "pv.shp", "pv.geojson", "pv.json", "pv.zip"])
def test_every_vector_format_is_reprojected(tmp_path, read, name):
    labels = on_map().to_crs(4326)
    if name == "pv.zip":
        labels.to_file(tmp_path / "inner.shp")
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("__MACOSX/._inner.shp", "")
            for part in tmp_path.glob("inner.*"):
                archive.write(part, f"my labels/{part.name}")
    else:
        labels.to_file(tmp_path / name)
    assert (read(name).mask == MASK).all()


def test_odd_geometries_are_repaired(tmp_path, read):
    ring = OUTLINES[2].difference(shapely.box(12, 76, 16, 80))
    bow_tie = shapely.Polygon([(50, 50), (70, 60), (70, 50), (50, 60)])
    outlines = [
        shapely.MultiPolygon(OUTLINES[:2]),
        ring,
        bow_tie,
        shapely.Polygon(),
        None,
        shapely.box(500, 0, 510, 9),
    ]
    geopandas.GeoSeries(on_map(outlines).force_3d(12)).to_file(tmp_path / "pv.gpkg")
    mask = read("pv.gpkg").mask
    assert mask[50:60, 50:60].sum() == mask[50:60, 60:70].sum() == 50
    mask[50:60, 50:70] = False
    assert not mask[76:80, 12:16].any() and (mask ^ MASK).sum() == 16


def test_an_annotator_who_misses_the_imagery_is_an_error(tmp_path, read):
    on_map().to_file(tmp_path / "good.gpkg")
    on_map(crs="EPSG:32635").to_file(tmp_path / "far.gpkg")
    with pytest.raises(StudyError, match=r"None of the 3 polygons in .*far\.gpkg"):
        read(["good.gpkg", "good.gpkg", "far.gpkg"])


def test_points_are_refused(tmp_path, read):
    on_map([outline.centroid for outline in OUTLINES]).to_file(tmp_path / "pv.gpkg")
    with pytest.raises(StudyError, match="point or line"):
        read("pv.gpkg")


def test_layers_and_classes_must_be_named(tmp_path, read):
    on_map([*OUTLINES, shapely.box(50, 50, 60, 60)], use=["PV", "pv", "PV", "pool"]).to_file(
        tmp_path / "pv.gpkg"
    )
    on_map().to_file(tmp_path / "pv.gpkg", layer="roofs")
    with pytest.raises(StudyError, match="2 layers"):
        read("pv.gpkg")
    with pytest.raises(StudyError, match=r"no class solar\. They have pool, pv"):
        read("pv.gpkg", layer="pv", class_column="use", classes="solar")
    assert (read("pv.gpkg", layer="pv", class_column="use", classes="PV").mask == MASK).all()


POOL = shapely.box(50, 50, 60, 60)


@pytest.mark.parametrize(
    ("column", "values", "name"),
    [
        ("class", [1, 1, 1, 2], "1"),
        ("objectType", ["a", "a", "a", "b"], "a"),
        ("nutzung", ["Photovoltaik"] * 3 + ["Becken"], "photovoltaik"),
    ],
)
def test_an_attribute_of_classes_is_found(tmp_path, read, column, values, name):
    on_map([*OUTLINES, POOL], year=[2019, 2020, 2021, 2021], **{column: values}).to_file(tmp_path / "pv.gpkg")
    with pytest.raises(StudyError, match="several classes"):
        read("pv.gpkg")
    assert (read("pv.gpkg", classes=name).mask == MASK).all()


def test_attributes_that_describe_pv_are_no_classes(tmp_path, read):
    columns = {"id": [1, 2, 3], "label": ["PV 1", "PV 2", "PV 3"], "roof_type": ["flat", "flat", "gable"]}
    on_map(
        **columns,
        name=["Solar park", "School PV", "Mill"],
        note=["old solar", None, "shaded"],
        type=["pv", None, "PV"],
    ).to_file(tmp_path / "pv.gpkg")
    assert (read("pv.gpkg").mask == MASK).all()


def test_a_class_that_lies_elsewhere_still_counts(tmp_path, read):
    on_map([POOL, shapely.box(500, 0, 510, 9)], type=["pool", "pv"]).to_file(tmp_path / "pv.gpkg")
    with pytest.raises(StudyError, match="several classes"):
        read("pv.gpkg")


def test_stray_lines_of_a_repair_and_points_of_another_class_are_left_out(tmp_path, read):
    inner = shapely.GeometryCollection(
        [shapely.MultiPolygon(OUTLINES[:2]), shapely.LineString([(0, 0), (9, 9)])]
    )
    drawn = [shapely.GeometryCollection([inner]), OUTLINES[2], POOL.centroid]
    on_map(drawn, type=["pv", "pv", "tree"]).to_file(tmp_path / "pv.gpkg")
    assert (read("pv.gpkg", classes="pv").mask == MASK).all()


@pytest.mark.parametrize("suffix", [".shp", ".shx", ".dbf"])
def test_a_cut_shapefile_is_named(tmp_path, read, suffix):
    on_map().to_file(tmp_path / "pv.shp")
    part = tmp_path / f"pv{suffix}"
    part.write_bytes(part.read_bytes()[:-12])
    with pytest.raises(StudyError, match=f"pv{suffix} is cut short"):
        read("pv.shp")
