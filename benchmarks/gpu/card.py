"""Opens the GPU in a job's process, and says what it is."""

import importlib
import platform
from contextlib import suppress
from importlib import metadata

import graphc as mx
from backends.devices import Device
from benchmarks.gpu.jobs import ROOT, Emit
from benchmarks.gpu.workloads import Workload
from graphc._runtime.devices import device_for

_PACKAGES = ("numpy", "llvmlite", "cupy-cuda13x", "cupy-cuda12x", "torch", "nvidia-cudnn-cu13")


def open_card(workload: Workload) -> Device:
    if workload.is_emulated:
        folder = ROOT / ".pytest_cache/d/emulated"  # where the tests keep their kernels
        importlib.import_module("tests.backends.cuda.hardware").install_for_good(folder)
    return device_for(mx.gpu())


def describe(emit: Emit, workload: Workload) -> None:
    """It computes nothing, so that a wrong kernel stops no stage."""
    versions = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    emit({"software": ", ".join(versions)})
    device = open_card(workload)
    if workload.is_emulated:
        emit({"card": "the emulator"})
        return
    cuda = importlib.import_module("cupy").cuda
    emit(
        {
            "card": cuda.runtime.getDeviceProperties(0)["name"].decode(),
            "memory": f"{device.capacity_bytes / 2**30:.1f} GiB",
            "driver's CUDA": cuda.runtime.driverGetVersion(),
            "NVRTC": "{}.{}".format(*cuda.nvrtc.getVersion()),
        }
    )
