"""Saves and loads arrays."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from graphc._files.access import FileName, error_context, reading, replacing
from graphc._files.params import StoredArray, scan_params, write_params
from graphc._frontend.array import NDArray
from graphc._runtime.devices import DeviceArray
from graphc.context import cpu


def save(fname: FileName, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Writes an array, or a list or dict of them. If that fails, an old file stays whole."""
    with replacing(fname) as file:
        write_arrays(file, data)


def write_arrays(file: BinaryIO, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    names: list[str] = []
    if isinstance(data, Mapping):
        names, data = list(data), list(data.values())
    arrays: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    are_arrays = all(isinstance(x, NDArray) for x in arrays)
    if not (are_arrays and all(isinstance(name, str) for name in names)):
        raise TypeError("save takes an NDArray, a list of them, or a dict of them by name")
    write_params(file, [x._data for x in arrays], names)


def load(fname: FileName) -> list[NDArray] | dict[str, NDArray]:
    """The arrays in a file, on the CPU: in a dict if they were saved by name, else in a list."""
    with reading(fname) as file:
        return _read_arrays(file)


def load_frombuffer(buf: bytes) -> list[NDArray] | dict[str, NDArray]:
    """Like `load`, from the contents of a file."""
    with error_context("load the buffer"):
        return _read_arrays(io.BytesIO(buf))


def _read_arrays(file: BinaryIO) -> list[NDArray] | dict[str, NDArray]:
    stored, names = scan_params(file)
    arrays = [NDArray(x.read(), cpu()) for x in stored]
    return dict(zip(names, arrays, strict=True)) if names else arrays


def copy_into(array: NDArray, source: DeviceArray | StoredArray) -> None:
    """An array in a file is read piece by piece, so that memory never holds a second one."""
    if isinstance(source, StoredArray):
        for place, piece in source.pieces():
            array._view(array._data.reshape(-1)[place])[:] = piece
    else:
        array[:] = source
