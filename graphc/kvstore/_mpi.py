"""Starts MPI, and sees that only the process that started it finalises it.

mpi4py finalises MPI as the interpreter ends, in a forked child too. The child shares its parent's
connections, so that hangs or aborts the job.
"""

import atexit
import os
import sys
from contextlib import suppress
from typing import Any, NoReturn

from graphc._support.concurrency import at_fork
from graphc.base import MXNetError


def start_mpi() -> Any:
    """The module `mpi4py.MPI`."""
    is_started = "mpi4py.MPI" in sys.modules
    try:
        import mpi4py  # noqa: PLC0415 - it is optional

        is_automatic = mpi4py.rc.finalize is not False
        if not is_started:
            mpi4py.rc.finalize = False
        from mpi4py import MPI  # noqa: PLC0415 - importing it starts MPI
    except (ImportError, RuntimeError) as error:
        raise MXNetError(
            f"Training on several processes needs mpi4py and an MPI library: {error}. "
            "Try pip install mpi4py mpich."
        ) from error
    if is_automatic and not is_started:
        atexit.register(_finalize, MPI, os.getpid())
    # Once it is imported, mpi4py reads no setting. Under `python -m mpi4py`, it may also abort.
    if (is_automatic and is_started) or "mpi4py.run" in sys.modules:
        _end_children_early()
    return MPI


def _finalize(mpi: Any, pid: int) -> None:
    if os.getpid() == pid and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.Finalize()


def _end_children_early() -> None:
    """They leave from an `atexit` function, which runs before mpi4py's own clean-up does.

    Python does not tell such a function the exit status, so a child's `sys.exit` notes it.
    """
    pid, usual_exit, status = os.getpid(), sys.exit, 0

    def noting_exit(code: Any = None) -> NoReturn:
        nonlocal status
        status = code if isinstance(code, int) else int(code is not None)
        usual_exit(code)

    def leave() -> None:
        if os.getpid() != pid:
            for stream in sys.stdout, sys.stderr:
                with suppress(AttributeError, OSError, ValueError):  # it is absent or closed
                    stream.flush()
            os._exit(1 if hasattr(sys, "last_value") else status)  # as an uncaught error sets it

    at_fork(after_in_child=lambda: setattr(sys, "exit", noting_exit))
    atexit.register(leave)
