"""Turns kernels into machine code, through a cache on disk, and loads them into the process."""

import hashlib
from functools import cache
from importlib import resources
from itertools import count

import llvmlite
import llvmlite.binding as llvm

from backends.cpu import kernel_cache
from backends.cpu.builder import ENTRY, Kernel
from backends.cpu.target import Target
from backends.forking import fork_lock


def _digest_generator() -> str:
    """Hashes LLVM's version and this package. To key the cache on a kernel's IR would be slow."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info}".encode())
    entries = [resources.files("backends")]
    for entry in entries:
        if entry.is_file():
            digest.update(entry.read_bytes())
        elif entry.is_dir() and entry.name != "__pycache__":
            entries += sorted(entry.iterdir(), key=lambda child: child.name)
    return digest.hexdigest()


_GENERATOR_DIGEST = _digest_generator()  # now, while the files are those that were imported
_loaded: dict[tuple[Kernel, Target], llvm.ResourceTracker] = {}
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


def _optimised(source: str, target: Target) -> llvm.ModuleRef:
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
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.processor, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _cached_code(kernel: Kernel, target: Target) -> bytes:
    key = hashlib.sha256(f"{_GENERATOR_DIGEST} {target} {kernel!r}".encode()).digest()
    code = kernel_cache.load(key)
    if code is None:
        code = object_code(kernel.source(target), target)
        kernel_cache.store(key, code)
    return code
