"""The notebooks and other files that ship with the package."""

from pathlib import Path


def shipped(name: str) -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).exists() else package.parent / name
