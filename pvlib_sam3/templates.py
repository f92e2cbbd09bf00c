"""The notebooks, studies and manifest that ship with the package, and a user's working copy of them."""

import re
from pathlib import Path

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic, unused

MANIFEST = "data_manifest.yaml"
DATA_FOLDERS = ("data/mine/images", "data/mine/labels")  # where the manifest's entry `mine` looks


def shipped(name: str) -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name


def init_project(folder: Path) -> list[Path]:
    """Fill `folder` with a working copy, and return the files written. Those that exist stay as they are."""
    contents = {Path(MANIFEST): shipped(MANIFEST).read_bytes(), **_notebooks()}
    for path in sorted(shipped("studies").glob("*.yaml")):
        contents[Path("studies", path.name)] = path.read_bytes()
    missing = {folder / name: content for name, content in contents.items() if not (folder / name).exists()}
    try:
        for name in DATA_FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for path, content in missing.items():
            with atomic(path) as partial:
                partial.write_bytes(content)
    except OSError as error:
        raise StudyError(f"Cannot write into {folder}: {error}. Name another folder.") from error
    return list(missing)


def set_notebooks_aside(folder: Path) -> Path | None:
    """Move a working copy's notebooks that differ from the shipped ones into a new folder, and return it."""
    paths = {folder / name: content for name, content in _notebooks().items()}
    if not (differing := [path for path in paths if path.exists() and path.read_bytes() != paths[path]]):
        return None
    (aside := unused(folder / "notebooks" / "earlier")).mkdir()
    for path in differing:
        path.rename(aside / path.name)
    return aside


def _notebooks() -> dict[Path, bytes]:
    """A working copy has no California report to read."""
    return {
        Path("notebooks", path.name): re.sub(
            rb"reports/(california|automatic)", b"reports/demo", path.read_bytes()
        )
        for path in sorted(shipped("notebooks").glob("*.ipynb"))
    }
