"""The notebook sources."""

import ast

import nbformat
import pytest

from pvlib_sam3.batch import PARAMETERS
from tests.studies import ROOT


@pytest.fixture(params=sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def cells(request):
    return [cell for cell in nbformat.read(request.param, 4).cells if cell.cell_type == "code"]


def test_committed_without_outputs(cells):
    assert not any(cell.outputs or cell.execution_count for cell in cells)


def test_parameters_are_literals_that_work_from_the_notebooks_folder(cells):
    (cell,) = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    defaults = {line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(cell.source).body}
    assert defaults.keys() <= PARAMETERS.keys()
    assert "california" not in defaults.pop("OUT")
    (source,) = defaults.values()
    assert (ROOT / "notebooks" / source).exists()
