"""The inference engines, which run a network's PyTorch twin by way of ONNX."""

import importlib
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.networks import Network
from benchmarks.steps import Step


def export_twin(network: Network, data: Any) -> bytes:
    torch, peer = importlib.import_module("torch"), importlib.import_module("benchmarks.pytorch")
    module, file = peer.build_module(network, checkpoints=False).eval(), io.BytesIO()
    torch.onnx.export(module, (torch.from_numpy(data),), file, input_names=["data"], dynamo=False)
    return file.getvalue()


def _onnx_runtime_step(model: bytes, data: Any, options: Sequence[str]) -> Step:
    runtime = importlib.import_module("onnxruntime")
    session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"data": data})[0]


def _openvino_step(model: bytes, data: Any, options: Sequence[str]) -> Step:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so that it sends nothing
    core = importlib.import_module("openvino").Core()
    # Without a hint, it would choose bfloat16 where the processor has it.
    precision = "bf16" if "bf16" in options else "f32"
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda: request.infer({"data": data})[0]


ENGINES: dict[str, Callable[[bytes, Any, Sequence[str]], Step]] = {
    "onnxruntime": _onnx_runtime_step,
    "openvino": _openvino_step,
}
