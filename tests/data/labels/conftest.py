import pytest

from tests.data.support import (
    NORTH_UP,
    UTM,
    photo,
    whole,
    write,
)


@pytest.fixture
def read(tmp_path):
    write(tmp_path / "a.tif", photo(), NORTH_UP, UTM)
    return lambda labels, **settings: whole(tmp_path, images="a.tif", labels=labels, **settings)
