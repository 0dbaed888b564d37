"""Each reader of files as a function of bytes, with valid files to start from.

Each says whether it refused the bytes with an MXNetError. No other error may come out.
"""

import json
import tempfile
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import numpy as np

import graphc as mx

# What an attribute may be set to, besides the text that a fuzzer makes up.
EXTREMES = (
    *("0", "1", "-1", "2", "7", "65536", "2147483647", "-2147483648", "1e308", "nan", "-inf"),
    *("True", "None", "", "()", "(0,)", "(-1,)", "(1, 1)", "(0, 0)", "(-3, 2)", "(2, 2, 2)"),
    *("(2147483647, 2147483647)", "(1, 2147483647)", "(0, 0, 0, 0)", "(None, 1)", str((1,) * 70)),
    *("float16", "int32", "float64", "S", "O", "max", "valid", "..., None", "::-1"),
)


@contextmanager
def file_of(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        path.write_bytes(content)
        yield path


def refusing(read):
    @wraps(read)
    def is_refused(content):
        try:
            read(content)
        except mx.MXNetError:
            return True
        return False

    return is_refused


@refusing
def read_params(content):
    mx.nd.load_frombuffer(content)


@refusing
def read_states(content):
    updater = mx.optimizer.Updater(mx.optimizer.Adam())
    updater.set_states(content)
    updater(0, *(mx.nd.ones((2, 1, 2, 2), mx.reference()) for _ in range(2)))


@refusing
def read_symbol(content):
    """It goes on to plan, since a file's attributes are first used there."""
    with file_of(content) as path:
        mx.sym.load(path).plan().to_json()


@refusing
def read_records(content):
    with file_of(content) as path, mx.recordio.MXRecordIO(path, "r") as reader:
        for record in iter(reader.read, None):
            mx.recordio.unpack_img(record)


@refusing
def read_batches(content):
    with file_of(content) as path:
        list(mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 2, 2), batch_size=1))


def written(write):
    with file_of(b"") as path:
        write(path)
        return path.read_bytes()


def params_seeds():
    arrays = {"a": mx.nd.ones((2, 3)), "b": mx.nd.ones(1, dtype="uint8")}
    return [written(lambda path: mx.nd.save(path, arrays))]


def states_seeds():
    from tests.module.test_recorded import RECORDED  # noqa: PLC0415 - slow, and only for this

    updater = mx.optimizer.Updater(mx.optimizer.Adam())
    updater(0, *(mx.nd.ones((2, 1, 2, 2), mx.reference()) for _ in range(2)))
    return [updater.get_states(), bytes.fromhex(RECORDED["Adam's file"])]


def symbol_seeds():
    """Each output of each operator case, with its shapes declared."""
    from tests.support.operator_cases import CASES  # noqa: PLC0415 - slow, and only for this

    seeds = []
    for case in CASES.values():
        for output in case.symbol:
            document = json.loads(output.__getstate__()["handle"])
            for node in document["nodes"]:
                if node["name"] in case.values:
                    node.setdefault("attrs", {})["__shape__"] = str(case.values[node["name"]].shape)
            seeds.append(json.dumps(document).encode())
    return seeds


def records_seeds():
    def write(path, kind):
        with mx.recordio.MXRecordIO(path, "w") as writer:
            for label in 1, [2]:
                header = mx.recordio.IRHeader(0, label, 0, 0)
                writer.write(mx.recordio.pack_img(header, np.ones((3, 4, 3)), 3, kind))

    return [written(lambda path, kind=kind: write(path, kind)) for kind in (".png", ".jpg", ".bmp")]


def with_other_attribute(content, random):
    """A symbol file with one setting changed. Changes to its bytes seldom get past the parser."""
    document = json.loads(content)
    node = random.choice(document["nodes"])
    function = getattr(mx.sym._internal if node["op"][0] == "_" else mx.sym, node["op"], None)
    known = list(function.__signature__.parameters) if hasattr(function, "__signature__") else []
    attributes = node.setdefault("attrs", {})
    attributes[random.choice([*attributes, *known] or ["__shape__"])] = random.choice(EXTREMES)
    return json.dumps(document).encode()


READERS = {
    "params": (read_params, params_seeds),
    "states": (read_states, states_seeds),
    "symbol": (read_symbol, symbol_seeds),
    "records": (read_records, records_seeds),
    "batches": (read_batches, records_seeds),
}
