"""PyTorch's jobs: a training step, convolutions and other operators. A rehearsal uses the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.gpu.convolutions import REPEATS, Case, Operands
from benchmarks.gpu.jobs import READY, Emit
from benchmarks.gpu.operators import Operator, operators
from benchmarks.gpu.own_steps import Cost
from benchmarks.gpu.timing import time_calls
from benchmarks.gpu.workloads import Workload
from benchmarks.networks import Network
from benchmarks.pytorch import build_module
from benchmarks.steps import network_batch
from graphc.torch._backend import backend

_WARM_UP_STEPS = 3


class _Card:
    name = "cuda"

    def __init__(self) -> None:
        # A graph cannot be captured on the default stream, nor be warmed up there.
        torch.cuda.set_stream(torch.cuda.Stream())

    def wait(self) -> None:
        torch.cuda.synchronize()

    def forget_peak(self) -> None:
        torch.cuda.empty_cache()  # of the workspaces that the autotuner tried
        torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        return int(torch.cuda.max_memory_reserved())

    def record(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """A function that replays the work, and gives its result."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()  # torch.cuda.graph would first spend far longer collecting garbage
        result = work()
        graph.capture_end()

        def replay() -> Any:
            graph.replay()
            return result

        return replay


class _Host:
    """It has no queue, no allocator to ask and no graphs."""

    name = "cpu"

    def wait(self) -> None:
        pass

    def forget_peak(self) -> None:
        pass

    def peak_bytes(self) -> int:
        return 0

    def record(self, work: Callable[[], Any]) -> Callable[[], Any]:
        return work


def _open(workload: Workload, precision: str) -> _Card | _Host:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    return _Host() if workload.is_emulated else _Card()


class _Training:
    def __init__(self, network: Network, device_name: str, precision: str, layout: str) -> None:
        data, self._labels = (torch.from_numpy(x).to(device_name) for x in network_batch(network))
        channels_last = torch.channels_last_3d if data.ndim == 5 else torch.channels_last
        order = channels_last if layout == "channels-last" else torch.contiguous_format
        self.module = build_module(network, checkpoints=False).to(device_name, memory_format=order)
        self._data = data.contiguous(memory_format=order)
        is_mixed = precision == "bfloat16"
        # A graph cannot use autocast's cache, which gains nothing where a weight is used once.
        self._autocast = partial(
            torch.autocast, device_name, torch.bfloat16, enabled=is_mixed, cache_enabled=False
        )

    def step(self) -> Any:
        self.module.zero_grad()
        with self._autocast():
            loss = torch.nn.functional.cross_entropy(self.module(self._data), self._labels)
        loss.backward()
        return loss.detach()

    def warm_up(self) -> None:
        for _ in range(_WARM_UP_STEPS):
            self.step()

    def cost(self, run: Callable[[], Any], device: _Card | _Host, seconds: float) -> Cost:
        run()
        timing = time_calls(run, device.wait, seconds)
        cost = Cost(timing.seconds, device.peak_bytes(), timing.spread)
        if not all(
            x.isfinite().all() for x in (run(), *(p.grad for p in self.module.parameters()))
        ):
            raise SystemExit("the loss or a gradient is not finite")
        return cost


def time_step(
    emit: Emit, workload: Workload, name: str, batch: int, precision: str, layout: str
) -> None:
    device = _open(workload, precision)
    training = _Training(workload.network(name, batch), device.name, precision, layout)
    emit(READY)  # since the autotuner measures too
    training.warm_up()
    for mode in "eager", "graph":
        training.module.zero_grad()
        device.forget_peak()
        run = training.step if mode == "eager" else device.record(training.step)
        emit({"mode": mode, **training.cost(run, device, workload.step_seconds)._asdict()})


def time_compiled_step(
    emit: Emit, workload: Workload, name: str, batch: int, precision: str
) -> None:
    device = _open(workload, precision)
    training = _Training(workload.network(name, batch), device.name, precision, "channels-first")
    training.module.compile(backend=backend)
    training.warm_up()
    emit(READY)
    emit(
        {
            "mode": "compiled",
            **training.cost(training.step, device, workload.step_seconds)._asdict(),
        }
    )


def time_convolutions(
    emit: Emit, workload: Workload, precision: str, cases: Sequence[Case]
) -> None:
    device, operands = _open(workload, precision), Operands(cases)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    elements = {
        key: torch.from_numpy(x).to(device.name, dtype) for key, x in operands.elements.items()
    }
    emit(READY)
    for number, case in enumerate(cases):
        emit({"starting": number})
        tensors = {
            key: elements[key].as_strided(view.shape, view.strides)
            for key, view in case.layer.views.items()
        }
        # A module's weight is in the same layout as its data, so no call has to repack it.
        tensors["weight"] = tensors["weight"].clone(memory_format=torch.channels_last)
        convolve = _convolution(case, **tensors)
        convolve()  # the autotuner cannot run while a graph is captured
        replay = device.record(_repeated(convolve))
        result = replay()
        timing = time_calls(replay, device.wait, workload.kernel_seconds)
        error = operands.error(case, [float(result[element]) for element in case.sampled_elements])
        emit({"case": number, "seconds": timing.seconds / REPEATS, "error": error})


def time_operators(emit: Emit, workload: Workload) -> None:
    for title, operator in operators(is_small=workload.is_emulated).items():
        device = _open(workload, operator.precision)
        step = _operator_step(operator, device.name)
        step()
        timing = time_calls(step, device.wait, workload.kernel_seconds)
        emit({"title": title, "seconds": timing.seconds})


def _operator_step(operator: Operator, device_name: str) -> Callable[[], Any]:
    functions: dict[str, Callable[..., Any]] = {
        "batch_dot": torch.bmm,
        "take": lambda table, indices: torch.nn.functional.embedding(indices, table),
        "cast": torch.Tensor.float,
    }
    inputs = {name: torch.from_numpy(x).to(device_name) for name, x in operator.inputs.items()}
    differentiated = [inputs[name].requires_grad_() for name in operator.differentiated]
    forward = partial(functions[operator.kind], *inputs.values())
    if not differentiated:
        return forward
    head = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), differentiated, head)


def _repeated(work: Callable[[], Any]) -> Callable[[], Any]:
    def repeated() -> Any:
        for _ in range(REPEATS - 1):
            work()
        return work()

    return repeated


def _convolution(case: Case, data: Any, weight: Any, output: Any) -> Callable[[], Any]:
    """`output` stands for the output's gradient."""
    window, aten = case.layer.window, torch.ops.aten
    settings = window.stride, window.padding, window.dilation, False, (0, 0), case.layer.groups
    if case.result == "output":
        return lambda: aten.convolution(data, weight, None, *settings)
    wanted = [case.result == "data", case.result == "weight", False]
    place = wanted.index(True)
    return lambda: aten.convolution_backward(output, data, weight, None, *settings, wanted)[place]
