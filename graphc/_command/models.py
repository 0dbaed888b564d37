"""Finds the network that a MODEL argument names."""

import argparse
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from graphc import zoo
from graphc._command.errors import CommandError
from graphc.name import NameManager
from graphc.onnx import get_model_metadata, import_model
from graphc.symbol import Symbol, load

# Not "__main__", since a script's own training must not start.
_MODULE_NAME = "__graphc_model__"
_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Model:
    symbol: Symbol
    default_shapes: Shapes = field(default_factory=dict)


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a symbol file, FILE.json; FILE.onnx; "
        "FILE.py:FUNCTION, where the function takes no arguments and returns a Symbol; "
        f"or one of {', '.join(zoo.names())}",
    )


def has_ending(name: str, ending: str) -> bool:
    """Ignores case, as the file systems of Windows and macOS do."""
    return name.lower().endswith(ending)


def load_model(text: str, shapes: Shapes) -> Model:
    if text.lower() in zoo.names():
        entry = zoo.get(text.lower())
        return Model(entry.symbol, entry.shapes)
    if has_ending(text, ".json"):
        return Model(load(text))
    if has_ending(text, ".onnx"):
        with needing_onnx():
            return _import_onnx(text, shapes)
    file, _, function = text.rpartition(":")
    if has_ending(file, ".py"):
        return Model(_call_function(Path(file), function))
    if has_ending(text, ".py"):
        raise CommandError(f"Name the function that makes the network, as in {text}:FUNCTION.")
    if os.path.exists(text):
        raise CommandError(
            f"{text} does not end in .json, .onnx or .py. For a checkpoint, give its symbol file, "
            "PREFIX-symbol.json."
        )
    raise CommandError(
        f"There is no model {text!r}. "
        f"Give FILE.json, FILE.onnx, FILE.py:FUNCTION, or one of {', '.join(zoo.names())}."
    )


@contextmanager
def needing_onnx() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise CommandError(str(error)) from None


def _import_onnx(path: str, shapes: Shapes) -> Model:
    """The import needs only the sizes that the file leaves open. A batch defaults to one row."""
    declared = dict(get_model_metadata(path)["input_tensor_data"])
    defaults = {name: (shape[0] or 1, *shape[1:]) for name, shape in declared.items() if shape}
    given = defaults | {name: shapes[name] for name in declared.keys() & shapes.keys()}
    open_sizes = {name: _open_sizes(declared[name], shape) for name, shape in given.items()}
    return Model(import_model(path, shapes=open_sizes)[0], defaults)


def _open_sizes(declared: Sequence[int], given: Sequence[int]) -> Sequence[int | None]:
    """A shape of another rank stays whole, so that the import's error quotes it."""
    if len(declared) != len(given):
        return given
    return [None if own else size for own, size in zip(declared, given, strict=True)]


def _call_function(path: Path, name: str) -> Symbol:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    with _as_script(path), _output_diverted(), NameManager():
        with _locating_errors(path, f"Importing {path}"):
            exec(compile(source, path, "exec"), vars(module))
        function = getattr(module, name, None)
        if not callable(function):
            raise CommandError(f"{path} has no function {name!r}.")
        with _locating_errors(path, f"{name}()"):
            symbol = function()
    if not isinstance(symbol, Symbol):
        raise CommandError(f"{name}() must return a Symbol, not {type(symbol).__name__}.")
    return symbol


@contextmanager
def _as_script(path: Path) -> Iterator[None]:
    """The file can import its neighbours, and sees none of our options."""
    usual = sys.path, sys.argv
    sys.path, sys.argv = [str(path.resolve().parent), *sys.path], [str(path)]
    try:
        yield
    finally:
        sys.path, sys.argv = usual


@contextmanager
def _output_diverted() -> Iterator[None]:
    """Sends standard output to standard error, even a child process's, since ours may be JSON."""
    usual = os.dup(_STANDARD_OUTPUT)
    os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(usual, _STANDARD_OUTPUT)
        os.close(usual)


@contextmanager
def _locating_errors(path: Path, action: str) -> Iterator[None]:
    """Reports a failure of the user's code by the last line of their file that it went through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f" at {path}:{lines[-1]}" if lines else ""
        raise CommandError(f"{action} raised {type(error).__name__}{place}: {error}") from None
