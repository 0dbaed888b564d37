"""Compiles CUDA kernels with g++, and runs them under the checks of emulator.cpp."""

import ctypes
import hashlib
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
READABLE, WRITABLE = 1, 2

_COMMON = ("g++", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing", "-pipe")
_CHECKED = (
    "-O1",
    "-fsanitize=thread,bounds-strict,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    "-nostdlib",  # so that the hooks come from the emulator
    "-Wno-unknown-pragmas",
)
_CONTRACTING = ("-ffp-contract=fast", "-fexpensive-optimizations")
_ENTRY = """
extern "C" {{
extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));
__attribute__((no_sanitize("thread"))) void find_shared(char** ends) {{
  ends[0] = __start_shared;
  ends[1] = __stop_shared;
}}
void enter(const Params* job) {{ {name}(*job); }}
}}
"""


class KernelFaultError(AssertionError):
    pass


class Access(NamedTuple):
    """Cells that a launch may touch."""

    address: int
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    item_bytes: int
    permission: int

    @property
    def ends(self):
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides_bytes, strict=True)]
        low, high = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
        return self.address + low, self.address + high + self.item_bytes


class Executable(NamedTuple):
    library: ctypes.CDLL
    flushes_denormals: bool


class Emulator:
    def __init__(self, folder):
        self._folder, self._lock = folder, threading.Lock()
        self._pool = ThreadPoolExecutor(os.cpu_count())
        path = self._build((HERE / "emulator.cpp").read_text(), ("-O2", "-std=c++20"))
        self._runtime = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self._runtime.emulate.restype = ctypes.c_char_p
        self.has_fma = "fma" in Path("/proc/cpuinfo").read_text().split()
        self.compile = cache(self._compile)

    def _build(self, source, flags):
        command = [*_COMMON, *flags, "-xc++", "-"]
        path = self._folder / hashlib.sha256(f"{command}{source}".encode()).hexdigest()
        if not path.exists():
            draft = f"{path}.{os.getpid()}.{threading.get_ident()}"
            done = subprocess.run(
                [*command, "-o", draft], input=source, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, done.stderr
            Path(draft).replace(path)
        return str(path)

    def _compile(self, source, name, options):
        """Of NVRTC's options, it follows those that change results."""
        text = (HERE / "emulator.h").read_text() + source + _ENTRY.format(name=name)
        flags = (*_CHECKED, "-std=c++20", "-z", "start-stop-visibility=hidden")
        flags += ("-mfma",) if self.has_fma else ()  # else the C library's fma is called
        flags += ("-ffp-contract=off",) if "--fmad=false" in options else _CONTRACTING
        library = ctypes.CDLL(self._pool.submit(self._build, text, flags).result())
        # A GPU keeps the denormals of float64, and x86 has one switch for both types.
        return Executable(library, "-ftz=true" in options and "using Real = float;" in source)

    def run(self, compiled, grid, threads, argument, accesses):
        library, shadows = compiled.library, _shadows(accesses)
        regions = np.array([(start, x.nbytes, x.ctypes.data) for start, x in shadows], np.uintp)
        shared, job = np.zeros(2, np.uintp), np.frombuffer(argument, np.uint8)
        library.find_shared(ctypes.c_void_p(shared.ctypes.data))
        words = [
            *(ctypes.cast(library.enter, ctypes.c_void_p).value, job.ctypes.data, len(job)),
            *(shared[0], shared[1] - shared[0], regions.ctypes.data, len(regions), *grid, threads),
            compiled.flushes_denormals,
        ]
        launch = np.array(words, np.uintp)
        with self._lock:
            report = self._runtime.emulate(ctypes.c_void_p(launch.ctypes.data))
        if report:
            raise KernelFaultError(report.decode())


def _shadows(accesses):
    """A word of permissions for each word of memory, in ranges that do not overlap."""
    clusters = []
    for access in sorted(accesses, key=lambda access: access.ends):
        start, end = access.ends
        if not clusters or start >= clusters[-1][1]:
            clusters.append([start, end, []])
        clusters[-1][1] = max(clusters[-1][1], end)
        clusters[-1][2].append(access)

    shadows = []
    for start, end, members in clusters:
        shadow = np.zeros((end - start) // 4, np.uint32)
        for address, shape, strides, item_bytes, permission in members:
            sizes = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
            words = np.ndarray(
                (*sizes, item_bytes // 4), np.uint32, shadow, address - start, (*strides, 4)
            )
            words |= permission
        shadows.append((start, shadow))
    return shadows
