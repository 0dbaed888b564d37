"""Turns groups into jobs: an instruction for the back end, and the same step for the planner.

This is the one module that speaks to both.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backends.backend import DTYPES, Backend, Packer, PackFormat
from backends.instructions import (
    Convolve,
    HostCall,
    Instruction,
    Map,
    Operand,
    Output,
    Sink,
    Source,
)
from backends.views import View
from graphc._compiler.formulas import write_formula
from graphc._compiler.fusion import FusedProgram, Group, base_of
from graphc._compiler.graph import Node, Phase
from graphc._compiler.primitives.anchored import Anchored
from graphc._compiler.primitives.arrangement import Concat, Overlay, Viewing, view_box
from graphc._compiler.primitives.boundary import Array, Deliver, Input
from graphc._compiler.primitives.cellwise import Elementwise, Reduce
from graphc._compiler.storage import Order, Storage, channels_last, order_like, row_major
from planner.regions import Refusal
from planner.schedule import Compute, Copy, Schedule, Step, Tensor


@dataclass(frozen=True)
class Job:
    phase: Phase
    step: Step
    instruction: Instruction
    scratch: Tensor | None = None
    joins: str | None = None  # the layer that it copies into a concat
    why_copied: str | None = None  # for a copy that the planner is not asked to avoid
    is_recomputed: bool = False
    pack_offset_bytes: int = 0


@dataclass(frozen=True)
class LoweredProgram:
    jobs: Sequence[Job]
    storage: Storage
    schedule: Schedule
    tensors: Mapping[Node, Tensor]  # of the stored nodes
    kernels: Mapping[Group, Job]  # of the groups that are more than copies
    pack_bytes: int
    packed: frozenset[Array]  # the weights that those bytes are made from


def lower(
    program: FusedProgram,
    backend: Backend,
    earlier: LoweredProgram | None = None,
    *,
    keeps_packs: bool = False,
) -> LoweredProgram:
    """A group that was in an `earlier` program is spared asking for its scratch, which is slow."""
    packer = backend if keeps_packs and isinstance(backend, Packer) else None
    lowering = _Lowering(program, backend, packer, earlier.kernels if earlier else {})
    for group in program.groups:
        lowering.add_group(group)
    return LoweredProgram(
        lowering.jobs,
        lowering.storage,
        Schedule([job.step for job in lowering.jobs], frozenset(lowering.contiguous)),
        lowering.tensors,
        lowering.kernels,
        lowering.pack_bytes,
        frozenset(lowering.packed),
    )


class _Lowering:
    def __init__(
        self,
        program: FusedProgram,
        backend: Backend,
        packer: Packer | None,
        earlier: Mapping[Group, Job],
    ) -> None:
        self.jobs: list[Job] = []
        self.storage = Storage()
        self.contiguous: set[Tensor] = set()
        self.tensors: dict[Node, Tensor] = {}
        self.kernels: dict[Group, Job] = {}
        self.pack_bytes, self.packed = 0, set[Array]()
        self._program, self._inlined, self._earlier = program, program.inlined, earlier
        self._backend, self._packer = backend, packer
        self._pack_offsets: dict[tuple[View, PackFormat], int] = {}
        self._views: dict[Node, View] = {}
        self._looks: dict[tuple[Node, str], View] = {}  # by the buffer that is looked at
        self._orders: dict[Node, Order] = {}
        self._made_in: dict[Node, Phase] = {}
        self._offered: set[Tensor] = set()  # the sources of copies that the planner may avoid
        self._phase, self._is_repeat = Phase.FORWARD, False

    def add_group(self, group: Group) -> None:
        self._phase, self._is_repeat = group.phase, group.is_repeat
        self._made_in |= dict.fromkeys(group.stored, group.phase)
        leader = group.leader
        match leader.primitive:
            case Concat() as primitive:
                self._add_concat(leader, primitive)
            case Overlay() as primitive:
                self._add_overlay(leader, primitive)
            case Deliver() as primitive:
                self._add_delivery(leader, primitive, is_added_to=bool(group.stored))
            case _:
                self._add_kernel(group)

    def _job(self, step: Step, instruction: Instruction) -> Job:
        return Job(self._phase, step, instruction, is_recomputed=self._is_repeat)

    def _store(self, node: Node, order: Order) -> View:
        view = self._views[node] = self.storage.new(node.layer, node.shape, node.dtype, order)
        self.tensors[node], self._orders[node] = self.storage.tensor(view), order
        return view

    def _locate(self, node: Node) -> View:
        chain = []
        while isinstance(node.primitive, Viewing):
            chain.append(node)
            (node,) = node.inputs
        if node not in self._views:
            assert isinstance(node.primitive, Input)
            self._views[node] = self.storage.bound(node.primitive.array, node.shape, node.dtype)
        view = self._views[node]
        for link in reversed(chain):
            key = link, view.buffer
            view = self._looks[key] = self._looks.get(key) or self._look(link, view)
        return view

    def _look(self, node: Node, source: View) -> View:
        assert isinstance(node.primitive, Viewing)
        view = node.primitive.view(source, node.shape)
        if view is None:
            order = row_major(len(source.shape))
            dense = self.storage.new(node.layer, source.shape, node.dtype, order)
            self.jobs.append(self._copy(node, source, dense, order, "the layout differs"))
            view = node.primitive.view(dense, node.shape)
            assert view is not None
        if node.primitive.regroups(node):
            self.contiguous.add(self.storage.tensor(view))
        return view

    def _copy(
        self, node: Node, source: View, destination: View, order: Order, forced: str | None = None
    ) -> Job:
        """A copy that the planner may avoid, unless there is a reason why it is `forced`."""
        storage, instruction = self.storage, _copying(node.dtype, source, destination)
        read, written = storage.exact_part(source, order), storage.exact_part(destination, order)
        if read and self._is_repeat and read.tensor in self._offered:
            # Were it made here, this region would be in use from the forward pass on.
            forced = forced or Refusal.HOUSED.value
        if read and written and not forced:
            self._offered.add(read.tensor)
            return self._job(Copy(node.layer, read, written), instruction)
        step = Compute(node.layer, (storage.part(source),), (storage.part(destination),))
        return replace(self._job(step, instruction), why_copied=forced or "the layout differs")

    def _add_concat(self, node: Node, concat: Concat) -> None:
        parts = [self._locate(part) for part in node.inputs]
        order = order_like(parts, len(node.shape))
        whole = self._store(node, order)
        varies = not isinstance(node.shape[concat.axis], int)
        forced = "its place depends on the batch size" if varies else None
        for index, (part, view) in enumerate(zip(node.inputs, parts, strict=True)):
            place = view_box(whole, concat.place(node, index))
            self.jobs.append(
                replace(self._copy(node, view, place, order, forced), joins=part.layer)
            )

    def _add_overlay(self, node: Node, overlay: Overlay) -> None:
        parts = [self._locate(part) for part in node.inputs]
        order = order_like(parts[:1], len(node.shape))
        whole = self._store(node, order)
        for part, view, place in zip(
            node.inputs, parts, (whole, view_box(whole, overlay.box)), strict=True
        ):
            job = self._copy(node, view, place, order, "the slice has a step")
            self.jobs.append(replace(job, joins=part.layer))

    def _add_delivery(self, node: Node, delivery: Deliver, *, is_added_to: bool) -> None:
        (value,) = node.inputs
        source = self._locate(value)
        array = self._views[node] = self.storage.bound(delivery.array, node.shape, node.dtype)
        self.tensors[node] = self.storage.tensor(array)
        is_early = self._made_in.get(base_of(value), self._phase) is not self._phase
        forced = "it is made in an earlier phase" if is_early else None
        if is_added_to and self._program.use_counts[base_of(value)] > 1:
            forced = "another gradient needs it as it is"
        self.jobs.append(self._copy(node, source, array, row_major(len(node.shape)), forced))

    def _add_kernel(self, group: Group) -> None:
        anchor, dtype, rank = group.anchor, group.leader.dtype, len(group.shape)
        results = [n.inputs[0] if isinstance(n.primitive, Reduce) else n for n in group.stored]
        members = {node for node in group.members if isinstance(node.primitive, Elementwise)}
        operands, formula = write_formula(
            results, group.shape, lambda n: n in self._inlined or n in members, self._locate, anchor
        )
        anchored = anchor.primitive if anchor else None
        if group.is_repeat:
            order = self._orders[group.stored[0]]
        elif isinstance(anchored, Anchored):
            order = channels_last(rank) if anchored.makes_image else row_major(rank)
        else:
            order = order_like(filter(_is_whole, _views(operands)), rank)

        outputs = []
        reduced_axes: tuple[int, ...] = ()
        for node in group.stored:
            view = self._store(node, order)
            if isinstance(node.primitive, Reduce):
                outputs.append(Output(view, node.primitive.statistic))
                reduced_axes = node.primitive.axes
            else:
                outputs.append(Output(view))
        sink = Sink(group.shape, operands, formula, tuple(outputs), reduced_axes)

        if anchor and isinstance(anchored, Anchored):
            anchored.check_limits(anchor)
            sources = [self._source(node) for node in anchor.inputs[: anchored.source_count]]
            weights = [self._locate(node) for node in anchor.inputs[anchored.source_count :]]
            instruction = anchored.instruction(dtype, sources, weights, sink)
            loaded = [*weights, *(view for source in sources for view in _views(source.operands))]
        else:
            instruction, loaded = Map(dtype, sink), []
        pack_offset_bytes = 0
        if anchor and isinstance(instruction, Convolve):
            instruction, pack_offset_bytes = self._with_pack(instruction, base_of(anchor.inputs[1]))
        job = self._compute(group, instruction, loaded, sink, order)
        self.kernels[group] = replace(job, pack_offset_bytes=pack_offset_bytes)
        self.jobs.append(self.kernels[group])

    def _with_pack(self, instruction: Convolve, weight: Node) -> tuple[Convolve, int]:
        """The instruction, and the offset of its packed weight if it keeps one."""
        is_bound = self.storage.tensor(instruction.weight).external
        if not (self._packer and is_bound and isinstance(weight.primitive, Input)):
            return instruction, 0
        instruction = replace(instruction, weight_is_steady=True)
        key = instruction.weight, self._packer.pack_format(instruction)
        if key not in self._pack_offsets:
            self._pack_offsets[key] = self.pack_bytes
            self.pack_bytes += key[1].size_bytes
        self.packed.add(weight.primitive.array)
        return instruction, self._pack_offsets[key]

    def _source(self, node: Node) -> Source:
        is_inlined = self._inlined.__contains__
        return Source(node.shape, *write_formula([node], node.shape, is_inlined, self._locate))

    def _compute(
        self, group: Group, instruction: Instruction, loaded: list[View], sink: Sink, order: Order
    ) -> Job:
        storage, label = self.storage, group.leader.layer
        reads, streamed_reads = [storage.part(view) for view in loaded], []
        for view in _views(sink.operands):
            if part := storage.exact_part(view, order):
                streamed_reads.append(part)
            else:
                reads.append(storage.part(view))
        writes = [storage.tensor(out.view).whole for out in sink.outputs if out.statistic]
        streamed_writes = [
            storage.tensor(out.view).whole for out in sink.outputs if not out.statistic
        ]
        scratch = None
        if scratch_bytes := self._scratch_bytes(group, instruction):
            scratch = Tensor(f"{label} (scratch)", scratch_bytes)
            writes.append(scratch.whole)
        step = Compute(
            label, tuple(reads), tuple(writes), tuple(streamed_reads), tuple(streamed_writes)
        )
        return replace(self._job(step, instruction), scratch=scratch)

    def _scratch_bytes(self, group: Group, instruction: Instruction) -> int:
        if job := self._earlier.get(group):
            return job.scratch.size_bytes if job.scratch else 0
        return self._backend.scratch_bytes(instruction)


def _copying(dtype: str, source: View, destination: View) -> Instruction:
    if dtype not in DTYPES:
        return HostCall(dtype, np.asarray, dtype, (source,), destination)
    return Map(dtype, Sink.copying(source, destination))


def _views(operands: Iterable[Operand]) -> list[View]:
    return [operand for operand in operands if isinstance(operand, View)]


def _is_whole(view: View) -> bool:
    """Whether it repeats no cell."""
    return all(stride or size == 1 for size, stride in zip(view.shape, view.strides, strict=True))
