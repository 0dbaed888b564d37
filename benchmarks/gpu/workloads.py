"""The networks and sizes of a run on a card, and of its rehearsal."""

from dataclasses import dataclass

from benchmarks.networks import NETWORKS, Network
from graphc import zoo


@dataclass(frozen=True)
class Workload:
    is_emulated: bool
    networks: tuple[str, ...]  # the most important first
    sanitized_network: str
    timed_batch: int
    checked_batch: int
    job_seconds: float  # the most for one measurement, in case it hangs
    step_seconds: float  # how long to time one step for
    kernel_seconds: float
    tiles: tuple[tuple[int, int], ...]
    test_selection: tuple[str, ...]  # pytest's arguments

    def network(self, name: str, batch: int) -> Network:
        def model() -> zoo.Model:
            usual = _smallest_densenet() if name == _SMALLEST else NETWORKS[name].model()
            shapes = {key: (batch, *shape[1:]) for key, shape in usual.shapes.items()}
            return zoo.Model(usual.symbol, shapes)

        return Network(name, model)


_SMALLEST = "densenet-bc-10"


def _smallest_densenet() -> zoo.Model:
    return zoo.Model(zoo.densenet(10), {"data": (1, 3, 8, 8), "softmax_label": (1,)})


FULL = Workload(
    is_emulated=False,
    networks=("densenet-121", "resnet-50", "densenet-bc-100", "mobilenet"),
    sanitized_network="densenet-bc-40",
    timed_batch=64,
    checked_batch=16,
    job_seconds=150,
    step_seconds=1.0,
    kernel_seconds=0.015,
    tiles=((128, 64), (128, 32), (64, 64), (64, 32)),
    test_selection=("-m", "gpu"),
)
TINY = Workload(
    is_emulated=True,
    networks=(_SMALLEST,),
    sanitized_network=_SMALLEST,
    timed_batch=2,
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
