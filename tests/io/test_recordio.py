"""RecordIO files. The expected bytes are built here from the format, and are what MXNet writes."""

import os
import pickle
import struct
import sys

import numpy as np
import pytest

from graphc import MXNetError, recordio

MAGIC = bytes.fromhex("0a23d7ce")
HEADER = recordio.IRHeader(0, 2.5, 7, 8)


def part(kind, contents, length=None):
    word = kind << 29 | (len(contents) if length is None else length)
    return MAGIC + struct.pack("<I", word) + contents + bytes(-len(contents) % 4)


STORED = {
    b"": part(0, b""),
    b"hello": part(0, b"hello"),
    b"x" + MAGIC: part(0, b"x" + MAGIC),
    MAGIC: part(1, b"") + part(3, b""),
    b"abcd" + MAGIC * 2 + b"e": part(1, b"abcd") + part(2, b"") + part(3, b"e"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "some.rec"


@pytest.fixture
def indexed(path):
    def open_with(flag, **options):
        return recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, flag, **options)

    writer = open_with("w")
    for key in 5, 3, 9:
        writer.write_idx(key, b"record %d" % key)
    return open_with


def test_writes_the_bytes_that_mxnet_does(path):
    writer = recordio.MXRecordIO(path, "w")
    for record in STORED:
        writer.write(record)
    assert path.read_bytes() == b"".join(STORED.values())


def test_reads_them_back(path):
    path.write_bytes(b"".join(STORED.values()))
    with recordio.MXRecordIO(str(path), "r") as reader:
        assert list(iter(reader.read, None)) == list(STORED)
        reader.reset()
        assert reader.read() == b""
    with pytest.raises(MXNetError, match="it is closed"):
        reader.read()


def test_records_by_key(indexed, path):
    assert path.with_suffix(".idx").read_text() == "5\t0\n3\t16\n9\t32\n"
    reader = indexed("r")
    assert (reader.keys, reader.idx) == ([5, 3, 9], {5: 0, 3: 16, 9: 32})
    assert [reader.read_idx(3), reader.read(), reader.read()] == [b"record 3", b"record 9", None]
    assert indexed("r", key_type=str).read_idx("5") == b"record 5"
    with pytest.raises(KeyError, match=r"some\.idx has no key 4"):
        reader.read_idx(4)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_an_index_that_an_editor_saved_again_is_the_same(indexed, path, line_end):
    index = path.with_suffix(".idx")
    index.write_text(index.read_text(), encoding="utf-8-sig", newline=line_end)
    assert indexed("r", key_type=str).idx == {"5": 0, "3": 16, "9": 32}


def test_a_pickled_reader_goes_its_own_way(indexed):
    reader = indexed("r")
    assert pickle.loads(pickle.dumps(reader)).read_idx(9) == b"record 9"
    assert reader.read() == b"record 5"


def test_misuse_loses_no_record(indexed, path):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="flag must be"):
        indexed("a")
    with pytest.raises(MXNetError, match="opened with 'r'"):
        indexed("r").write_idx(1, b"")
    with pytest.raises(MXNetError, match=r"Cannot open .*nowhere"):
        recordio.MXIndexedRecordIO(path.parent / "nowhere" / "x.idx", path, "w")
    assert path.read_bytes() == before
    writer = indexed("w", key_type=str)
    writer.write_idx("kept", b"1")
    with pytest.raises(MXNetError, match="would empty the file"):
        pickle.dumps(writer)
    with pytest.raises(ValueError, match="cannot hold the key"):
        writer.write_idx("a\tb", b"2")
    with pytest.raises(TypeError, match="bytes-like"):
        writer.write("text")
    assert path.read_bytes() == part(0, b"1")


