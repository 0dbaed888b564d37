"""One Code serves many routines, each with its own buffers, sizes and seed."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from backends.backend import ARENA, Task
from backends.cpu import jit
from backends.cpu.backend import CpuBackend
from backends.devices import HOST
from backends.formula import IDENTITY, Formula, Function
from backends.instructions import Epilogue, Map, Output, Pool, Pooling, Prologue, Random, Window
from backends.reference import ReferenceBackend
from backends.sizes import SizeVariable, SymbolicSize
from backends.views import View, dense_strides

BATCH = SizeVariable("batch", 6)
CPU = CpuBackend(threads=3, min_elements_per_thread=16)
ELEMENTS = 6 * 5 * 7 * 7


def assemble(backend):
    """A pooling with tables of offsets, which adds random numbers and stores after its input."""
    batch = SymbolicSize.of(BATCH)
    data, result = (
        View("images", offset, (batch, 5, side, side), dense_strides((6, 5, side, side)), "float32")
        for offset, side in ((0, 7), (batch * (5 * 7 * 7), 6))
    )
    adding = Formula(2, ((Function.ADD, (0, 1)),), (2,))
    epilogue = Epilogue(result.shape, (Random(1, result.strides),), adding, (Output(result),))
    prologue, window = (
        Prologue(data.shape, (data,), IDENTITY),
        Window((2, 2), (1, 1), (0, 0), (1, 1)),
    )
    pool = Pool("float32", prologue, window, Pooling.MAXIMUM, epilogue)
    return backend.assemble([Task(pool, 0, backend.scratch_bytes(pool))])


def buffers(seed):
    images = np.random.default_rng(seed).random(2 * ELEMENTS, "float32")
    return {"images": images.view("uint8"), ARENA: HOST.allocate(2**20)}


def expected(seed, batch):
    memory = buffers(seed)
    assemble(ReferenceBackend()).link(memory, HOST).run({BATCH: batch}, seed)
    return memory["images"].tobytes()


def test_routines_of_one_code_run_at_once():
    code = assemble(CPU)

    def use(seed):
        memory = buffers(seed)
        routine, original = code.link(memory, HOST), memory["images"].copy()
        results = {batch: expected(seed, batch) for batch in (6, 1, 4)}
        for batch in [*results] * 5:
            memory["images"][:] = original
            routine.run({BATCH: batch}, seed)
            assert memory["images"].tobytes() == results[batch]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, [1, 2, 2**64 - 1]))


def test_assembling_compiles_nothing_and_linking_lowers_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jit, "_loaded", None)
        code = assemble(CPU)
    monkeypatch.delattr(CpuBackend, "_lower")
    memory = buffers(0)
    code.link(memory, HOST).run({BATCH: 2}, 0)
    assert memory["images"].tobytes() == expected(0, 2)


def test_a_routine_keeps_its_memory_alive_and_code_keeps_none():
    code, memory = assemble(CPU), buffers(0)
    routine, images = code.link(memory, HOST), weakref.ref(memory["images"])
    orphan = assemble(CPU).link(memory, HOST)
    memory.clear()
    del routine
    gc.collect()
    orphan.run({BATCH: 3}, 0)
    assert images().tobytes() == expected(0, 3)
    del orphan
    assert images() is None


def test_code_is_hashed_by_identity():
    view = View("x", 0, (4,), (1,), "float32")
    tasks = [Task(Map("float32", Epilogue.copying(view, view)), 0, 0)]
    assert len({CPU.assemble(each) for each in (tasks, tasks, [], [])}) == 4


def test_an_empty_routine_loads_no_kernel(monkeypatch):
    monkeypatch.setattr(jit, "_loaded", {})
    CPU.assemble([]).link({}, HOST).run({}, 0)
    assert not jit._loaded
