"""`label`, with a model that takes blue for PV, and once with SAM 2.1."""

import json
from types import SimpleNamespace

import geopandas
import numpy as np
import pytest
import shapely
import torch
from affine import Affine
from typer.testing import CliRunner

import pvlib_sam3 as pv
from pvlib_sam3.cli import app
from pvlib_sam3.data.ground import transformed
from pvlib_sam3.models.backbone import Head
from tests.mapping.scenes import GSD_M, NORTH_UP, UTM, panels, picture, write, write_vrt

BOXES = [(20, 30, 60, 50), (150, 100, 170, 180)]
AREAS_M2 = [50, 100]


class Blue(Head):
    def decode(self, features, marks, size):
        return (features["images"][..., 2].float() - 128) / 3


@pytest.fixture
def model():
    loaded = pv.load("sam2")
    loaded._head = lambda prompt, _: Blue(torch.device("cpu"), torch.float32, prompt)
    return loaded


@pytest.fixture
def image(tmp_path):
    return write(tmp_path / "images" / "a.tif", picture(panels(*BOXES)))


def layer(path, shapes, crs=UTM, **columns):
    placed = geopandas.GeoDataFrame(
        columns, geometry=transformed(np.array(shapes, object), NORTH_UP), crs=UTM
    )
    placed.to_crs(crs).to_file(path)
    return path


def prompts_as(kind, folder, stem="a", names=("pv", "pv"), boxes=BOXES):
    folder.mkdir(exist_ok=True)
    named = list(zip(names, boxes, strict=True))
    if kind in ("gpkg", "geojson"):
        return layer(
            folder / f"{stem}.{kind}", shapely.box(*np.transpose(boxes)), "EPSG:4326", **{"class": names}
        )
    if kind == "coco":
        text = json.dumps(
            {
                "images": [{"id": 1, "file_name": f"{stem}.jpg", "width": 256, "height": 256}],
                "categories": [{"id": name, "name": name} for name in set(names)],
                "annotations": [
                    {"image_id": 1, "category_id": name, "bbox": [x0, y0, x1 - x0, y1 - y0]}
                    for name, (x0, y0, x1, y1) in named
                ],
            }
        )
    elif kind == "labelme":
        text = json.dumps(
            {
                "shapes": [
                    {"label": name, "shape_type": "rectangle", "points": [box[2:], box[:2]]}
                    for name, box in named
                ]
            }
        )
    elif kind == "yolo":
        (folder / "classes.txt").write_text("pv\npool\n")
        rows = [
            (int(name != "pv"), (x0 + x1) / 512, (y0 + y1) / 512, (x1 - x0) / 256, (y1 - y0) / 256)
            for name, (x0, y0, x1, y1) in named
        ]
        text = "\r\n".join(" ".join(map(str, row)) for row in rows)
    else:
        edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        objects = "".join(
            f"<object><name>{name}</name><bndbox>{edges.format(*box)}</bndbox></object>"
            for name, box in named
        )
        text = f"<annotation><size><width>256</width><height>256</height></size>{objects}</annotation>"
    path = folder / (stem + {"yolo": ".txt", "voc": ".xml"}.get(kind, ".json"))
    path.write_text(text, encoding="utf-8-sig")
    return path


TOOLS = ["coco", "labelme", "yolo", "voc"]


@pytest.mark.parametrize("kind", ["gpkg", "geojson", *TOOLS])
def test_every_format_gives_the_same_outlines_and_names_its_classes(model, image, tmp_path, kind):
    loose = [(x0 - 3, y0 - 3, x1 + 3, y1 + 3) for x0, y0, x1, y1 in BOXES]
    table = model.label(image, prompts_as(kind, tmp_path / "p", boxes=loose))
    assert table.area_m2.tolist() == pytest.approx(AREAS_M2, rel=0.05)
    assert table.area_m2.tolist() == pytest.approx(table.area.tolist())
    assert table.count_coordinates().tolist() == [5, 5] and table.crs == UTM
    mixed = prompts_as(kind, tmp_path / "q", names=("pool", "pv"))
    with pytest.raises(pv.StudyError, match="several classes"):
        model.label(image, mixed)
    assert model.label(image, mixed, classes=["PV"]).area_m2.tolist() == pytest.approx([100], rel=0.05)


@pytest.mark.parametrize("kind", TOOLS)
def test_labels_of_plain_images_serve_as_their_labels(model, tmp_path, kind):
    for stem, boxes in ("a", BOXES), ("b", [(100, 200, 140, 220)]), ("c", []):
        write(tmp_path / "images" / f"{stem}.png", picture(panels(*boxes)), None, None, "PNG")
        if boxes:
            prompts_as(kind, tmp_path / "p", stem, ["pv"] * len(boxes), boxes)
    table = model.label(tmp_path / "images", tmp_path / "p", out := tmp_path / "labels.gpkg", gsd_m=GSD_M)
    assert table.file.tolist() == ["a.png", "a.png", "b.png"]
    words = ["inspect", tmp_path / "images", "--labels", out, "--gsd", GSD_M]
    seen = json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)
    assert (seen["objects"], seen["pv_area_m2"]) == (3, pytest.approx(200, rel=0.05))


