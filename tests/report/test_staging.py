import shutil

import nbformat
import pytest

from pvlib_sam3.errors import StudyError
from pvlib_sam3.report.staging import staged, stamped
from tests.studies import write_report


def test_a_new_report_keeps_the_users_own_files(make_study, tmp_path):
    write_report(out := tmp_path / "report", make_study(), "old")
    (out / "notes.txt").write_text("mine")
    out.rename(tmp_path / ".report.old")  # as a kill in the middle of the swap leaves it
    write_report(out, make_study(), "new")
    assert [(out / name).read_text() for name in ("index.html", "notes.txt")] == ["new", "mine"]
    with pytest.raises(StudyError, match="something other than a report"):
        write_report(tmp_path, make_study(), "new")
    with (
        pytest.raises(StudyError, match="mix two studies"),
        staged(out, make_study("training.epochs=3"), True),
    ):
        pass


def test_notebooks_that_the_user_saved_or_changed_are_kept(make_study, tmp_path):
    def report(*names):
        with staged(out, make_study(), keep_earlier=False) as draft:
            for folder in "records", "html":
                (draft / folder).mkdir()
            for name in names:
                nbformat.write(stamped(nbformat.v4.new_notebook(), f"{name}.ipynb"), draft / f"{name}.ipynb")
                (draft / "html" / f"{name}.html").touch()

    out = tmp_path / "report"
    report("05_a", "06_b", "07_dropped")
    shutil.copy(out / "05_a.ipynb", out / "10_mine.ipynb")
    edited = nbformat.read(out / "06_b.ipynb", 4)
    edited.cells.append(nbformat.v4.new_code_cell("mine"))
    nbformat.write(edited, out / "06_b.ipynb")
    for _ in range(2):
        report("05_a", "06_b")
    assert sorted(path.stem for path in out.glob("*.ipynb")) == ["05_a", "06_b", "06_b-edited", "10_mine"]
    assert nbformat.read(out / "06_b-edited.ipynb", 4).cells[0].source == "mine"
