import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from pvlib_sam3.data.locate import locate, locate_imagery
from pvlib_sam3.errors import DataAbsent, StudyError
from pvlib_sam3.study import Imagery
from tests.data.support import machine, public, tile_folder, write_pair


def test_unlabelled_imagery_comes_with_its_credit(tmp_path):
    (tmp_path / "no_pv").mkdir()
    settings = public(tmp_path, south_tyrol=tmp_path)
    path, label, _ = locate_imagery(Imagery(source="south_tyrol", path="no_pv"), settings)
    assert path == tmp_path / "no_pv"
    assert label == "South Tyrol (Orthofoto 2023, Autonome Provinz Bozen)"


@pytest.mark.parametrize("has_folder", [False, True])
def test_absent_imagery_says_how_to_get_it_and_names_no_local_path(tmp_path, has_folder):
    settings = public(tmp_path, **({"south_tyrol": tmp_path} if has_folder else {}))
    with pytest.raises(DataAbsent, match=r"no_pv/.*folders\.south_tyrol") as absent:
        locate_imagery(Imagery(source="south_tyrol", path=str(tmp_path / "village.tif")), settings)
    assert str(tmp_path) not in str(absent.value)
    with pytest.raises(StudyError, match="Did you mean south_tyrol"):
        locate_imagery(Imagery(source="south_tirol"), settings)


def test_a_data_set_gives_its_first_image_or_the_part_named(tmp_path):
    settings = tile_folder(tmp_path, 2)
    assert locate_imagery(Imagery(source="mine"), settings)[:2] == (tmp_path / "images" / "p0-0.png", "mine")
    assert locate_imagery(Imagery(source="mine", path="images"), settings)[0] == tmp_path / "images"


def test_a_mistyped_folder_setting_does_not_pass_for_absent_data(tmp_path):
    with pytest.raises(StudyError, match="Did you mean queens"):
        locate("queens", public(tmp_path, Queens=tmp_path))


@pytest.fixture
def archive(tmp_path):
    write_pair(tmp_path / "image.png", tmp_path / "mask.png")
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as opened:
        opened.write(tmp_path / "image.png", "top/images/a.png")
        opened.write(tmp_path / "mask.png", "top/masks/a.png")
    return tmp_path / "set.zip"


@pytest.fixture
def get(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def get(allowed=True, **download):
        settings = machine(
            tmp_path,
            folder=None,
            downloads=[{"url": f"http://127.0.0.1:{server.server_port}/set.zip", "inside": "top"} | download],
            acquisitions=[{"name": "a", "images": "images/*", "labels": "masks/{stem}.*"}],
        )
        [(_, pairs)] = locate("mine", settings.model_copy(update={"download": allowed})).acquisitions
        return [pair.name for pair in pairs]

    yield get
    server.shutdown()
    server.server_close()


def test_a_set_is_fetched_only_when_allowed_and_only_once(archive, get):
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    with pytest.raises(DataAbsent, match="download=true"):
        get(allowed=False, sha256=sha256)
    assert get(sha256=sha256) == ["a"]
    archive.unlink()
    assert get(sha256=sha256) == get(allowed=False, sha256=sha256) == ["a"]


@pytest.mark.parametrize(
    ("download", "cause"),
    [({"sha256": "0" * 64}, "sha256"), ({"size_bytes": 5}, "says 5"), ({"inside": "x"}, "no files")],
)
def test_another_archive_than_the_manifest_describes_is_refused(archive, get, download, cause):
    with pytest.raises(StudyError, match=cause):
        get(**download)


def test_a_failed_or_truncated_download_is_not_kept(archive, get):
    content = archive.read_bytes()
    archive.unlink()
    with pytest.raises(StudyError, match="404"):
        get()
    archive.write_bytes(content[:1000])
    with pytest.raises(StudyError, match="not the expected zip"):
        get()
    archive.write_bytes(content)
    assert get() == ["a"]


def test_an_archive_cannot_write_outside_its_folder(tmp_path, archive, get):
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("top/../outside.txt", "")
    with pytest.raises(StudyError, match="outside its folder"):
        get()
    assert not list(tmp_path.rglob("outside.txt"))
