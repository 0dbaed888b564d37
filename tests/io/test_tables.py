"""MNISTIter and CSVIter. The expected batches are MXNet 1.9.1's."""

import gzip

import numpy as np
import pytest

from graphc import MXNetError, io

IMAGES = np.arange(7 * 6, dtype="uint8").reshape(7, 2, 3)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture
def mnist(tmp_path):
    def make(images=None, **options):
        (tmp_path / "images").write_bytes(idx(IMAGES) if images is None else images)
        (tmp_path / "labels").write_bytes(idx(np.arange(7, dtype="uint8")))
        return io.MNISTIter(image=tmp_path / "images", label=tmp_path / "labels", **options)

    return make


@pytest.fixture
def csv(tmp_path):
    def make(text=b"0,1\n2,3\n4,5\n6,7\n8,9\n", labels=None, **options):
        (tmp_path / "data.csv").write_bytes(text)
        if labels:
            options["label_csv"] = tmp_path / "labels.csv"
            options["label_csv"].write_bytes(labels)
        options = {"data_shape": (2,), "batch_size": 3, **options}
        return io.CSVIter(data_csv=tmp_path / "data.csv", **options)

    return make


def labels_of_epoch(iterator):
    batches = [(batch.label[0].asnumpy().tolist(), batch.pad) for batch in iterator]
    iterator.reset()
    return batches


def test_mnist_scales_pixels_and_drops_the_short_batch(mnist):
    iterator = mnist(batch_size=3, shuffle=False)
    assert iterator.provide_data == [("data", (3, 1, 2, 3))]
    assert iterator.provide_label == [("softmax_label", (3,))]
    np.testing.assert_array_equal(
        iterator.getdata(), IMAGES[:3, None] / np.float32(256), strict=True
    )
    assert labels_of_epoch(iterator) == [([0, 1, 2], 0), ([3, 4, 5], 0)]


def test_mnist_shuffles_once_by_its_seed(mnist):
    iterator = mnist(batch_size=7, flat=1, shuffle=1, silent=0, seed=10, input_shape=(6,))
    assert iterator.iter_next()
    order = iterator.getlabel().asnumpy().astype(int).tolist()
    assert order != sorted(order) == [*range(7)]
    np.testing.assert_array_equal(iterator.getdata() * 256, IMAGES[order].reshape(7, 6))
    iterator.reset()
    assert labels_of_epoch(iterator) == [(order, 0)]
    assert labels_of_epoch(mnist(batch_size=7, seed=11)) != [(order, 0)]


def test_mnist_in_parts(mnist):
    parts = [mnist(batch_size=1, shuffle=False, num_parts=2, part_index=k) for k in range(2)]
    found = [[label for (label,), _ in labels_of_epoch(part)] for part in parts]
    assert found == [[0, 1, 2], [3, 4, 5, 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": b""}, "images: it does not start as MNIST's files of images do"),
        ({"images": idx(IMAGES)[:-1]}, r"claims the shape \(7, 2, 3\) in 41 bytes"),
        ({"images": b"\0\0\x08\x03" + b"\xff" * 12}, "claims the shape"),
        ({"images": gzip.compress(idx(IMAGES))}, "gunzip"),
        ({"images": idx(IMAGES[:5])}, "has 5 images, but .*labels has 7 labels"),
        ({"batch_size": 8}, "do not fill a batch of 8"),
        ({"input_shape": (784,)}, r"are \(2, 3\), not \(784,\)"),
        ({"part_index": 1}, "part_index must be from 0"),
        ({"flat": "maybe"}, "MNISTIter: flat must be True or False"),
    ],
)
def test_bad_mnist_is_refused(mnist, options, message):
    with pytest.raises(MXNetError, match=message):
        mnist(**options)


def test_csv_goes_round_and_carries_on_from_there(csv):
    iterator = csv(labels=b"0\n1\n2\n3\n4\n")
    assert [labels_of_epoch(iterator) for _ in range(4)] == [
        [([0, 1, 2], 0), ([3, 4, 0], 1)],
        [([1, 2, 3], 0), ([4, 0, 1], 2)],
        [([2, 3, 4], 0)],
        [([0, 1, 2], 0), ([3, 4, 0], 1)],
    ]


