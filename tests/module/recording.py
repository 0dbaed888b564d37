"""Small training runs that work in MXNet and in graphc alike.

Run under mxnet==1.9.1 with MXNET_MKLDNN_ENABLED=0, this file records MXNet's results beside itself.
"""

import json
import warnings
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).with_name("recorded.json")
COMMON = {"wd": 0.05, "learning_rate": 0.1}
RUNS = {
    "plain SGD": ("sgd", COMMON),
    "SGD": ("sgd", {**COMMON, "momentum": 0.9}),
    "clipped SGD": ("sgd", {**COMMON, "momentum": 0.5, "clip_gradient": 0.02}),
    "NAG": ("nag", {**COMMON, "momentum": 0.9, "clip_gradient": 0.1}),
    "Adam": ("adam", {"wd": 0.05}),
    "clipped Adam": ("adam", {**COMMON, "learning_rate": 0.02, "clip_gradient": 0.05}),
    "RMSProp": ("rmsprop", {"wd": 0.05, "clip_gradient": 0.05, "clip_weights": 0.4}),
    "centred RMSProp": ("rmsprop", {"wd": 0.05, "centered": True, "gamma2": 0.7}),
    "AdaGrad": ("adagrad", {**COMMON, "clip_gradient": 0.1}),
    "AdaDelta": ("adadelta", {"wd": 0.01}),
}


def network(mx, normalised=True):
    weight = mx.sym.Variable("conv_weight", lr_mult=0.5)
    data = mx.sym.Variable("data")
    x = mx.sym.Convolution(data, weight, kernel=(2, 2), num_filter=2, no_bias=True, name="conv")
    if normalised:
        x = mx.sym.BatchNorm(x, fix_gamma=False, name="norm")
    bias = mx.sym.Variable("fc_bias", wd_mult=2.0)
    x = mx.sym.FullyConnected(mx.sym.tanh(x), bias=bias, num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(x, name="softmax")


def waves(shape, phase):
    """Numbers that look random, and are the same in every release of NumPy."""
    return np.sin(phase + np.arange(np.prod(shape)) ** 2.0).reshape(shape).astype("float32")


def examples():
    """The last batch of 4 is padded."""
    return waves((10, 1, 3, 3), 0.5), np.arange(10, dtype="float32") % 3


def start(mx, symbol):
    shapes = zip(symbol.list_arguments(), symbol.infer_shape(data=(4, 1, 3, 3))[0])  # noqa: B905
    return {
        name: mx.nd.array(waves(shape, len(name)) / 2)
        for name, shape in shapes
        if name not in ("data", "softmax_label")
    }


def flat(*parts):
    arrays = [part[name].asnumpy().ravel() for part in parts for name in sorted(part)]
    return [float(f"{x:.8g}") for x in np.concatenate(arrays)]


def fitted(mx, context, optimizer, settings, epochs=3):
    symbol = network(mx)
    module = mx.mod.Module(symbol, context=context)
    if optimizer in ("sgd", "nag"):
        settings = {**settings, "lr_scheduler": mx.lr_scheduler.FactorScheduler(4, 0.5)}
    module.fit(
        mx.io.NDArrayIter(*examples(), batch_size=4),
        optimizer=optimizer,
        optimizer_params=settings,
        arg_params=start(mx, symbol),
        allow_missing=True,
        num_epoch=epochs,
    )
    return module


def results(mx, context, name):
    module, batches = fitted(mx, context, *RUNS[name]), mx.io.NDArrayIter(*examples(), batch_size=4)
    # MXNet would count the padding, so it scores batches that need none.
    scored = mx.io.NDArrayIter(*examples(), batch_size=5 if mx.__name__ == "mxnet" else 4)
    scores = [float(value) for _, value in module.score(scored, ["acc", "ce"])]
    return flat(*module.get_params(), {"": module.predict(batches)[7:]}) + scores


def feed_forward_results(mx, context):
    symbol = network(mx)
    model = mx.model.FeedForward(
        symbol, context, num_epoch=2, arg_params=start(mx, symbol), momentum=0.9, **COMMON
    )
    model.fit(mx.io.NDArrayIter(*examples(), batch_size=4))
    return flat(model.arg_params, model.aux_params, {"": mx.nd.array(model.predict(examples()[0]))})


def record(mx):
    recorded = {name: results(mx, mx.cpu(), name) for name in RUNS}
    recorded["FeedForward"] = feed_forward_results(mx, mx.cpu())
    updater = fitted(mx, mx.cpu(), *RUNS["Adam"])._updater
    recorded["Adam's file"] = updater.get_states().hex()
    recorded["Adam's second moments"] = flat({n: x[1] for n, x in updater.states.items()})
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recorded.items()]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    import mxnet

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        record(mxnet)
