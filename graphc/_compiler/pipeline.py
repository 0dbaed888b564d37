"""The compiler from top to bottom."""

from collections.abc import Mapping
from dataclasses import dataclass

from backends.backend import Backend, Task
from backends.devices import ALIGNMENT_BYTES
from backends.forking import cached_property
from backends.instructions import relocate
from backends.sizes import Varying
from graphc._compiler.expansion import expand
from graphc._compiler.fusion import FusedProgram, fuse
from graphc._compiler.gradients import Request, differentiate
from graphc._compiler.graph import Node, Phase, Program
from graphc._compiler.lowering import Job, LoweredProgram, lower
from graphc._compiler.options import Optimizations
from graphc._compiler.primitives.boundary import Array, Input
from graphc._compiler.reordering import pool_first
from graphc._compiler.sharing import nest_concats, share_statistics
from graphc._network.typed import TypedNetwork
from planner.layout import Layout
from planner.planning import plan_memory
from planner.schedule import Copy


@dataclass(frozen=True)
class Compiled:
    """A planned program that is not yet tied to any memory."""

    graphs: Mapping[str, Program]  # after each pass that comes before fusion
    fused: FusedProgram
    lowered: LoweredProgram
    layout: Layout
    reads: Mapping[Array, Phase]  # the first phase that reads each
    varying_sizes: frozenset[Varying]
    extra_work: float = 0  # an estimate of what it recomputes, as a share of the plain step

    @property
    def stages(self) -> Mapping[str, object]:
        """Each prints as the program after one pass."""
        return {**self.graphs, "fused": self.fused}

    @cached_property
    def reread(self) -> frozenset[Array]:
        """The arrays that the backward pass reads in order to recompute."""
        repeats = (x for x in self.lowered.jobs if x.is_recomputed and x.phase is Phase.BACKWARD)
        names = {part.tensor.name for job in repeats for part in job.step.all_reads}
        return frozenset(array for array in self.reads if str(array) in names)

    def runs(self, job: Job) -> bool:
        return not isinstance(job.step, Copy) or job.step in self.layout.kept_copies

    def task(self, job: Job) -> Task:
        storage, layout = self.lowered.storage, self.layout
        instruction = relocate(job.instruction, lambda view: storage.placed(view, layout))
        if job.scratch is None:
            return Task(instruction, 0, 0)
        scratch = layout.regions[job.scratch].offset_bytes, job.scratch.size_bytes
        return Task(instruction, *scratch, job.pack_offset_bytes)

    def tasks(self, *phases: Phase) -> list[Task]:
        return [
            self.task(job) for job in self.lowered.jobs if job.phase in phases and self.runs(job)
        ]


def compile_network(
    network: TypedNetwork,
    requests: Mapping[str, Request],
    backend: Backend,
    options: Optimizations,
    *,
    is_train: bool,
) -> Compiled:
    stages: dict[str, Program] = {}
    stages["primitives"] = program = expand(network, is_train=is_train)
    if options.pool_first:
        program = pool_first(program)
    if options.share_concats:
        program = nest_concats(program)
    if options.share_statistics:
        program = share_statistics(program)
    stages["shared"] = program
    if requests:
        program = differentiate(program, requests)
    stages["gradients"] = program = program.rewrite(_simplify)
    fused = fuse(program, options)
    lowered = lower(fused, backend, keeps_packs=options.keep_packs)
    return Compiled(stages, fused, lowered, place(lowered, options), *_interface(program))


def place(lowered: LoweredProgram, options: Optimizations) -> Layout:
    return plan_memory(
        lowered.schedule,
        alignment_bytes=ALIGNMENT_BYTES,
        elide_copies=options.share_concats,
        overwrite=options.overwrite,
        reuse=options.reuse_memory,
    )


def _simplify(node: Node, inputs: list[Node]) -> Node | None:
    return node.primitive.simplified(inputs)


def _interface(program: Program) -> tuple[dict[Array, Phase], frozenset[Varying]]:
    phases = program.phases()
    reads = {
        x.primitive.array: phase for x, phase in phases.items() if isinstance(x.primitive, Input)
    }
    return reads, frozenset(
        size for x in phases for size in x.shape[:1] if isinstance(size, Varying)
    )
