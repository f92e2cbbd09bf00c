"""YAML without its surprises: no guessed types, no repeated keys, no aliases that expand without bound."""

from typing import Any

import yaml
from yaml.composer import ComposerError

MAX_BYTES = 200_000
MAX_VALUES = 100_000  # with every alias expanded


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
