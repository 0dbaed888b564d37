"""Loads CuPy, and says what to install where it cannot serve a card."""

import importlib
import os
from typing import Any

from backends.errors import DeviceError


def _command(cuda_version: int) -> str:
    return f"pip install 'cupy-cuda{cuda_version}x[ctk]'"


def _change(old_version: int, new_version: int) -> str:
    """Two builds of CuPy cannot be installed side by side."""
    extra = "cuda12" if new_version == 12 else "cuda"
    return (
        f"pip uninstall cupy-cuda{old_version}x && {_command(new_version)} "
        f"(graphc's extra `{extra}`)"
    )


def _cuda_version(cupy: Any) -> int:
    """The one that this CuPy was built for."""
    return int(cupy.cuda.driver.get_build_version()) // 1000


def toolkit_advice(cupy: Any) -> str:
    return f"Install CUDA's compiler and headers with: {_command(_cuda_version(cupy))}"


def nccl_advice(cupy: Any) -> str:
    version = _cuda_version(cupy)
    extra = "nccl12" if version == 12 else "nccl"
    return f"Install it with: pip install nvidia-nccl-cu{version} (graphc's extra `{extra}`)"


def load_cupy() -> tuple[Any, int]:
    """With the number of GPUs."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"CuPy cannot be imported ({error}). Install it with: {_command(13)}, or for a driver "
            f"before 580 or a card before compute capability 7.5 with: {_command(12)}"
        ) from None
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        version = _cuda_version(cupy)
        older = f" For a driver before 580: {_change(version, 12)}" if version > 12 else ""
        raise DeviceError(
            f"CuPy finds no NVIDIA driver with a GPU ({error}). Install a driver that supports "
            f"CUDA {version}, and check that nvidia-smi lists the GPU.{older}"
        ) from None


def dotted(capability: int) -> str:
    return f"{capability // 10}.{capability % 10}"


def check_compiler(cupy: Any, capability: int) -> None:
    """Raises unless the installed NVRTC makes code that runs on a card of this capability."""
    try:
        # This also loads NVRTC, which fails if several threads are the first to use it.
        major, minor = cupy.cuda.nvrtc.getVersion()
    except RuntimeError as error:
        raise DeviceError(f"CuPy cannot load NVRTC ({error}). {toolkit_advice(cupy)}") from None
    supported = cupy.cuda.nvrtc.getSupportedArchs()
    # For a newer card CuPy compiles to the newest capability. Machine code for that runs only
    # within one major version, while PTX runs on any later card.
    target = min(capability, max(supported))
    is_portable = os.environ.get("CUPY_COMPILE_WITH_PTX") == "1"
    if target in supported and (target // 10 == capability // 10 or is_portable):
        return
    if capability > min(supported):
        advice = "Install a newer CUDA, as with: pip install --upgrade --upgrade-strategy eager "
        advice += f"'cupy-cuda{major}x[ctk]'"
    elif major > 12 and capability >= 50:
        advice = f"CUDA 12 supports it: {_change(major, 12)}"
    else:
        advice = "No CUDA that CuPy runs on supports it, not even that of the extra `cuda12`."
    raise DeviceError(
        f"it has compute capability {dotted(capability)}, and NVRTC {major}.{minor} compiles only "
        f"for {', '.join(map(dotted, supported))}. {advice}"
    )
