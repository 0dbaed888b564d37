"""Turns kernels into machine code, through a cache on disk, and loads them into the process."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from importlib import resources
from itertools import count
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from backends.cpu.builder import ENTRY, Kernel
from backends.cpu.target import Target
from backends.forking import fork_lock


def _digest_generator() -> str:
    """Stands for all that turns a kernel into code. Writing its source to look it up is slow."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    entries = [resources.files("backends")]
    for entry in entries:
        if entry.is_file():
            digest.update(entry.read_bytes())
        elif entry.is_dir() and entry.name != "__pycache__":
            entries += sorted(entry.iterdir(), key=lambda child: child.name)
    return digest.hexdigest()


_GENERATOR_DIGEST = _digest_generator()  # now, while the files are those that were imported
_DIGEST_BYTES = hashlib.sha256().digest_size
_loaded: dict[tuple[Kernel, Target], Any] = {}
_link_numbers = count()  # LLVM takes a name only once, even if that link was interrupted


def address_of(kernel: Kernel, target: Target) -> int:
    """The kernel's entry point, which stays valid for the life of the process."""
    with fork_lock:
        if (kernel, target) not in _loaded:
            library = llvm.JITLibraryBuilder().add_object_img(_cached_code(kernel, target))
            library.add_current_process().export_symbol(ENTRY)
            _loaded[kernel, target] = library.link(_engine(), f"kernel{next(_link_numbers)}")
        return int(_loaded[kernel, target][ENTRY])


def object_code(source: str, target: Target) -> bytes:
    return bytes(_machine(target).emit_object(_optimised(source, target)))


def _optimised(source: str, target: Target) -> Any:
    machine = _machine(target)
    module = llvm.parse_assembly(source)
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Kernels come vectorised and unrolled to fit the registers; more of either makes them spill.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite's own closing picks a base class's empty `_dispose`, and leaks 150 KiB a kernel.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
    return module


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.processor, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _cache_folder() -> Path:
    if folder := os.environ.get("GRAPHC_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "graphc")


def _cached_code(kernel: Kernel, target: Target) -> bytes:
    """A cache that is missing, damaged or read-only costs only the time to compile."""
    key = hashlib.sha256(f"{_GENERATOR_DIGEST} {target} {kernel!r}".encode())
    path = _cache_folder() / key.hexdigest()

    def seal(code: bytes) -> bytes:
        return hashlib.sha256(key.digest() + code).digest()

    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == seal(stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    code = object_code(kernel.source(target), target)
    with suppress(OSError):
        _write_atomically(path, seal(code) + code)
    return code


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
