"""What the report's tests share."""

from pathlib import Path

import nbformat

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
AWKWARD = r"=<b>a_b_</b> & *50%* $\x$ | [y](z) \(w\) `#` https://example.org/a_b"


def run_cells(name, folder, out, edit=str):
    """Run a notebook's code in this process, which spares a kernel's start."""
    scope = {}
    for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells:
        if "parameters" in cell.metadata.get("tags", []):
            scope |= {"RESULTS": str(folder), "OUT": str(out)}
        elif cell.cell_type == "code":
            exec(edit(cell.source), scope)
    return scope
