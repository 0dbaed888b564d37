"""Compiles a kernel as CuPy would, with no card, and finds the main loop in its machine code."""

import hashlib
import importlib
import importlib.metadata
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from os import cpu_count
from pathlib import Path
from typing import Any, NamedTuple

from backends.cuda.driver import COMPILER_OPTIONS
from backends.cuda.launches import Kernel

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")
WARP = 32

_LINE = re.compile(r"^(\.L_x_\d+):|^\s+/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([\w.]+)(.*);", re.MULTILINE)
_MMA_SHAPES = {"1684": (16, 8, 4), "1688": (16, 8, 8), "16816": (16, 8, 16)}
_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


class Loop(NamedTuple):
    """One trip. Every instruction in it counts once, even one that a branch skips."""

    instructions: int
    flop: int  # of one warp
    loads: tuple[int, ...]  # the bytes that one thread takes from global memory in each


class Compiled(NamedTuple):
    registers: int
    spilled_bytes: int  # all local memory, so an array on the stack counts too
    main_loop: Loop


def compile_all(
    kernels: Iterable[Kernel], architecture: str, cache: Path
) -> dict[Kernel, Compiled]:
    nvrtc = importlib.import_module("cupy").cuda.nvrtc
    version = nvrtc.getVersion()  # loads it before the threads start, as the driver does
    options = [*COMPILER_OPTIONS, *ADDED_BY_CUPY, f"-arch={architecture}", "--ptxas-options=-v"]
    cache.mkdir(parents=True, exist_ok=True)

    def compiled(kernel: Kernel) -> Compiled:
        key = hashlib.sha256(repr((version, options, kernel.source)).encode()).hexdigest()
        path = cache / f"{kernel.name}-{key[:24]}.json"
        if not path.exists():
            texts = _compile(nvrtc, kernel, options)
            with tempfile.NamedTemporaryFile("w", dir=cache, delete=False) as file:
                json.dump(texts, file)
            Path(file.name).replace(path)  # so that no other process reads half of it
        log, listing = json.loads(path.read_text())
        (registers,) = re.findall(r"Used (\d+) registers", log)
        local = re.findall(r"(\d+) bytes (?:stack frame|spill stores)", log)
        return Compiled(int(registers), max(map(int, local)), main_loop(listing))

    distinct = list(dict.fromkeys(kernels))
    with ThreadPoolExecutor(cpu_count()) as pool:
        return dict(zip(distinct, pool.map(compiled, distinct), strict=True))


def _compile(nvrtc: Any, kernel: Kernel, options: Sequence[str]) -> tuple[str, str]:
    """The assembler's log, and the disassembly."""
    program = nvrtc.createProgram(kernel.source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        log, binary = nvrtc.getProgramLog(program), nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise SystemExit(f"{kernel.name}: {nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary + b"\0")  # CuPy drops the last byte
        file.flush()
        listing = subprocess.check_output([_nvdisasm(), "--print-code", file.name], text=True)
    return log, re.sub(" +", " ", listing)


def _nvdisasm() -> str:
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    packaged = (str(file.locate()) for file in files if file.stem == "nvdisasm")
    if path := next(packaged, None) or shutil.which("nvdisasm"):
        return path
    raise SystemExit("The census needs nvdisasm: pip install nvidia-cuda-nvdisasm")


def main_loop(listing: str) -> Loop:
    """Of the innermost loops that load, the one with the most FLOP, and then the most bytes.

    A kernel with no such loop counts as one trip.
    """
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops: dict[int, int] = {}  # from each start to the first branch back to it
    has_ended = False
    for label, opcode, operands in _LINE.findall(listing):
        if label:
            labels[label] = len(opcodes)
            continue
        opcodes.append(opcode)
        target = re.search(r"\.L_x_\d+", operands)
        if opcode.startswith("BRA") and target and target[0] in labels:
            loops.setdefault(labels[target[0]], len(opcodes))
        has_ended = has_ended or opcode == "EXIT"
    if not has_ended:
        raise ValueError("The listing is not one of nvdisasm's.")

    spans = [span for span in loops.items() if any(map(_load_bytes, opcodes[slice(*span)]))]
    innermost = [x for x in spans if not any(_encloses(x, other) for other in spans)]
    counted = {x: _count(opcodes[slice(*x)]) for x in innermost or [(0, len(opcodes))]}
    span = max(counted, key=lambda x: (counted[x].flop, sum(counted[x].loads)))
    multiplying = [x for x in loops.items() if any(map(_mma_flop, opcodes[slice(*x)]))]
    if any(_encloses(span, x) for x in multiplying):
        raise ValueError("The main loop has its mma in an inner loop, whose trips are unknown.")
    return counted[span]


def _encloses(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    return outer != inner and outer[0] <= inner[0] and inner[1] <= outer[1]


def _count(opcodes: Sequence[str]) -> Loop:
    scalar = sum(2 * WARP for opcode in opcodes if opcode.startswith(("FFMA", "DFMA")))
    loads = tuple(filter(None, map(_load_bytes, opcodes)))
    return Loop(len(opcodes), sum(map(_mma_flop, opcodes)) or scalar, loads)


def _mma_flop(opcode: str) -> int:
    name, *modifiers = opcode.split(".")
    return 2 * prod(_MMA_SHAPES[modifiers[0]]) if name == "HMMA" else 0


def _load_bytes(opcode: str) -> int:
    name, *modifiers = opcode.split(".")
    if name not in ("LDG", "LDGSTS"):
        return 0
    return next((_ACCESS_BYTES[x] for x in modifiers if x in _ACCESS_BYTES), 4)
