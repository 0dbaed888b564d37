"""Makes a card current. Every call that reaches CUDA has to be made inside `selected`.

Since CUDA 12, selecting a card makes a context on it, which takes hundreds of megabytes. A thread
starts on card 0, and CuPy selects the previous card again after many of its calls, so `with
cupy.cuda.Device(1)` would have every process of a job take memory on card 0.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from backends.cuda.installation import toolkit_advice
from backends.errors import DeviceError

_OUT_OF_MEMORY = 2  # in both the runtime's codes and the driver's
# CuPy's words when it looks for the headers, and NVRTC's when it was shown the wrong folder.
_NO_HEADERS = re.compile(
    r"Failed to (find CUDA headers|auto-detect CUDA root)|(cannot|could not) open source file"
)


@contextmanager
def selected(cupy: Any, index: int) -> Iterator[None]:
    """A thread that had no context stays on this card. Any other goes back to its own.

    A full card raises MemoryError, whichever call finds it full.
    """
    runtime, driver = cupy.cuda.runtime, cupy.cuda.driver
    try:
        previous = runtime.getDevice()
        must_return = previous != index and bool(driver.ctxGetCurrent())
        runtime.setDevice(index)
        try:
            yield
        finally:
            if must_return:
                runtime.setDevice(previous)
    except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
        if error.status != _OUT_OF_MEMORY:
            raise
        raise MemoryError(f"CUDA finds no free memory on GPU {index} ({error}).") from None
    except (RuntimeError, cupy.cuda.compiler.CompileException) as error:
        if not _NO_HEADERS.search(str(error)):
            raise
        raise DeviceError(f"CuPy finds no CUDA headers. {toolkit_advice(cupy)}") from None
