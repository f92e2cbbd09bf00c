import json
import zipfile

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from scipy import ndimage

from pvlib_sam3.data.objects import label_objects, object_boxes, object_centroids
from pvlib_sam3.errors import StudyError
from tests.data.support import MASK, NORTH_UP, OUTLINES, UTM, on_map, photo, whole, write

WHITE = MASK * np.uint8(255)
POINTS = [shapely.get_coordinates(outline)[:-1] for outline in OUTLINES]


@pytest.fixture
def read(tmp_path):
    write(tmp_path / "a.tif", photo(), NORTH_UP, UTM)
    return lambda labels, **settings: whole(tmp_path, images="a.tif", labels=labels, **settings)


def save(path, document):
    path.write_text(json.dumps(document))
    return path.name


def coco(segmentations, size=96, name="photos\\A.tif"):
    return {
        "images": [{"id": 7, "file_name": name, "width": size, "height": size}],
        "categories": [{"id": 1, "name": "pv"}],
        "annotations": [{"image_id": 7, "category_id": 1, "segmentation": s} for s in segmentations],
    }


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("m.png", MASK, {}),
        ("m.png", WHITE, {}),
        ("m.bmp", MASK * np.uint8(212), {}),
        ("m.tif", MASK * np.uint16(1200), {}),
        ("m.tif", MASK.astype(np.float32), {}),
        ("m.tif", WHITE, {"nodata": 0}),
        ("m.png", np.stack([WHITE * 0, WHITE * 0, WHITE // 2]), {}),
        ("m.png", np.stack([WHITE, WHITE, WHITE, WHITE | 255]), {}),
        ("m.png", MASK, {"palette": {0: (68, 1, 84), 1: (253, 231, 36)}}),
        ("m.png", ~MASK, {"palette": {0: (255, 255, 255), 1: (0, 0, 0)}}),
        (
            "m.png",
            np.where(MASK, 200, 60 * ndimage.binary_dilation(MASK)).astype(np.uint8)
            + 55 * ndimage.binary_erosion(MASK).astype(np.uint8),
            {},
        ),
        ("m.jpg", WHITE, {"quality": 60}),
        ("m.jpg", np.stack([WHITE] * 3), {}),
    ],
    ids=[
        "0/1",
        "0/255",
        "code",
        "16-bit",
        "float",
        "nodata 0",
        "blue",
        "rgba",
        "legend",
        "white first",
        "anti-aliased",
        "jpeg",
        "rgb jpeg",
    ],
)
def test_every_mask_encoding_gives_the_same_mask(tmp_path, read, name, pixels, options):
    write(tmp_path / name, pixels, **options)
    tile = read(name)
    assert (tile.mask == MASK).all() and tile.valid.all()


@pytest.mark.parametrize(
    ("pv", "other", "name"),
    [([2], [1], 2), ([211], [212], 211), ([255], [128], 255), ([255, 0, 0], [0, 255, 0], "#ff0000")],
)
def test_several_classes_in_a_mask_need_a_named_one(tmp_path, read, pv, other, name):
    pixels = MASK * np.array(pv, np.uint8)[:, None, None]
    pixels[:, 50:60, 50:60] = np.array(other)[:, None, None]
    write(tmp_path / "m.png", pixels)
    with pytest.raises(StudyError, match=f"several classes .*{name}"):
        read("m.png")
    assert (read("m.png", classes=name).mask == MASK).all()


def test_nodata_in_a_mask_is_unlabelled(tmp_path, read):
    pixels = MASK.astype(np.uint8)
    pixels[90:] = 255
    write(tmp_path / "m.tif", pixels, nodata=255)
    tile = read("m.tif")
    assert (tile.mask == MASK).all() and (tile.valid == (pixels < 255)).all()


def test_a_mask_of_another_size_or_place_is_named(tmp_path, read):
    write(tmp_path / "small.tif", MASK[:90])
    write(tmp_path / "moved.tif", MASK, NORTH_UP @ Affine.translation(3, 0), UTM)
    with pytest.raises(StudyError, match=r"small\.tif is 96 x 90"):
        read("small.tif")
    with pytest.raises(StudyError, match=r"moved\.tif does not lie on"):
        read("moved.tif")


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
    with pytest.raises(StudyError, match="points or lines"):
        read("pv.gpkg")


def test_layers_and_classes_must_be_named(tmp_path, read):
    on_map([*OUTLINES, shapely.box(50, 50, 60, 60)], use=["PV", "pv", "PV", "pool"]).to_file(
        tmp_path / "pv.gpkg"
    )
    on_map().to_file(tmp_path / "pv.gpkg", layer="roofs")
    with pytest.raises(StudyError, match="2 layers"):
        read("pv.gpkg")
    with pytest.raises(StudyError, match="classes pool, pv"):
        read("pv.gpkg", layer="pv", class_column="use", classes="solar")
    assert (read("pv.gpkg", layer="pv", class_column="use", classes="PV").mask == MASK).all()


def test_pixels_go_by_majority_across_kinds_of_label(tmp_path, read):
    on_map([OUTLINES[0], OUTLINES[1], shapely.box(50, 50, 60, 60)]).to_file(tmp_path / "1.gpkg")
    on_map([OUTLINES[2], OUTLINES[2], shapely.box(0, 0, 5, 5), shapely.box(0, 0, 5, 5)]).to_file(
        tmp_path / "2.gpkg"
    )
    write(tmp_path / "3.png", MASK)
    assert (read(["1.gpkg", "2.gpkg", "3.png"]).mask == MASK).all()
    assert len(read(["1.gpkg", "3.png"]).boxes) == 2  # a tie is not a majority


def test_coco_polygons_and_runs(tmp_path, read):
    assert (read(save(tmp_path / "c.json", coco([[p.ravel().tolist()] for p in POINTS]))).mask == MASK).all()
    counts = np.diff([0, *(np.flatnonzero(np.diff(MASK.T.ravel())) + 1), MASK.size]).tolist()
    assert (read(save(tmp_path / "c.json", coco([{"size": [96, 96], "counts": counts}]))).mask == MASK).all()
    # The runs 100, 3, 93, 2 and 9018, packed: the last two are stored as -1 and 8925.
    packed = read(save(tmp_path / "c.json", coco([{"size": [96, 96], "counts": "T33m2Omf8"}]))).mask
    assert np.argwhere(packed.T).tolist() == [[1, 4], [1, 5], [1, 6], [2, 4], [2, 5]]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (coco([[]]), "no segmentation"),
        (coco([], size=48), "drawn on 48 x 48"),
        (coco([], name="b.tif"), "does not list"),
        (coco([[[200, 200, 210, 200, 210, 210]]]), "No polygon"),
    ],
)
def test_coco_that_does_not_fit_is_refused(tmp_path, read, document, cause):
    with pytest.raises(StudyError, match=cause):
        read(save(tmp_path / "c.json", document))


