"""Which code made a result. A run's key follows the method's source, so an edit cannot return old scores."""

import ast
import inspect
import re
import site
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import key_of
from pvlib_sam3.recipes import BackboneSettings

VERSION = 1  # raise it to release a change of results
LOSS = "experiment.training:segmentation_loss"
# The code that each kind of work runs: a module, or `module:function`.
SCORING = ("experiment.scoring", "experiment.worker", "metrics:sort_pixels", "metrics:count_pixels")
TRAINING = ("experiment.training",)
CONTROLS = (
    "experiment.controls:filled_boxes",
    "experiment.controls:spoil",
    "experiment.controls:_spurious_box",
)
CLICKS = ("data.objects:object_points",)
AUTOMATIC = ("automatic.heads", "automatic.adapt", "automatic.crops", "automatic.fitting")
LABELLING = ("labelling.outlining", "mapping.outlines")
DETECTOR = ("automatic.detector", "automatic.adapt:anneal")

# Digests of the code as released. After an edit that changes no result, put in the new digest, which
# tests/test_method.py prints, and finished runs stay valid.
RELEASED = {
    "automatic.adapt": "8f7809726a778e0c0d7b73a5",
    "automatic.adapt:anneal": "53e00123d0022ad4b4b941e3",
    "automatic.crops": "a4b8bfbcfd1a781c7d2b1def",
    "automatic.detector": "c20fac94f92bae412a0b801c",
    "automatic.fitting": "2559cf6f9088386588d7bc05",
    "automatic.heads": "de1bef5d4e887b9806c19bf8",
    "data.objects:object_points": "0a8eee17f1cfb2d86ea0581a",
    "experiment.controls:_spurious_box": "8f2f7d278dc3d9f950b886df",
    "experiment.controls:filled_boxes": "70084955d78c8e136239a060",
    "experiment.controls:spoil": "93b8c051951ad2c5add46a4e",
    "experiment.scoring": "7ee7bbb1e8ba2c9b189c9a4f",
    "experiment.training": "fb1e0581ba45c23043c66f02",
    "experiment.training:segmentation_loss": "1ecb128513c359a3802ef0f4",
    "experiment.worker": "b39be19d1075fec901e4767c",
    "labelling.outlining": "49c3ffe55cf91de4147f3301",
    "mapping.outlines": "c33aa1e584b1fbfeb5e1c3aa",
    "metrics:count_pixels": "4a34aa704878ad9e24c5b2f8",
    "metrics:sort_pixels": "e8ef753a419151edd1bc80ad",
    "models.backbone": "e7499cf6ff15daef3455cf0b",
    "models.cpu": "95c121f40a157a77e69a6362",
    "models.sam2": "d70cadb973649b4ca33dff78",
    "models.sam2_siglip": "4faff062ec4e75f9dbba7368",
    "models.sam3": "627ea2e7cf8c157f58f825cd",
}

_PACKAGE = Path(__file__).parent
# As they were when this Python started, which is what it runs however the files change.
_SOURCES = {path: path.read_bytes() for path in _PACKAGE.rglob("*.py")}


@dataclass(frozen=True)
class Loss:
    """A notebook's loss as source code, which any worker can run."""

    name: str
    source: str

    @property
    def key(self) -> str:
        return key_of(_outline(ast.parse(self.source)))

    def function(self) -> Callable:
        scope: dict[str, Any] = {}
        exec(compile(self.source, "<the notebook's loss>", "exec"), scope)
        return scope[self.name]


def model_code(backbone: BackboneSettings) -> tuple[str, ...]:
    modules = dict.fromkeys(("backbone", "cpu", backbone.without_language.name, backbone.name))
    return tuple(f"models.{module}" for module in modules)


def method_of(*parts: str) -> int | str:
    """`VERSION`, or a digest if any of `parts` differs from the released code."""
    for module in {part.partition(":")[0] for part in parts}:
        path = _path(module)
        if (now := path.read_bytes()) != _SOURCES.get(path):
            if f"{__package__}.{module}" in sys.modules:
                raise StudyError(f"{path.name} has changed since it was imported. Restart the kernel.")
            _SOURCES[path] = now
    edits = {part: digest(part) for part in parts if digest(part) != RELEASED.get(part)}
    return key_of(VERSION, edits) if edits else VERSION


def digest(part: str) -> str:
    """Of what the code does: comments, docstrings, annotations and layout do not count."""
    module, _, function = part.partition(":")
    return _digest(_SOURCES[_path(module)], function)


def loss_of(function: Callable | Loss | None) -> Loss | None:
    """The function with all that it refers to. None for the released loss, which is then the package's."""
    if function is None or isinstance(function, Loss):
        return function
    statements: dict[str, str] = {}
    name = getattr(function, "__name__", "")
    _gather(name, function, getattr(function, "__globals__", {}), statements)
    *uses, definition = statements.values()
    if _digest(definition, name) == RELEASED[LOSS] and all(
        re.match("from (torch|pvlib_sam3)", use) for use in uses
    ):
        return None
    return Loss(name, "\n".join([*uses, definition]))


def _gather(name: str, value: Any, home: dict[str, Any], statements: dict[str, str]) -> None:
    """Add the statements that define `name`, after those of the names that it uses."""
    if isinstance(value, FunctionType) and value.__name__ == name != "<lambda>" and _is_own(value, home):
        with suppress(OSError):
            tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
            statements[name] = ""  # it may call itself
            visible = {**value.__globals__, **inspect.getclosurevars(value).nonlocals}
            own = {*value.__code__.co_varnames, *value.__code__.co_cellvars}
            for used in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - own):
                if used in visible and used not in statements:
                    _gather(used, visible[used], home, statements)
            del statements[name]
            statements[name] = ast.unparse(tree)
            return
    elif isinstance(value, ModuleType):
        statements[name] = f"import {value.__name__} as {name}"
        return
    elif (module := getattr(value, "__module__", None)) not in (None, "__main__") and getattr(
        sys.modules.get(module), getattr(value, "__name__", ""), None
    ) is value:
        statements[name] = f"from {module} import {getattr(value, '__name__', '')} as {name}"
        return
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        statements[name] = f"{name} = {value!r}"
        return
    raise StudyError(
        f"The loss needs {name or value}, which cannot be handed to the grid. Write the loss with `def`, and "
        "let it use only modules, other functions, numbers and text. Build anything else inside it."
    )


def _is_own(function: FunctionType, home: dict[str, Any]) -> bool:
    """Whether the user wrote it, in the notebook or in a file of their own, and may yet change it."""
    libraries = (sys.prefix, sys.base_prefix, site.getusersitepackages(), str(_PACKAGE))
    return function.__globals__ is home or not function.__code__.co_filename.startswith(libraries)


def _path(module: str) -> Path:
    return _PACKAGE / f"{module.replace('.', '/')}.py"


@cache
def _digest(source: bytes | str, function: str) -> str:
    tree = ast.parse(source)
    if not function:
        return key_of(_outline(tree))
    return key_of([_outline(node) for node in tree.body if getattr(node, "name", None) == function])


def _outline(node: Any) -> Any:
    """A syntax tree as plain lists. Unlike `ast.dump`, it is the same in every version of Python."""
    if isinstance(node, list):
        return [_outline(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in ("annotation", "returns")}
    return [
        type(node).__name__,
        {name: _outline(value) for name, value in fields.items() if value not in (None, [])},
    ]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
