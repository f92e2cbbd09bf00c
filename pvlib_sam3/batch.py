"""Running the notebooks through papermill into a report."""

import json
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from pvlib_sam3.errors import NotCalledFor, StudyError
from pvlib_sam3.report.pages import write_pages
from pvlib_sam3.report.staging import staged
from pvlib_sam3.study import PRIVATE_VARIABLE, Study
from pvlib_sam3.templates import shipped

KERNEL = "pvlib-sam3-batch"
OVERVIEW = "00_overview.ipynb"
USER_ERRORS = {StudyError.__name__, *(kind.__name__ for kind in StudyError.__subclasses__())}
# Notebooks run inside the report folder, so no local path shows in them.
PARAMETERS = {"STUDY": "study.yaml", "RESULTS": ".", "OUT": "."}


def run_study(study: Study, notebooks: Sequence[Path], out: Path, keep_earlier: bool = False) -> Path:
    """Execute `notebooks` and return the report's index page. A failure leaves the previous report whole."""
    with staged(out, study, keep_earlier) as folder, _own_kernel(study, folder):
        for notebook in notebooks:
            print(notebook.stem, file=sys.stderr, flush=True)
            started = time.perf_counter()
            skipped = _execute(notebook, folder, study)
            print(f"  {skipped or f'done in {time.perf_counter() - started:.0f} s'}", file=sys.stderr)
        write_pages(folder)
    return out / "index.html"


def find_notebooks(study_file: Path, only: str | None = None) -> list[Path]:
    """The notebooks of the study's working copy, or else the shipped ones, in running order.

    `only` holds numbers such as "05,06".
    """
    beside = study_file.resolve().parent.parent / "notebooks"
    folder = beside if (beside / OVERVIEW).exists() else shipped("notebooks")
    notebooks = sorted(folder.glob("[0-9][0-9]_*.ipynb"), key=_running_order)
    if only is None:
        return notebooks
    wanted = {number.strip().zfill(2) for number in only.split(",")}
    known = sorted(path.name[:2] for path in notebooks)
    if not wanted <= set(known):
        raise StudyError(f"--only takes numbers among {', '.join(known)}, not {only!r}.")
    return [path for path in notebooks if path.name[:2] in wanted]


def _running_order(notebook: Path) -> tuple[bool, bool, str]:
    """Notebooks that only read results follow those that make them, and the overview comes last."""
    return notebook.name == OVERVIEW, "RESULTS" in papermill.inspect_notebook(str(notebook)), notebook.name


def _execute(notebook: Path, folder: Path, study: Study) -> str:
    """Run a notebook into `folder`. Returns why it was skipped, if it was."""
    declared = papermill.inspect_notebook(str(notebook))
    if "OUT" not in declared or not declared.keys() & {"STUDY", "RESULTS"}:
        raise StudyError(
            f"{notebook.name} needs a cell tagged `parameters` that sets OUT, and STUDY or RESULTS."
        )
    failed = study.work_dir / "failed" / notebook.name
    failed.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        running = Path(scratch) / notebook.name
        # Unix sockets cannot race for ports, and no other user of the machine can listen in.
        sockets = {"transport": "ipc", "ip": f"{scratch}/kernel"} if os.name == "posix" else {}
        try:
            executed = papermill.execute_notebook(
                nbformat.read(notebook, 4),
                str(running),
                {name: value for name, value in PARAMETERS.items() if name in declared},
                kernel_name=KERNEL,
                cwd=str(folder),
                progress_bar=False,
                request_save_on_cell_execute=False,
                config=Config(KernelManager=sockets),
                stderr_file=sys.stderr,
            )
        except papermill.PapermillExecutionError as error:
            cause = " ".join(error.evalue.split())
            if error.ename == NotCalledFor.__name__:
                return f"skipped: {cause}"
            failed.write_bytes(running.read_bytes())
            if error.ename in ("ImportError", "ModuleNotFoundError") and "'pvlib_sam3" in cause:
                copy = shlex.quote(str(notebook.parent.parent))
                raise StudyError(
                    f"{notebook} is for another version ({cause.partition(' (')[0]}). Renew the shipped "
                    f"notebooks with `pvlib-sam3 init {copy} --refresh`. For your own, see docs/api.md."
                ) from None
            if error.ename not in USER_ERRORS:
                cause = f"{error.ename}: {cause} (the traceback is in {failed})"
            raise StudyError(f"{notebook.name} failed: {cause}") from None
        except DeadKernelError:
            raise StudyError(
                f"{notebook.name} failed: its kernel died, most likely for lack of memory."
            ) from None
    nbformat.write(_for_readers(executed, study), folder / notebook.name)
    return ""


def _for_readers(notebook: nbformat.NotebookNode, study: Study) -> nbformat.NotebookNode:
    """Drop progress bars, warnings and timings. They were shown in the terminal, and may hold local paths.

    Cells tagged `operator` go too, and those tagged `imagery` where the study leaves them nothing to show.
    """
    dropped = {"operator"} if study.show_imagery else {"operator", "imagery"}
    notebook.cells = [cell for cell in notebook.cells if dropped.isdisjoint(cell.metadata.get("tags", []))]
    notebook.metadata.pop("papermill", None)
    notebook.metadata.pop("widgets", None)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.id = "injected-parameters"  # a random one would make every rerun differ
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


@contextmanager
def _own_kernel(study: Study, folder: Path) -> Iterator[None]:
    """Offer this very Python as a kernel, whatever the user's `python3` kernel may point at."""
    with tempfile.TemporaryDirectory() as scratch:
        spec = Path(scratch, "kernels", KERNEL, "kernel.json")
        spec.parent.mkdir(parents=True)
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        command.append("--log-level=CRITICAL")  # it logs its own orderly shutdown as an error
        spec.write_text(json.dumps({"argv": command, "display_name": KERNEL, "language": "python"}))
        with patch.dict(
            os.environ, {"JUPYTER_PATH": scratch, PRIVATE_VARIABLE: study.private_json(folder / "study.yaml")}
        ):
            yield