def test_labelme_with_holes(tmp_path, read):
    shapes = [{"label": "pv", "points": points.tolist()} for points in POINTS]
    shapes.append({"label": "notpv", "shape_type": "rectangle", "points": [[16, 80], [12, 76]]})
    save(tmp_path / "a.json", {"shapes": shapes, "imageWidth": 96, "imageHeight": 96})
    with pytest.raises(StudyError, match="classes notpv, pv"):
        read("{stem}.json")
    mask = read("{stem}.json", holes="notpv").mask
    assert not mask[76:80, 12:16].any() and (mask ^ MASK).sum() == 16


def test_yolo_outlines_are_read_and_boxes_refused(tmp_path, read):
    (tmp_path / "a.txt").write_text("".join(f"0 {' '.join(map(str, p.ravel() / 96))}\r\n\n" for p in POINTS))
    assert (read("{stem}.txt").mask == MASK).all()
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(StudyError, match="three points"):
        read("{stem}.txt")


def test_objects_are_8_connected_and_boxed_on_pixel_edges():
    mask = np.zeros((6, 6), bool)
    mask[0, 0] = mask[2, 4] = mask[3, 3] = True
    assert label_objects(mask)[0][mask].tolist() == [1, 2, 2]
    assert object_boxes(mask).tolist() == [[0, 0, 1, 1], [3, 2, 5, 4]]
    assert object_centroids(mask).tolist() == [[0.5, 0.5], [4, 3]]
