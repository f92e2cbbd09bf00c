"""Segment solar panels by text, box or click, and study how those prompts compare. See docs/api.md."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pvlib_sam3.analysis.bootstrap import Bootstrap
    from pvlib_sam3.audit.folder import audit_totals, draw_audit
    from pvlib_sam3.data.demo import example
    from pvlib_sam3.drawing import draw
    from pvlib_sam3.errors import StudyError
    from pvlib_sam3.evaluation import evaluate
    from pvlib_sam3.interface import Model, load
    from pvlib_sam3.mapping.viewer import explore
    from pvlib_sam3.notebook import open_study
    from pvlib_sam3.report.text import inert
    from pvlib_sam3.report.writer import Report
    from pvlib_sam3.results import Results
    from pvlib_sam3.segmenting import Found
    from pvlib_sam3.study import load_study

# torch's idle threads spin for long, which makes it several times slower beside any other busy program.
# Sleeping at once would slow it when alone, so they spin briefly.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "600")

__all__ = [
    "Bootstrap",
    "Found",
    "Model",
    "Report",
    "Results",
    "StudyError",
    "audit_totals",
    "draw",
    "draw_audit",
    "evaluate",
    "example",
    "explore",
    "inert",
    "load",
    "load_study",
    "open_study",
]
# Each is imported on first use, so that nothing waits for torch or GDAL unless it needs them.
_HOMES = {
    "Bootstrap": "analysis.bootstrap",
    "Found": "segmenting",
    "Model": "interface",
    "Report": "report.writer",
    "Results": "results",
    "StudyError": "errors",
    "audit_totals": "audit.folder",
    "draw": "drawing",
    "draw_audit": "audit.folder",
    "evaluate": "evaluation",
    "explore": "mapping.viewer",
    "example": "data.demo",
    "inert": "report.text",
    "load": "interface",
    "load_study": "study",
    "open_study": "notebook",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
