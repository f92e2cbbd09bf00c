import matplotlib.pyplot as plt
import pytest

from pvlib_sam3.report import writer


@pytest.fixture
def shown(monkeypatch):
    """What a notebook would display."""
    outputs = []
    monkeypatch.setattr(writer, "display", lambda bundle, **_: outputs.append(bundle))
    with plt.rc_context():
        yield outputs