def test_csv_without_round_batch_fills_with_zeros(csv):
    iterator = csv(round_batch=False, data_shape="(1, 2)", data_name="x", label_name="y")
    assert iterator.provide_data + iterator.provide_label == [("x", (3, 1, 2)), ("y", (3,))]
    for _ in range(2):
        _, last = iterator
        assert last.data[0].asnumpy().tolist() == [[[6, 7]], [[8, 9]], [[0, 0]]]
        assert (last.pad, last.index.tolist()) == (1, [3, 4, 0])
        assert not last.label[0].asnumpy().any()
        iterator.reset()


def test_csv_keeps_large_integers_and_reads_what_spreadsheets_write(csv):
    iterator = csv(b"\xef\xbb\xbf9007199254740993, 2,\r\n\r\n", batch_size=1, dtype="int64")
    assert iterator.getdata().asnumpy().tolist() == [[2**53 + 1, 2]]
    assert csv(b"1,2\r3,4\r", batch_size=2).getdata().asnumpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize(
    "text",
    [b'"1","2"\n"3","4"', b"1.000e+00,2.0\n3.,4\n", b"1,2\n3,4\n,\n,,\n", b"1,2\n\xef\xbb\xbf3,4"],
)
def test_csv_as_other_programs_write_it(csv, text, dtype):
    (batch,) = csv(text, batch_size=2, dtype=dtype)
    assert batch.data[0].asnumpy().tolist() == [[1, 2], [3, 4]]


def test_csv_in_parts(tmp_path):
    for name, text in {
        "b": "3\n",
        "a": "1\n2",
        "empty": "",
        "_SUCCESS": "x",
        ".a.crc": "x",
    }.items():
        (tmp_path / name).write_text(text)
    labels = f"{tmp_path}/b;{tmp_path}/a"
    (batch,) = io.CSVIter(data_csv=tmp_path, data_shape=(1,), label_csv=labels, batch_size=3)
    assert batch.data[0].asnumpy().tolist() == [[1], [2], [3]]
    assert batch.label[0].asnumpy().tolist() == [3, 1, 2]
    (tmp_path / "c").write_text("4\nx")
    with pytest.raises(MXNetError, match="/c: line 2 is 'x'"):
        io.CSVIter(data_csv=tmp_path, data_shape=(1,), batch_size=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": b" \n"}, "data.csv: it is empty"),
        ({"text": b"width,height\n1,2\n"}, "line 1 is 'width,height', but .* no header"),
        ({"text": b"1,2\n\n3\n"}, "line 3 is '3', but should be 2 numbers separated by commas"),
        ({"text": b"1,2,3\n1,2\n"}, "line 1 is '1,2,3'"),
        ({"text": b"1,2\n" * 40000 + b"3,n/a"}, "line 40001 is '3,n/a'"),
        ({"text": b"1,2\n3,\n"}, "line 2 is '3,', but .* no empty field"),
        ({"text": b"1,2\n,\n3,4\n"}, "line 2 is ','"),
        ({"text": b"1\n,\n3\n", "data_shape": (1,)}, "line 2 is ',', but should be one number"),
        ({"text": b'1,"2\n"\n3,4\n'}, "line 2 is '\"'"),
        ({"text": b"1;2\n"}, "line 1 is '1;2', but .* commas"),
        ({"text": "1,2\n".encode("utf-16")}, "line 1 is .* UTF-8"),
        ({"text": b"1,2.5\n", "dtype": "int32"}, "should be 2 whole numbers"),
        ({"text": b"1,nan\n", "dtype": "int64"}, "should be 2 whole numbers"),
        ({"text": b"1,1e19\n", "dtype": "int64"}, "in the range of int64"),
        ({"text": b"1,256\n", "dtype": "uint8"}, "in the range of uint8"),
        ({"text": b"1,70000\n", "dtype": "float16"}, "in the range of float16"),
        ({"labels": b"1\n"}, "has 5 lines, but .*labels.csv has 1"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"dtype": "complex64"}, "dtype must be one of"),
    ],
)
def test_bad_csv_is_refused(csv, options, message):
    with pytest.raises(MXNetError, match=message):
        csv(**options)