def test_clicks_and_boxes_find_objects_of_any_size_across_sheets(model, tmp_path):
    bands, box = (
        picture(panels((100, 150, 700, 550), (760, 700, 772, 708), shape=(800, 800))),
        (100, 150, 700, 550),
    )
    write(tmp_path / "sheets" / "a.tif", bands[:, :, :400])
    write(tmp_path / "sheets" / "b.tif", bands[:, :, 400:], NORTH_UP * Affine.translation(400, 0))
    shapes = [shapely.Point(766, 704), shapely.box(*box), shapely.Point(390, 300)]
    table = model.label(tmp_path / "sheets", layer(tmp_path / "p.gpkg", shapes))
    assert table.prompt.tolist() == ["click", "box", "click"]
    assert table.area_m2.tolist() == pytest.approx([6, 15_000, 15_000], rel=0.04)


def test_a_huge_raster_is_read_only_where_it_is_prompted(model, image):
    raster = write_vrt(image.with_name("all.vrt"), 500_000, {"a.tif": (400_000, 300_000, 256, 256)})
    sketch = SimpleNamespace(boxes=[np.add(BOXES[0], (400_000, 300_000) * 2)], points=[])
    assert model.label(raster, sketch).area_m2.tolist() == pytest.approx([50], rel=0.05)


def test_doubt_marks_a_box_that_holds_little_or_nothing(model, image):
    table = model.label(
        image, SimpleNamespace(boxes=[BOXES[0], (40, 30, 120, 50), (200, 200, 220, 220)], points=[])
    )
    assert table.doubt[0] < 0.1 and 0.5 < table.doubt[1] < table.doubt[2] == 1


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([shapely.box(*BOXES[0]), shapely.box(300, 10, 320, 20)], "1 of the 2 prompts .* outside"),
        ([shapely.box(*BOXES[0]), None], "Feature 2 .* no shape"),
        ([shapely.box(10, 10, 10, 20)], "no area"),
        ([shapely.box(0.1, 0.1, 0.5, 0.6)], "Check its units"),
        ([shapely.LineString([(1, 1), (9, 9)])], "a line"),
        ([shapely.Point(240, 240)], "nodata"),
        ([], "holds 0 boxes"),
    ],
)
def test_bad_prompts_are_named_and_nothing_is_written(model, tmp_path, shapes, cause):
    image = write(tmp_path / "a.tif", picture(panels(*BOXES)) * ~panels((200, 200, 256, 256)))
    with pytest.raises(pv.StudyError, match=cause):
        model.label(image, layer(tmp_path / "p.gpkg", shapes), tmp_path / "out.gpkg")
    assert not (tmp_path / "out.gpkg").exists()


@pytest.mark.parametrize(
    ("box", "cause"), [((300, 10, 340, 20), "outside the image"), ((5, 5, 5, 9), "empty box")]
)
@pytest.mark.parametrize("kind", TOOLS)
def test_bad_boxes_of_a_tool_are_named(model, image, tmp_path, kind, box, cause):
    with pytest.raises(pv.StudyError, match=cause):
        model.label(image, prompts_as(kind, tmp_path / "p", names=["pv"], boxes=[box]))


def test_prompts_for_a_missing_image_are_not_dropped(model, image, tmp_path):
    write(image.with_name("b.tif"), picture(panels()), NORTH_UP * Affine.translation(256, 0))
    for stem in "az":
        prompts_as("voc", tmp_path / "p", stem)
    with pytest.raises(pv.StudyError, match="prompts for z"):
        model.label(image.parent, tmp_path / "p")


def test_corrected_labels_and_the_prompts_are_never_replaced(model, image, tmp_path):
    prompts, out = prompts_as("gpkg", tmp_path / "p"), tmp_path / "out.gpkg"
    model.label(image, prompts, out)
    model.label(image, prompts, out).head(1).to_file(out, layer="labels")
    for kept in out, prompts:
        before = kept.read_bytes()
        with pytest.raises(pv.StudyError, match="Choose another name"):
            model.label(image, prompts, kept)
        assert kept.read_bytes() == before


def test_sam2_outlines_generated_panels_better_than_their_boxes(tmp_path):
    image, truth = pv.example()
    geopandas.read_file(truth).envelope.to_file(boxes := tmp_path / "boxes.gpkg")

    def command(*words):
        return json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)

    printed = command("label", image, "--prompts", boxes, "-o", tmp_path / "labels.gpkg")
    assert printed["polygons"] == len(geopandas.read_file(boxes)) and "SAM 2.1" in printed["model"]
    made, filled = (
        command("evaluate", path, image, "--labels", truth) for path in (tmp_path / "labels.gpkg", boxes)
    )
    assert made["iou"] > 0.8 > filled["iou"] and made["object_recall"] == 1 and filled["area_bias"] > 0.3
