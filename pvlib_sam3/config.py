"""Reading YAML settings into validated sections, with errors that name the key."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pvlib_sam3.errors import StudyError

# Names become folder names, so they hold no separators and do not start with a dot.
Name = Annotated[str, Field(pattern=r"^\w[\w .+-]*$", max_length=80)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


SectionT = TypeVar("SectionT", bound=Section)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the sections to type, so `1e-4` is a number and `027177` a name."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(path.read_bytes(), _TextLoader)
    except (OSError, yaml.YAMLError) as error:
        raise StudyError(f"Cannot read {path}: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise StudyError(f"{path} must hold `key: value` settings.")
    return settings


def apply_override(settings: dict[str, Any], override: str) -> None:
    """Apply `a.b=VALUE` in place. VALUE is YAML, and a number in the key indexes a list."""
    key, equals, value = override.partition("=")
    if not equals:
        raise StudyError(f"Write the setting {override!r} as KEY=VALUE, for example training.epochs=5.")
    *parents, last = key.strip().split(".")
    section: Any = settings
    try:
        for part in parents:
            if isinstance(section, dict) and section.get(part) is None:
                section[part] = {}
            section = section[int(part) if isinstance(section, list) else part]
        section[int(last) if isinstance(section, list) else last] = yaml.load(value, _TextLoader)
    except (ValueError, IndexError, TypeError, yaml.YAMLError) as error:
        raise StudyError(f"Cannot set {override!r}: {' '.join(str(error).split())}") from error


def parse(section: type[SectionT], settings: dict[str, Any], origin: Path) -> SectionT:
    try:
        return section.model_validate(settings)
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise StudyError(f"{origin}: {problems}") from None


def _describe(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{key} is not a setting"
    return f"{key}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
