"""A file that was cloned without Git LFS is named for what it is."""

import pytest

import graphc as mx


def load_states(path):
    module = mx.mod.Module(mx.sym.Variable("data") + 1, label_names=None, context=mx.reference())
    module.bind([("data", (1,))])
    module.init_params()
    module.init_optimizer()
    module.load_optimizer_states(path)


@pytest.mark.parametrize(
    "read",
    [
        mx.nd.load,
        mx.sym.load,
        mx.onnx.import_model,
        load_states,
        lambda path: mx.recordio.MXRecordIO(path, "r").read(),
        lambda path: mx.recordio.MXIndexedRecordIO(path, path, "r"),
        lambda path: mx.io.ImageRecordIter(path_imgrec=path, data_shape=(1, 1, 1), batch_size=1),
        lambda path: mx.io.CSVIter(data_csv=path, data_shape=(1,), batch_size=1),
        lambda path: mx.io.MNISTIter(image=path, label=path),
    ],
)
def test_a_pointer_is_named(read, tmp_path):
    path = tmp_path / "file"
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(mx.MXNetError, match=r"file: it is only a Git LFS pointer.*git lfs pull"):
        read(path)
