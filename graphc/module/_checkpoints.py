"""Checkpoints: a network in PREFIX-symbol.json, and its arrays in PREFIX-EPOCH.params."""

from collections.abc import Mapping
from typing import BinaryIO, TypeVar

from graphc import ndarray, symbol
from graphc._files.access import FileName, Replacement
from graphc._files.params import StoredArray, scan_params
from graphc.base import MXNetError
from graphc.ndarray import NDArray
from graphc.ndarray._files import write_arrays
from graphc.symbol import Symbol

Params = dict[str, NDArray]
_Array = TypeVar("_Array")


def checkpoint_name(prefix: FileName, epoch: int, suffix: str = "params") -> str:
    return f"{prefix}-{epoch:04d}.{suffix}"


def save_named_params(
    name: FileName, arguments: Mapping[str, NDArray], states: Mapping[str, NDArray]
) -> None:
    ndarray.save(name, _with_roles(arguments, states))


def _with_roles(arguments: Mapping[str, NDArray], states: Mapping[str, NDArray]) -> Params:
    arrays = {f"arg:{variable}": array for variable, array in arguments.items()}
    return arrays | {f"aux:{variable}": array for variable, array in states.items()}


def save_checkpoint(
    prefix: FileName,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Writes both files in full before either replaces an old one.

    Without a `symbol`, it writes only the arrays. `remove_amp_cast` has no effect.
    """
    with Replacement() as replacement:
        write_checkpoint(replacement, prefix, epoch, symbol, arg_params, aux_params)


def write_checkpoint(
    replacement: Replacement,
    prefix: FileName,
    epoch: int,
    network: Symbol | None,
    arguments: Mapping[str, NDArray],
    states: Mapping[str, NDArray],
) -> None:
    """The arrays come last, since whoever resumes looks for those."""
    if network is not None:
        with replacement.new_file(f"{prefix}-symbol.json") as file:
            file.write(network.tojson().encode())
    with replacement.new_file(checkpoint_name(prefix, epoch)) as file:
        write_arrays(file, _with_roles(arguments, states))


def load_params(prefix: FileName, epoch: int) -> tuple[Params, Params]:
    """A checkpoint's arguments and auxiliary states, by name."""
    return read_named_params(checkpoint_name(prefix, epoch))


def read_named_params(name: FileName) -> tuple[Params, Params]:
    return _by_role(ndarray.load(name), name)


def scan_named_params(
    file: BinaryIO, name: FileName
) -> tuple[dict[str, StoredArray], dict[str, StoredArray]]:
    """Like `read_named_params`, but the arrays stay in the open file."""
    stored, names = scan_params(file)
    return _by_role(dict(zip(names, stored, strict=True)) if names else stored, name)


def _by_role(
    found: list[_Array] | dict[str, _Array], name: FileName
) -> tuple[dict[str, _Array], dict[str, _Array]]:
    arrays = found or {}
    if not isinstance(arrays, dict):
        raise MXNetError(f"{name} is no checkpoint, since its arrays have no names. Use nd.load.")
    parts: dict[str, dict[str, _Array]] = {"arg": {}, "aux": {}}
    for key, array in arrays.items():
        role, colon, variable = key.partition(":")
        if not colon:
            raise MXNetError(
                f"{name} is no checkpoint, since {key!r} starts with neither 'arg:' nor 'aux:'. "
                "Use nd.load."
            )
        parts.get(role, {})[variable] = array  # as in MXNet, other prefixes are passed over
    return parts["arg"], parts["aux"]


def load_checkpoint(prefix: FileName, epoch: int) -> tuple[Symbol, Params, Params]:
    """A checkpoint's network, arguments and auxiliary states."""
    return symbol.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)
