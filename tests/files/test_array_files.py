"""`.params` files and checkpoints. Records are built here, byte by byte, from the format."""

import os
import pickle
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest

import graphc as mx

S = mx.sym
VALUES = np.arange(6, dtype="<f4").reshape(2, 3)
NETWORK = S.BatchNorm(S.FullyConnected(S.Variable("data"), num_hidden=2, name="fc"), name="norm")


def record(version, shape=(2, 3), code=0, body=None, storage=0, device=1):
    head = [
        struct.pack(f"<I{len(shape)}I", len(shape), *(size % 2**32 for size in shape)),
        struct.pack(f"<Ii{len(shape)}q", 0xF993FAC8, len(shape), *shape),
        *(
            struct.pack(f"<Iii{len(shape)}q", magic, storage, len(shape), *shape)
            for magic in (0xF993FAC9, 0xF993FACA)
        ),
    ][version]
    return (
        head + struct.pack("<iii", device, 0, code) + (VALUES.tobytes() if body is None else body)
    )


def contents(*records, names=(), count=None):
    header = struct.pack("<QQQ", 0x112, 0, len(records) if count is None else count)
    labels = (struct.pack("<Q", len(name)) + name for name in names)
    return b"".join([header, *records, struct.pack("<Q", len(names)), *labels])


@pytest.mark.parametrize("version", range(4))
def test_reads_every_version(version):
    loaded = mx.nd.load_frombuffer(contents(record(version, device=2), names=["wé/0".encode()]))
    np.testing.assert_array_equal(loaded["wé/0"], VALUES, strict=True)
    assert loaded["wé/0"].context == mx.cpu()


def test_reads_scalars_bfloat16_and_arrays_without_a_shape():
    scalar = record(3, (), body=struct.pack("<f", 2.5))
    halves = record(2, (2,), code=12, body=struct.pack("<HH", 0x3FC0, 0xC000))
    loaded = mx.nd.load_frombuffer(contents(scalar, struct.pack("<Iii", 0xF993FAC9, 0, 0), halves))
    assert [array.asnumpy().tolist() for array in loaded] == [[2.5], [], [1.5, -2]]


def test_writes_the_bytes_that_mxnet_does(tmp_path):
    mx.nd.save(tmp_path / "a", {"arg:w": mx.nd.array(VALUES)})
    assert (tmp_path / "a").read_bytes() == contents(record(2), names=[b"arg:w"])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i1", "i2", "u2", "i4", "u8", "i8", "?"])
def test_every_type_comes_back(dtype, tmp_path, context):
    mx.nd.save(tmp_path / "a", mx.nd.array(VALUES, context, dtype))
    (loaded,) = mx.nd.load(tmp_path / "a")
    np.testing.assert_array_equal(loaded, VALUES.astype(dtype), strict=True)


def test_empty_collections_and_arrays_come_back(tmp_path):
    for nothing in [], {}:
        mx.nd.save(tmp_path / "a", nothing)
        assert mx.nd.load(tmp_path / "a") == []
    mx.nd.save(tmp_path / "a", [mx.nd.zeros((2, 0)), mx.nd.ones(1)])
    assert [array.shape for array in mx.nd.load(tmp_path / "a")] == [(2, 0), (1,)]


def test_a_pickled_array_is_a_copy():
    array = mx.nd.array(VALUES, mx.reference(), "float64")
    copy = pickle.loads(pickle.dumps(array[1]))
    array[:] = 0
    assert (copy.asnumpy().tolist(), copy.dtype, copy.context) == ([3, 4, 5], np.float64, array.ctx)


BAD = {
    "does not start as": [b"", b"PK\x03\x04 an archive of another kind", b'{"nodes": []}'],
    "claims 1,152,921,504,606,846,976 arrays": [contents(count=2**60)],
    "claims the shape": [contents(record(2, shape)) for shape in ((2, -3), (0, 2**40, 2**40))],
    r"cut short: array 0, of shape \(1048576, 1048576\)": [contents(record(2, (2**20, 2**20)))],
    "claims 1,000,000 axes": [contents(struct.pack("<I", 10**6))],
    "unknown type 99": [contents(record(1, code=99))],
    "sparse arrays are out of scope": [contents(record(2, storage=1))],
    "2 names for 1 arrays": [contents(record(2), names=[b"a", b"b"])],
    "name 0 is not UTF-8": [contents(record(2), names=[b"\xff"])],
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_with_its_fault(cause, tmp_path):
    for bad in BAD[cause]:
        (tmp_path / "bad.params").write_bytes(bad)
        with pytest.raises(mx.MXNetError, match=rf"bad\.params: .*{cause}"):
            mx.nd.load(tmp_path / "bad.params")


def test_every_truncation_is_refused():
    whole = contents(record(0), record(2), names=[b"first", b"second"])
    for length in range(len(whole)):
        with pytest.raises(mx.MXNetError):
            mx.nd.load_frombuffer(whole[:length])


def test_files_that_cannot_be_opened_are_named(tmp_path):
    with pytest.raises(mx.MXNetError, match=r"load .*absent: No such file"):
        mx.nd.load(tmp_path / "absent")
    with pytest.raises(mx.MXNetError, match=r"save .*absent/a: No such file"):
        mx.nd.save(tmp_path / "absent/a", [])


@pytest.mark.parametrize("data", [[VALUES], {1: mx.nd.ones(1)}, "text", None])
def test_save_takes_only_arrays(data, tmp_path):
    with pytest.raises(TypeError, match="save takes an NDArray"):
        mx.nd.save(tmp_path / "a", data)
    assert not list(tmp_path.iterdir())


def test_saving_keeps_a_link_its_permissions_and_a_device(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    mx.nd.save(tmp_path / "link", [])
    assert (tmp_path / "real").read_bytes() == contents()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    mx.nd.save(tmp_path / "pipe", [])
    assert os.read(descriptor, 100) == contents()
    os.close(descriptor)


def save_checkpoint(prefix):
    arguments, states = {"fc_bias": mx.nd.array([1, 2])}, {"norm_moving_var": mx.nd.array([3, 4])}
    mx.model.save_checkpoint(prefix, 7, NETWORK, arguments, states)


def test_a_checkpoint_comes_back(tmp_path):
    save_checkpoint(tmp_path / "net")
    assert {path.name for path in tmp_path.iterdir()} == {"net-symbol.json", "net-0007.params"}
    symbol, arguments, states = mx.model.load_checkpoint(tmp_path / "net", 7)
    assert symbol.tojson() == NETWORK.tojson()
    np.testing.assert_equal(arguments["fc_bias"].asnumpy(), [1, 2])
    np.testing.assert_equal(states["norm_moving_var"].asnumpy(), [3, 4])


@pytest.mark.parametrize("arrays", [[mx.nd.ones(1)], {"weight": mx.nd.ones(1)}])
def test_other_arrays_are_no_checkpoint(arrays, tmp_path):
    mx.nd.save(tmp_path / "net-0000.params", arrays)
    with pytest.raises(mx.MXNetError, match=r"net-0000\.params is no checkpoint"):
        mx.model.load_params(tmp_path / "net", 0)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_old_checkpoint(is_killed, tmp_path):
    save_checkpoint(tmp_path / "net")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    program = f"""
import resource, signal, graphc as mx
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if is_killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
prefix = {str(tmp_path / "net")!r}
mx.model.save_checkpoint(prefix, 7, mx.sym.var("x"), dict(x=mx.nd.ones(9000)), dict())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert {path: path.read_bytes() for path in before} == before
    if is_killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert b"net-0007.params: File too large" in done.stderr
        assert set(tmp_path.iterdir()) == set(before)
