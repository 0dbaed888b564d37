"""The networks and sizes of a run on a card, and of its rehearsal."""

from dataclasses import dataclass

import graphc as mx
from benchmarks.networks import NETWORKS, Network
from graphc import zoo

PRECISIONS = ("bfloat16", "TF32", "float32")  # the fastest first


@dataclass(frozen=True)
class Workload:
    is_emulated: bool
    networks: tuple[str, ...]  # checked, and timed by convolution; the most important first
    untimed_networks: tuple[str, ...]  # these are only checked
    sanitized_network: str
    timed_batch: int
    timed_steps: tuple[tuple[str, int], ...]  # each network with its batch
    checked_batch: int
    job_seconds: int  # the most for one turn of a job, in case it hangs
    step_seconds: float  # how long to time one step for
    kernel_seconds: float
    tiles: tuple[tuple[int, int], ...]
    test_selection: tuple[str, ...]  # pytest's arguments
    precisions: tuple[str, ...] = PRECISIONS  # that are timed
    engines: tuple[str, ...] = ("graphc", "PyTorch")

    def network(self, name: str, batch: int) -> Network:
        def model() -> zoo.Model:
            with mx.name.NameManager():  # so that each call gives the layers the same names
                usual = _OWN_MODELS[name]() if name in _OWN_MODELS else NETWORKS[name].model()
            shapes = {key: (batch, *shape[1:]) for key, shape in usual.shapes.items()}
            return zoo.Model(usual.symbol, shapes)

        return Network(name, model)


_SMALLEST, _VOLUMES = "densenet-bc-10", "small-3d"


def _smallest_densenet() -> zoo.Model:
    return zoo.Model(zoo.densenet(10), {"data": (1, 3, 8, 8), "softmax_label": (1,)})


def _volume_classifier() -> zoo.Model:
    """Each kind of window over a volume, with statistics of each channel and of each sample."""
    sym, ones, twos = mx.sym, (1, 1, 1), (2, 2, 2)
    x = sym.Convolution(sym.var("data"), kernel=(1, 3, 3), pad=(0, 1, 1), num_filter=16)
    skip = sym.LeakyReLU(sym.InstanceNorm(x))
    x = sym.Convolution(skip, kernel=(3, 3, 3), stride=twos, pad=ones, num_filter=24)
    x = sym.Deconvolution(sym.relu(sym.BatchNorm(x)), kernel=twos, stride=twos, num_filter=16)
    x = sym.Pooling(sym.Concat(x, skip), pool_type="max", kernel=(1, 3, 3), stride=(1, 2, 2))
    x = sym.Convolution(x, kernel=(3, 3, 3), pad=ones, num_filter=32, num_group=32)
    x = sym.Pooling(x, pool_type="avg", kernel=twos, stride=twos)
    symbol = sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=10), name="softmax")
    return zoo.Model(symbol, {"data": (1, 3, 6, 10, 14), "softmax_label": (1,)})


_OWN_MODELS = {_SMALLEST: _smallest_densenet, _VOLUMES: _volume_classifier}

FULL = Workload(
    is_emulated=False,
    networks=("densenet-121", "resnet-50", "densenet-bc-100", "mobilenet"),
    untimed_networks=(_VOLUMES,),
    sanitized_network="densenet-bc-40",
    timed_batch=64,
    timed_steps=(
        ("densenet-121", 64),
        ("resnet-50", 64),
        ("unet-3d", 16),  # as many voxels as nnU-Net's two patches of 128 a side
        ("densenet-bc-100", 64),
        ("mobilenet", 64),
    ),
    checked_batch=16,
    job_seconds=150,
    step_seconds=0.6,
    kernel_seconds=0.004,
    tiles=((128, 128), (128, 64), (128, 32), (64, 64), (64, 32)),
    test_selection=("-m", "gpu"),
)
TINY = Workload(
    is_emulated=True,
    networks=(_SMALLEST,),
    untimed_networks=(),
    sanitized_network=_SMALLEST,
    timed_batch=2,
    timed_steps=((_SMALLEST, 2),),
    checked_batch=2,
    job_seconds=400,
    step_seconds=0,
    kernel_seconds=0,
    tiles=((128, 32),),
    test_selection=(
        "-m",
        "cuda",
        "tests/ndarray/test_ndarray.py",
        "tests/executor/test_executor.py",
    ),
)
