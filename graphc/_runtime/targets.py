"""The back end that compiles for each kind of device."""

from dataclasses import replace
from typing import Any

from backends.backend import Backend
from backends.cuda.backend import CudaBackend
from backends.reference import ReferenceBackend
from graphc._compiler.options import Optimizations
from graphc._support.concurrency import fork_lock
from graphc.context import Context

__all__ = ["Backend", "backend_for", "with_threads"]


def backend_for(context: Context, options: Optimizations) -> Backend:
    if not isinstance(context, Context):
        raise TypeError(f"ctx must be a Context, such as cpu(), not {context!r}")
    if context.device_type == "reference":
        return ReferenceBackend()
    if context.device_type == "gpu":
        return CudaBackend(uses_tensor_cores=options.tf32)
    with fork_lock:
        # Imported late, since loading LLVM would double the time that importing graphc takes.
        from backends.cpu.backend import CpuBackend  # noqa: PLC0415

        return CpuBackend(uses_winograd=options.winograd)


def with_threads(backend: Backend, count: int) -> Backend:
    """For another library's setting, which only a CPU's back end has a use for."""
    if not hasattr(backend, "threads"):
        return backend
    fields: Any = backend
    fewer: Backend = replace(fields, threads=min(count, fields.threads))
    return fewer