def test_only_the_process_that_opened_a_writer_writes(path, monkeypatch):
    writer = recordio.MXRecordIO(path, "w")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(MXNetError, match="another process"):
        writer.write(b"")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"PK\x03\x04 an archive", "byte 0 does not start a record"),
        (MAGIC, "cut short"),
        (part(0, b"hello")[:-1], "cut short: the record at byte 0 needs 8 bytes, and 7 remain"),
        (part(0, b"", length=2**29 - 1), "needs 536,870,912 bytes, and 0 remain"),
        (part(1, b"open"), "has no end"),
        (part(3, b"late"), "out of order"),
        (part(1, b"") + part(0, b""), "out of order"),
    ],
)
def test_a_bad_file_is_named(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(MXNetError, match=rf"some\.rec: .*{message}"):
        recordio.MXRecordIO(path, "r").read()


@pytest.mark.parametrize(
    "index",
    [b"5 0", b"five\t0", b"5\t-4", b"5\t" + b"9" * 30, b"\xff\t0", b"5" * 10**5, b"5\t48"],
    ids=range(7),
)
def test_a_bad_index_is_named(indexed, path, index):
    path.with_suffix(".idx").write_bytes(index)
    with pytest.raises(MXNetError, match=r"some\.idx(: line 1 is| puts the key 5 at byte 48)"):
        indexed("r").read_idx(5)


def test_headers():
    single = struct.pack("<IfQQ", 0, 2.5, 7, 8) + b"body"
    assert recordio.pack((3, 2.5, 7, 8), b"body") == single
    assert recordio.unpack(single) == (HEADER, b"body")
    several = struct.pack("<IfQQ2f", 2, 0, 7, 8, 1, 2) + b"body"
    assert recordio.pack((0, [1, 2], 7, 8), b"body") == several
    header, body = recordio.unpack(several)
    assert (header.flag, header.label.tolist(), body) == (2, [1, 2], b"body")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: recordio.unpack(b"short"), "too few for a header"),
        (lambda: recordio.unpack(b"\xff" * 24), "claims 4,294,967,295 labels"),
        (lambda: recordio.pack((0, 1, -1, 0), b""), "ids that fit uint64"),
        (lambda: recordio.pack_img(HEADER, np.ones((4, 4, 2))), r"its shape, \(4, 4, 2\)"),
        (lambda: recordio.pack_img(HEADER, np.ones((4, 4)), img_fmt=".xyz"), "not '.xyz'"),
        (lambda: recordio.unpack_img(recordio.pack(HEADER, b"%!PS-Adobe-3.0")), "no JPEG, PNG"),
        (lambda: recordio.unpack_img(recordio.pack_img(HEADER, np.eye(64))[:-40]), "be decoded"),
    ],
)
def test_a_bad_record_is_refused(action, message):
    with pytest.raises(MXNetError, match=message):
        action()


def test_an_absurd_image_size_is_refused_before_it_is_allocated():
    record = bytearray(recordio.pack_img(HEADER, np.eye(8)))
    struct.pack_into(">HH", record, record.index(b"\xff\xc0") + 5, 9000, 9000)
    with pytest.raises(MXNetError, match="claims 9000 x 9000 pixels"):
        recordio.unpack_img(bytes(record))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 6), "u1"), ((5, 6), "u2"), ((5, 6, 3), "u1"), ((5, 6, 4), "u1")]
)
def test_png_keeps_every_pixel(shape, dtype):
    image = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    header, found = recordio.unpack_img(recordio.pack_img(HEADER, image, img_fmt=".png"))
    assert header == HEADER
    np.testing.assert_array_equal(found, image, strict=True)


def test_pixels_are_blue_green_red():
    blue = recordio.pack_img(HEADER, np.full((8, 8, 3), [300.0, 0, -5]))
    assert recordio.unpack_img(blue)[1][0, 0].tolist() == [254, 0, 0]
    assert recordio.unpack_img(blue, iscolor=0)[1][0, 0] == 29  # red would be 76
    grey = recordio.pack_img(HEADER, np.full((8, 8), 40))
    assert recordio.unpack_img(grey, iscolor=1)[1][0, 0].tolist() == [40, 40, 40]


def test_missing_pillow_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"pip install 'graphc\[image\]'"):
        recordio.pack_img(HEADER, np.eye(2))
