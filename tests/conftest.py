import pytest

from pvlib_sam3.recipes import BackboneSettings


@pytest.fixture(autouse=True)
def private_work_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("PVLIB_SAM3_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """A random SAM3 in the published layout, with dropout off."""
    from support.random_sam3 import save_random_sam3, tiny_config

    return save_random_sam3(tmp_path_factory.mktemp("sam3"), tiny_config())


@pytest.fixture(scope="session")
def sam3(tiny_checkpoint):
    import torch

    from pvlib_sam3.models.sam3 import Sam3

    return Sam3(BackboneSettings("sam3", str(tiny_checkpoint), precision="fp32"), torch.device("cpu"))


@pytest.fixture(scope="session")
def sam2():
    """SAM 2.1 with its real weights."""
    import torch

    from pvlib_sam3.models.sam2 import Sam2

    return Sam2(BackboneSettings("sam2", input_px=128, precision="fp32"), torch.device("cpu"))


@pytest.fixture(params=["sam3", "sam2"])
def backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def make_study(tmp_path, tiny_checkpoint):
    """Builds the tiny SAM3 study with `KEY=VALUE` overrides. A test's studies share one work folder."""
    from tests.studies import tiny_study

    return lambda *overrides: tiny_study(tmp_path, tiny_checkpoint, *overrides)
