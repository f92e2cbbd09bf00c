"""Reading YAML settings into validated sections, with errors that name the key.

The YAML has no guessed types, no repeated keys, and no aliases that expand without bound.
"""

import difflib
import re
import unicodedata
from collections.abc import Collection
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from yaml.composer import ComposerError

from pvlib_sam3.errors import StudyError

# Names become folder names, so they hold no separators and do not start with a dot.
Name = Annotated[
    str,
    Field(pattern=r"^\w[\w .+-]*$", max_length=80),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]

MAX_BYTES = 200_000
MAX_VALUES = 100_000  # with every alias expanded


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


SectionT = TypeVar("SectionT")  # a section or a dataclass


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            settings = load_yaml(file.read(MAX_BYTES + 1))
    except (OSError, ValueError) as error:
        raise StudyError(f"Cannot read {path}: {error}") from error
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
        section[int(last) if isinstance(section, list) else last] = load_yaml(value)
    except (ValueError, IndexError, TypeError) as error:
        raise StudyError(f"Cannot set {override!r}: {error}") from error


def parse(section: type[SectionT], settings: dict[str, Any], origin: Path | str) -> SectionT:
    try:
        return TypeAdapter(section).validate_python(_tidied(section, settings, ()))
    except ValidationError as error:
        raise StudyError(f"{origin}: {'; '.join(map(_describe, error.errors()[:10]))}") from None
    except ValueError as error:
        raise StudyError(f"{origin}: {error}") from None


def nearest(name: str, known: Collection[str]) -> str:
    """A sentence that suggests the known name most like `name`, or nothing."""
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.lower(), known, 1))


def _describe(problem: Any) -> str:
    typed = problem["input"]
    shown = f" (got {typed[:80]!r})" if isinstance(typed, str) else ""
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {cause}{shown}".removeprefix(": ")


def _tidied(hint: Any, value: Any, key: tuple[str, ...]) -> Any:
    """What a person meant by `value` for a setting of type `hint`. Validation refuses what is left wrong."""
    for kind in _alternatives(hint):
        origin, arguments = get_origin(kind), get_args(kind)
        if isinstance(value, dict) and _fields(kind):
            return _tidied_section(_fields(kind), value, key)
        if isinstance(value, dict) and origin is dict:
            return {name: _tidied(arguments[1], each, (*key, str(name))) for name, each in value.items()}
        # One value stands for a list of one. With a comma, it is more likely a list that lacks its brackets.
        if origin is list and (isinstance(value, list) or (isinstance(value, str) and "," not in value)):
            items = value if isinstance(value, list) else [value]
            return [_tidied(arguments[0], each, (*key, str(index))) for index, each in enumerate(items)]
        if isinstance(value, str) and origin is Literal and (choice := _as_choice(value)) in arguments:
            return choice
        if isinstance(value, str) and kind is int:
            value = _whole_number(value, key)
    return value


def _tidied_section(fields: dict[str, Any], section: dict[str, Any], key: tuple[str, ...]) -> dict[str, Any]:
    tidied = {}
    for name, value in section.items():
        if name not in fields:
            advice = nearest(str(name), fields) or f" The settings there are {', '.join(fields)}."
            raise ValueError(f"{'.'.join((*key, str(name)))} is not a setting.{advice}")
        if value is not None or not _may_be_blank(fields[name]):
            tidied[name] = _tidied(fields[name], value, (*key, name))
    return tidied


def _may_be_blank(hint: Any) -> bool:
    """An empty text, or a heading with its lines commented out, takes the default. A number does not."""
    kinds = _alternatives(hint)
    return NoneType not in kinds and any(
        k is str or get_origin(k) in (list, dict) or _fields(k) for k in kinds
    )


def _as_choice(text: str) -> str:
    return re.sub("[ -]", "_", text.strip().lower())


def _whole_number(text: str, key: tuple[str, ...]) -> str | int:
    if re.fullmatch(r"\d+([.,]\d{3})+", text):  # 1.000 would pass as one
        raise ValueError(f"{'.'.join(key)}: write {text} as a whole number, with no separators.")
    if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d", text) and float(text).is_integer():
        return int(float(text))
    return text


def _alternatives(hint: Any) -> list[Any]:
    if get_origin(hint) is Annotated:
        return _alternatives(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [kind for option in get_args(hint) for kind in _alternatives(option)]
    return [hint]


def _fields(kind: Any) -> dict[str, Any]:
    """The settings of a section or dataclass, with their types. Other types have none."""
    if hasattr(kind, "model_fields"):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return get_type_hints(kind) if is_dataclass(kind) else {}


def load_yaml(text: bytes | str) -> Any:
    """Raises a one-line ValueError."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES // 1000} kB, the limit for settings.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if not isinstance(error, ComposerError):
            cause += ". Use plain spaces to indent and after a colon, and quote text that holds : * or {"
        raise ValueError(f"line {line}: {cause}.") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{str(error).splitlines()[0]}. Save it as plain UTF-8 text.") from error
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the sections to type, so `1e-4` is a number and `027177` a name."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        _check(node)
        return super().construct_document(node)


def _check(root: yaml.Node) -> None:
    pending, count = [root], 1
    while pending:
        node = pending.pop()
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [child for pair in node.value for child in pair]
        if (count := count + len(children)) > MAX_VALUES:
            raise ValueError(f"with its aliases expanded it has over {MAX_VALUES:,} values, the limit.")
        pending += children


def _check_keys(mapping: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise ValueError(
                    f"line {line}: {key.value} is already set on line {lines[key.value]}. Keep one."
                )
            lines[key.value] = line
