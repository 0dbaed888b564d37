"""The processor that kernels are generated for."""

import ctypes
import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from backends.control_groups import cpu_quotas

CACHE_LINE_BYTES = 64

_CACHE_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
# Larger second-level caches are shared by several cores.
_MAX_CACHE_BYTES = 2 * 2**20
# arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA), as a system call of Linux on x86-64
_REQUEST_FOR_AMX = 158, 0x1023, 18


@dataclass(frozen=True)
class Target:
    triple: str
    processor: str
    features: str  # in LLVM's form, as "+avx2,+fma"
    cache_bytes: int = field(default=2**20, repr=False)  # of one core's L2 cache

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_bfloat16(self) -> bool:
        """Whether it has instructions that round to bfloat16 and multiply it."""
        return self.has("avx512f") and self.has("avx512bf16")

    @property
    def has_fast_dot_product(self) -> bool:
        """On AMD's cores that of bfloat16 doubles throughput. On Intel's it is slower than FMA."""
        is_amd = self.processor.startswith("znver") or self.has("sse4a")
        return self.has_bfloat16 and is_amd

    @property
    def has_amx(self) -> bool:
        return self.has_bfloat16 and self.has("amx-tile") and self.has("amx-bf16")

    @property
    def vector_bytes(self) -> int:
        return _vector_bytes(self)

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // np.dtype(dtype).itemsize


@cache
def _vector_bytes(target: Target) -> int:
    if target.has("avx512f"):
        return 64
    return 32 if target.has("avx2") else 16


@cache
def host_target() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    if target.has_amx and not _request_amx():
        target = replace(target, features=features.replace("+amx-", "-amx-"))
    with suppress(OSError, ValueError):  # only Linux tells
        kibibytes = int(_CACHE_SIZE_FILE.read_text().removesuffix("K\n"))
        return replace(target, cache_bytes=min(kibibytes * 1024, _MAX_CACHE_BYTES))
    return target


def _request_amx() -> bool:
    """Linux kills a process that uses AMX unasked. Its consent covers all threads, and forks."""
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, _REQUEST_FOR_AMX)) == 0)


def host_threads() -> int:
    """As many as the process may use cores, within its CPU quota and OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, *_quotas()]
    # OpenMP allows a list, one count for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        limits.append(int(limit))
    return min(limits)


@cache
def _quotas() -> tuple[int, ...]:
    return tuple(map(math.ceil, cpu_quotas()))
