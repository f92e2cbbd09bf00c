import numpy as np
import pytest

from pvlib_sam3.errors import StudyError
from tests.data.support import (
    MASK,
    POINTS,
    coco,
    save,
)

RINGS = [[points.ravel().tolist()] for points in POINTS]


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
        (coco([]), "Nothing is drawn"),
        (coco([{"size": [48, 48], "counts": [0, 48 * 48]}]), "both 96 x 96 and 48 x 48"),
        (coco([{"size": [1, 10**9], "counts": [0, 10**9]}], size=None), "the limit"),
        (coco([[[0, 0, 1e300, 0, 5, 5]]]), "a coordinate"),
        (coco(RINGS) | {"categories": [{"id": 2, "name": "pv"}]}, "category_id 1, which is not listed"),
        (coco(RINGS) | {"images": [{"id": 7, "file_name": n} for n in ("a.tif", "b.tif")]}, "share the id 7"),
        (coco([[[200, 200, 210, 200, 210, 210]]]), "No polygon"),
    ],
)
def test_coco_that_does_not_fit_is_refused(tmp_path, read, document, cause):
    with pytest.raises(StudyError, match=cause):
        read(save(tmp_path / "c.json", document))


def test_quoted_ids_a_repeated_image_and_shares_change_nothing(tmp_path, read):
    document = coco([[(points.ravel() / 96).tolist()] for points in POINTS])
    document["images"].append(document["images"][0] | {"id": 8})
    document["annotations"][0] |= {"image_id": "8", "category_id": "1"}
    assert (read(save(tmp_path / "c.json", document)).mask == MASK).all()


def test_a_box_is_an_outline_only_on_request_and_stops_nothing_in_another_class(tmp_path, read):
    document = coco(RINGS)
    document["categories"].append({"id": 2, "name": "roof"})
    document["annotations"].append(
        {"image_id": 7, "category_id": 2, "segmentation": [], "bbox": [50, 50, 9, 8]}
    )
    name = save(tmp_path / "c.json", document)
    assert (read(name, classes="pv").mask == MASK).all()
    with pytest.raises(StudyError, match="boxes_are_outlines"):
        read(name, classes="roof")
    assert read(name, classes="roof", boxes_are_outlines=True).boxes.tolist() == [[50, 50, 59, 58]]
