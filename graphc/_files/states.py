"""Reads and writes an optimiser's state. It also reads MXNet's, without unpickling it.

The file is in the `.params` format. Its first array, `graphc-optimizer-state`, holds the version.
Each weight then has `count:KEY`, its number of updates, and `state:KEY` once for each array of its
state, in order.
"""

import io
import pickletools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from graphc._files.access import FormatError, expect
from graphc._files.params import StoredArray, is_params, scan_lone_array, scan_params, write_params
from graphc._runtime.devices import DeviceArray

_MARK, _VERSION = "graphc-optimizer-state", 1

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
# The opcodes that bytes follow, with the width of the length that comes first.
_LENGTH_BYTES = {"SHORT_BINBYTES": 1, "BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}


@dataclass
class SavedState:
    arrays: list[DeviceArray | StoredArray] = field(default_factory=list)
    count: int | None = None  # MXNet does not save it

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the values, and not the open file that they lie in."""
        arrays = [x.read() if isinstance(x, StoredArray) else x for x in self.arrays]
        return {"arrays": arrays, "count": self.count}


def write_states(file: BinaryIO, states: Mapping[str, SavedState]) -> None:
    entries: list[tuple[str, DeviceArray | StoredArray]] = [(_MARK, np.array([_VERSION], np.int64))]
    for key, state in states.items():
        entries.append((f"count:{key}", np.array([state.count or 0], np.int64)))
        entries += [(f"state:{key}", values) for values in state.arrays]
    write_params(file, [x for _, x in entries], [name for name, _ in entries])


def scan_states(file: BinaryIO) -> dict[str, SavedState]:
    """Checks the whole file. The arrays stay in it, so it must stay open until they are read."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    if not is_params(file):
        return _scan_pickled(file)
    arrays, names = scan_params(file)
    expect(names[:1] == [_MARK], "it holds arrays, but no optimiser's state")
    version = _whole_number(arrays[0], "its version")
    expect(version == _VERSION, f"it has version {version}, which needs a later graphc")
    states: dict[str, SavedState] = defaultdict(SavedState)
    for name, stored in zip(names[1:], arrays[1:], strict=True):
        kind, _, key = name.partition(":")
        if kind == "count":
            states[key].count = _whole_number(stored, repr(name))
        else:
            states[key].arrays.append(stored)
    return dict(states)


def _whole_number(stored: StoredArray, what: str) -> int:
    is_one = stored.shape == (1,) and stored.stored_type == np.int64
    number = int(stored.read()[0]) if is_one else -1
    expect(number >= 0, f"{what} is not one whole number")
    return number


def _scan_pickled(file: BinaryIO) -> dict[str, SavedState]:
    """MXNet pickled a dict of None, arrays or tuples. In its opcodes, arrays follow their key."""
    try:
        opcodes = list(_opcodes(file))
    except (ValueError, OverflowError, MemoryError):  # the last two come of a false length
        raise FormatError("it is no optimiser's state, or it is cut short") from None
    is_dict = "EMPTY_DICT" in (opcode for opcode, _ in opcodes[:3])
    expect(is_dict, "it is no optimiser's state from graphc, or from MXNet under Python 3")
    states: dict[str, SavedState] = {}
    state = None
    for opcode, value in opcodes:
        if isinstance(value, range):
            expect(state, "it has an array that belongs to no weight")
            assert state
            file.seek(value.start)
            state.arrays.append(scan_lone_array(file, len(value)))
        elif _is_key(opcode, value):
            state = states[str(value)] = SavedState()
    return states


def _opcodes(file: BinaryIO) -> Iterator[tuple[str, object]]:
    """Like `pickletools.genops`, but in place of bytes it gives their range in the file."""
    size_bytes, name = file.seek(0, io.SEEK_END), ""
    file.seek(0)
    while name != "STOP":
        if not (opcode := _OPCODES.get(file.read(1))):
            raise ValueError
        if (name := opcode.name) in _LENGTH_BYTES:
            length = int.from_bytes(file.read(_LENGTH_BYTES[name]), "little")
            span = range(file.tell(), file.tell() + length)
            file.seek(min(span.stop, size_bytes))
            yield name, span
        else:
            yield name, opcode.arg.reader(file) if opcode.arg else None


def _is_key(opcode: str, value: object) -> bool:
    names = ("handle", "NDArray", "builtins", "bytearray", "mxnet.ndarray.ndarray")
    return opcode.startswith("BININT") or ("UNICODE" in opcode and value not in names)
