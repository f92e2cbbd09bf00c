import numpy as np
import pytest
import shapely
from PIL import Image

from pvlib_sam3.data.labels import shapes
from pvlib_sam3.data.objects import object_boxes
from pvlib_sam3.errors import StudyError
from tests.data.support import (
    MASK,
    OUTLINES,
    POINTS,
    on_map,
    save,
    whole,
    write,
)


def test_pixels_go_by_majority_across_kinds_of_label(tmp_path, read):
    on_map([OUTLINES[0], OUTLINES[1], shapely.box(50, 50, 60, 60)]).to_file(tmp_path / "1.gpkg")
    on_map([OUTLINES[2], OUTLINES[2], shapely.box(0, 0, 5, 5), shapely.box(0, 0, 5, 5)]).to_file(
        tmp_path / "2.gpkg"
    )
    write(tmp_path / "3.png", MASK)
    assert (read(["1.gpkg", "2.gpkg", "3.png"]).mask == MASK).all()
    assert len(read(["1.gpkg", "3.png"]).boxes) == 2  # a tie is not a majority


def test_labelme_with_holes(tmp_path, read):
    shapes = [{"label": "pv", "points": points.tolist()} for points in POINTS]
    shapes.append({"label": "notpv", "shape_type": "rectangle", "points": [[16, 80], [12, 76]]})
    save(tmp_path / "a.json", {"shapes": shapes, "imageWidth": 96, "imageHeight": 96})
    with pytest.raises(StudyError, match=r"classes \(notpv, pv\)"):
        read("{stem}.json")
    mask = read("{stem}.json", holes="notpv").mask
    assert not mask[76:80, 12:16].any() and (mask ^ MASK).sum() == 16


def test_yolo_outlines_are_read_and_boxes_refused(tmp_path, read):
    (tmp_path / "a.txt").write_text("".join(f"0 {' '.join(map(str, p.ravel() / 96))}\r\n\n" for p in POINTS))
    assert (read("{stem}.txt").mask == MASK).all()
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(StudyError, match="with boxes"):
        read("{stem}.txt")


def test_labelme_rectangles_are_boxes(tmp_path, read):
    drawn = [{"label": "pv", "shape_type": "rectangle", "points": points[::2].tolist()} for points in POINTS]
    save(tmp_path / "a.json", {"shapes": drawn})
    with pytest.raises(StudyError, match="with boxes"):
        read("a.json")
    assert (read("a.json", boxes_are_outlines=True).mask == MASK).all()


@pytest.mark.parametrize("form", ["version 1", "export", "project"])
def test_via_outlines(tmp_path, read, form):
    regions = [
        {
            "shape_attributes": {"name": "polygon", "all_points_x": x, "all_points_y": y},
            "region_attributes": {"what": "solar"},
        }
        for x, y in (points.T.tolist() for points in POINTS)
    ]
    regions.append(
        {
            "shape_attributes": {"name": "circle", "cx": 55, "cy": 55, "r": 6},
            "region_attributes": {"what": "pool"},
        }
    )
    document = {
        "a.tif9": {
            "filename": "a.tif",
            "regions": dict(enumerate(regions)) if form == "version 1" else regions,
        }
    }
    name = save(
        tmp_path / "via.json",
        {"_via_settings": {}, "_via_img_metadata": document} if form == "project" else document,
    )
    assert (read(name, classes="solar").mask == MASK).all()
    assert read(name, classes="pool").mask.sum() == pytest.approx(36 * np.pi, rel=0.05)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"id": 1, "annotations": []}]', "COCO, LabelMe, VIA, YOLO"),
        ('{"labels": []}', "COCO, LabelMe, VIA, YOLO"),
        ('{"shapes": [{"label": "pv", "poi', "as JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"shapes": [3]}', "as LabelMe"),
        (" " * 1_000_001, "over 1 MB"),
    ],
    ids=lambda text: text[:12],
)
def test_what_cannot_be_read_gets_one_line_with_its_name(tmp_path, read, monkeypatch, text, cause):
    monkeypatch.setattr(shapes, "MAX_FILE_MB", 1)
    (tmp_path / "l.json").write_text(text)
    with pytest.raises(StudyError, match=rf"^[^\n]*l\.json[^\n]*{cause}[^\n]*$"):
        read("l.json")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["labelme", "mask", "yolo", "as stored"])
def test_labels_lie_on_a_photograph_in_any_orientation(tmp_path, orientation, form):
    from PIL.ImageOps import exif_transpose

    stored, exif = Image.fromarray(np.dstack([MASK[:, :80] * np.uint8(200)] * 3)), Image.Exif()
    exif[274] = orientation
    stored.save(tmp_path / "a.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "a.jpg") as file:
        upright = np.asarray(exif_transpose(file))[..., 0] > 100
    # Only labels that state another size than the upright one can show that they ignored the tag.
    drawn = MASK[:, :80] if form == "as stored" and orientation > 4 else upright
    rings = [shapely.get_coordinates(shapely.box(*box)) for box in object_boxes(drawn)]
    name = {"mask": "m.png", "yolo": "a.txt"}.get(form, "a.json")
    write(tmp_path / "m.png", drawn)
    (tmp_path / "a.txt").write_text(
        "\n".join(f"0 {' '.join(map(str, (r / drawn.shape[::-1]).ravel()))}" for r in rings)
    )
    size = {"imageWidth": drawn.shape[1], "imageHeight": len(drawn)}
    save(tmp_path / "a.json", size | {"shapes": [{"label": "pv", "points": ring.tolist()} for ring in rings]})
    tile = whole(tmp_path, images="a.jpg", labels=name)
    assert (tile.mask == (tile.image[..., 0] > 100)).all()
    assert (tile.mask[: len(upright), : upright.shape[1]] == upright).all()
