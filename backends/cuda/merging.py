"""Merges launches of the direct kernel into those of kernels/merged.cuh.

Each keeps its own blocks and threads, so results keep their bits.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod

from backends.cuda.dependences import Aliases, Footprint
from backends.cuda.launches import Kernel, Launch, Template, write_kernel
from backends.forking import cached_property

# One block runs a tail, so more work than this would take longer than the launches that it spares.
_MAX_TAIL_STEPS, _MAX_BLOCKS_IN_TAIL_STEP = 8, 2


@dataclass(frozen=True)
class MergedLaunch:
    """The heads are independent and share a grid. The last block to finish runs the tail."""

    heads: tuple[Launch, ...]
    tail: tuple[Launch, ...]
    tile = None  # since no step is a product

    @property
    def steps(self) -> tuple[Launch, ...]:
        return self.heads + self.tail

    @property
    def grid(self) -> tuple[int, int]:
        return sum(prod(head.grid) for head in self.heads), 1

    @property
    def threads(self) -> int:
        return self.heads[0].threads

    @cached_property
    def _definitions(self) -> list[str]:
        return [f"{x.declarations}using Kernel = {x.template.type};" for x in self.steps]

    @property
    def kinds(self) -> list[int]:
        """For each step, which case of the kernel runs it."""
        numbers = {text: n for n, text in enumerate(sorted(set(self._definitions)))}
        return [numbers[text] for text in self._definitions]

    @property
    def kernel(self) -> Kernel:
        """It depends on neither the count nor the order of the steps, so layers share it."""
        definitions = sorted(set(self._definitions))
        kernels = ", ".join(f"kind{n}::Kernel" for n in range(len(definitions)))
        declarations = [
            *(f"namespace kind{n} {{\n{text}\n}}" for n, text in enumerate(definitions)),
            f"using Params = MergedParams<{self.threads}>;\n",
        ]
        template = Template(f"Merged<Params, {kernels}>", ("direct", "merged"))
        return write_kernel("merged", template, self.heads[0].types, "\n".join(declarations))


@dataclass
class _Group:
    """Launches that become one. Those of equal `signature` can, unless it is None."""

    signature: object
    heads: list[Launch]
    of_heads: Footprint
    tail: list[Launch] = field(default_factory=list)
    of_tail: Footprint = field(default_factory=Footprint)

    def depends_on(self, other: "_Group") -> bool:
        return any(
            own.conflicts_with(others)
            for own in (self.of_heads, self.of_tail)
            for others in (other.of_heads, other.of_tail)
        )

    def take_later(self, single: "_Group") -> bool:
        """Takes a launch that comes after its own, if it can."""
        (launch,) = single.heads
        if not single.depends_on(self):
            self.heads.append(launch)
            self.of_heads.add(single.of_heads)
        elif prod(launch.grid) <= _MAX_BLOCKS_IN_TAIL_STEP and len(self.tail) < _MAX_TAIL_STEPS:
            self.tail.append(launch)
            self.of_tail.add(single.of_heads)
        else:
            return False
        return True

    def take_earlier(self, earlier: "_Group") -> bool:
        """Takes launches that come before its own, if they can run beside its heads."""
        if earlier.tail or earlier.of_heads.conflicts_with(self.of_heads):
            return False
        self.heads += earlier.heads
        self.of_heads.add(earlier.of_heads)
        return True


def merge(launches: Iterable[Launch], aliases: Aliases) -> list[Launch | MergedLaunch]:
    """Launches with the same effect. Only those that are independent change their order."""
    hoisted: list[_Group] = []
    for launch in launches:
        is_mergeable = launch.template.files == ("direct",)  # a merged kernel includes no other
        signature = (launch.types, launch.threads) if is_mergeable else None
        single = _Group(signature, [launch], Footprint.of(launch, aliases))
        partner = _nearest_partner(single, hoisted)
        if not (partner and partner.take_later(single)):
            hoisted.append(single)

    sunk: list[_Group] = []  # last first
    for group in reversed(hoisted):
        partner = _nearest_partner(group, sunk)
        if not (partner and partner.take_earlier(group)):
            sunk.append(group)
    return [
        MergedLaunch(tuple(x.heads), tuple(x.tail)) if x.tail or x.heads[1:] else x.heads[0]
        for x in reversed(sunk)
    ]


def _nearest_partner(group: _Group, others: Sequence[_Group]) -> _Group | None:
    """The last of `others` with its signature, if it is independent of all that follow that."""
    if group.signature is not None:
        for other in reversed(others):
            if other.signature == group.signature:
                return other
            if group.depends_on(other):
                break
    return None
