"""Checks an installation that has none of the extras. Run it through `graphc run`."""

import sys
from importlib import metadata, resources

import mxnet as mx
import numpy as np

assert mx.__file__.startswith(sys.prefix), mx.__file__
assert metadata.metadata("graphc")["License-Expression"] == "Apache-2.0"
assert "LICENSE" in {file.name for file in metadata.files("graphc")}
for name in "py.typed", "symbol/_signatures.pyi":
    assert resources.files(mx).joinpath(name).is_file(), name

points = np.eye(4)
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4), name="softmax")
batches, module = mx.io.NDArrayIter(points, np.arange(4), 4), mx.mod.Module(net)
module.fit(batches, optimizer_params={"learning_rate": 1}, num_epoch=5)
assert module.score(batches, "acc") == [("accuracy", 1)]
assert "__global__" in net.plan(mx.gpu(), data=(4, 4)).stage("kernels")
