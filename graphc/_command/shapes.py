"""The shapes of a model's inputs, from --shape and from the model's own defaults."""

import argparse
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from graphc._command.errors import CommandError
from graphc._command.models import Model
from graphc._frontend.network.layers import walk
from graphc._frontend.network.typed import predictor_names
from graphc._frontend.network.weights import weight_names
from graphc._support.text import printable
from graphc.symbol import Symbol

Shape = tuple[int, ...]


def add_shape_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_parse_shape,
        metavar="NAME=SIZES",
        help="the shape of an input, such as data=64,3,32,32; repeat it for several inputs",
    )


def _parse_shape(text: str) -> tuple[str, Shape]:
    """The sizes may be pasted from Python, as in (1, 3), or be written as in 1x3."""
    name, _, sizes = (part.strip() for part in text.rpartition("="))
    if sizes[:1] + sizes[-1:] in ("()", "[]"):
        sizes = sizes[1:-1].strip()
    if not name or not re.fullmatch(r"[1-9][0-9]*( *[,xX] *[1-9][0-9]*)*,?", sizes):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a name with sizes of at least 1, such as data=64,3,32,32"
        )
    return name, tuple(map(int, re.findall("[0-9]+", sizes)))


def choose_shapes(model: Model, given: Sequence[tuple[str, Shape]]) -> dict[str, Shape]:
    """A default is used only where nothing else settles a shape, so labels follow a new batch."""
    symbol, shapes = model.symbol, dict(given)
    check_names(symbol, [name for name, _ in given])
    unsettled = _unsettled(symbol, shapes)
    for name, default in model.default_shapes.items():
        if name in unsettled:
            shapes[name] = default
            unsettled = _unsettled(symbol, shapes)
    # A label may stay unsettled, since the compiler then leaves it out.
    predictors = predictor_names(symbol._network)
    if missing := [name for name in unsettled if name in predictors]:
        name = min(missing, key=weights_of(symbol).__contains__)
        raise unknown_shape(name)
    return shapes


def unknown_shape(name: str) -> CommandError:
    return CommandError(
        f"The shape of {name!r} is not known. Give --shape {printable(name)}=SIZES."
    )


def weights_of(symbol: Symbol) -> frozenset[str]:
    return weight_names(walk(symbol._network))


def check_names(symbol: Symbol, names: Sequence[str]) -> None:
    variables = set(symbol.list_inputs())
    for name, count in Counter(names).items():
        if name not in variables:
            weights = weights_of(symbol)
            inputs = [argument for argument in symbol.list_arguments() if argument not in weights]
            raise CommandError(f"--shape names {name!r}, but the model's inputs are {inputs}.")
        if count > 1:
            raise CommandError(f"--shape names {name!r} more than once.")


def _unsettled(symbol: Symbol, shapes: Mapping[str, Shape]) -> list[str]:
    inferred, _, _ = symbol.infer_shape_partial(**shapes)
    pairs = zip(symbol.list_arguments(), inferred, strict=True)
    return [name for name, shape in pairs if not (shape and all(shape))]
