"""Turn an ONNX file into an MXNet checkpoint, or a checkpoint into an ONNX file."""

import argparse
import glob
from collections.abc import Collection, Sequence
from pathlib import Path

from graphc import ndarray, symbol
from graphc._command.errors import CommandError
from graphc._command.models import has_ending, needing_onnx
from graphc._command.shapes import Shape, add_shape_argument, check_names, unknown_shape, weights_of
from graphc._frontend.network.layers import variables, walk
from graphc._frontend.network.typed import predictor_names
from graphc.model import save_checkpoint
from graphc.onnx import export_model, import_model

_SYMBOL_ENDING = "-symbol.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="FILE.onnx, or a symbol file, FILE.json")
    parser.add_argument(
        "destination",
        metavar="DESTINATION",
        help="for an ONNX file, the PREFIX of PREFIX-symbol.json and PREFIX-0000.params; "
        "for a symbol file, FILE.onnx",
    )
    parser.add_argument(
        "--params",
        metavar="FILE",
        help="a symbol file's arrays; by default the one PREFIX-*.params beside PREFIX-symbol.json",
    )
    add_shape_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    source, destination = arguments.source, arguments.destination
    if has_ending(source, ".onnx") and not has_ending(destination, ".onnx"):
        if arguments.params is not None:
            raise CommandError("An ONNX file holds its own arrays, so leave out --params.")
        prefix = _prefix_of(destination)
        with needing_onnx():
            save_checkpoint(prefix, 0, *import_model(source, shapes=dict(arguments.shape)))
        print(f"Wrote {prefix}{_SYMBOL_ENDING} and {prefix}-0000.params")
    elif has_ending(source, ".json") and has_ending(destination, ".onnx"):
        network = symbol.load(source)
        params = _load(_params_beside(source) if arguments.params is None else arguments.params)
        _check_shapes(network, params, arguments.shape)
        with needing_onnx():
            export_model(network, params, dict(arguments.shape), onnx_file_path=destination)
        print(f"Wrote {destination}")
    else:
        raise CommandError("Give FILE.onnx and a PREFIX, or FILE.json and FILE.onnx.")


def _prefix_of(name: str) -> str:
    return name[: -len(_SYMBOL_ENDING)] if has_ending(name, _SYMBOL_ENDING) else name


def _params_beside(source: str) -> str:
    epochs = glob.glob(f"{glob.escape(_prefix_of(source))}-{'[0-9]' * 4}.*")
    found = [name for name in epochs if Path(name).suffix.lower() == ".params"]
    if len(found) != 1:
        raise CommandError(f"Give --params FILE, since {len(found)} epochs lie beside {source}.")
    return found[0]


def _load(name: str) -> dict[str, ndarray.NDArray]:
    arrays = ndarray.load(name) or {}
    if not isinstance(arrays, dict):
        raise CommandError(f"The arrays in {name} have no names, so it is no checkpoint.")
    return {key.removeprefix("arg:").removeprefix("aux:"): x for key, x in arrays.items()}


def _check_shapes(
    network: symbol.Symbol, params: Collection[str], given: Sequence[tuple[str, Shape]]
) -> None:
    """Runs before `export_model`, whose errors would name its arguments and not our options."""
    names = [name for name, _ in given]
    check_names(network, names)
    if stored := [name for name in names if name in params]:
        raise CommandError(f"--shape names {stored[0]!r}, which is among the saved arrays.")
    inputs = predictor_names(network._network) - weights_of(network) - {*params, *names}
    for layer in variables(walk(network._network))[0]:
        if layer.name in inputs and not (layer.shape and all(layer.shape[1:])):
            raise unknown_shape(layer.name)
