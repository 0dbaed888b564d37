"""The planner on its own, with a few integers."""

import random
from dataclasses import replace

import pytest

from planner.aliasing import CopyReason
from planner.footprint import Footprint
from planner.planning import plan_memory
from planner.schedule import Compute, Copy, Part, Schedule, Tensor
from planner.verify import UnsoundPlanError, verify


def bytes_of(footprint):
    return [footprint.locate(byte) for byte in range(footprint.size_bytes)]


def random_footprint(generator):
    width = generator.randint(1, 4)
    return Footprint.strided(
        generator.randint(0, 12), width, width + generator.randint(0, 4), generator.randint(1, 4)
    )


def test_overlap_is_never_missed_and_exact_for_one_pitch():
    generator = random.Random(0)
    for _ in range(5000):
        first, second = random_footprint(generator), random_footprint(generator)
        shares = not set(bytes_of(first)).isdisjoint(bytes_of(second))
        if shares or first.pitch_bytes == second.pitch_bytes or 1 in (first.rows, second.rows):
            assert first.overlaps(second) == shares, (first, second)


def test_select_gives_the_bytes_of_the_part():
    generator, selected = random.Random(0), 0
    for _ in range(20000):
        outer, inner = random_footprint(generator), random_footprint(generator)
        if inner.end_bytes <= outer.size_bytes and (result := outer.select(inner)):
            selected += outer.rows > 1
            assert bytes_of(result) == [outer.locate(byte) for byte in bytes_of(inner)]
    assert selected > 100


def plan(*steps, contiguous=(), **options):
    schedule = Schedule(steps, frozenset(contiguous))
    return schedule, plan_memory(schedule, alignment_bytes=1, **options)


def define(tensor, *reads):
    return Compute(f"define {tensor.name}", tuple(reads), (tensor.whole,))


def elementwise(tensor, operand, *reads):
    return Compute(f"elementwise {tensor.name}", reads, (), (operand,), (tensor.whole,))


def columns(tensor, start, width, rows=2):
    return Part(tensor, Footprint.strided(start, width, tensor.size_bytes // rows, rows))


class Concatenation:
    """Two rows of a, then two of b, side by side in c, which is then read."""

    def __init__(self):
        self.a, self.b, self.c, self.d = (
            Tensor(n, s) for n, s in zip("abcd", (4, 6, 10, 3), strict=True)
        )
        self.copies = [
            Copy("copy a", self.a.whole, columns(self.c, 0, 2)),
            Copy("copy b", self.b.whole, columns(self.c, 2, 3)),
        ]
        self.steps = [
            define(self.a),
            define(self.b, self.a.whole),
            *self.copies,
            define(self.d, self.c.whole),
        ]


def test_sources_of_copies_are_placed_at_their_destinations():
    case = Concatenation()
    _, assignment = plan(*case.steps)
    assert assignment.placements[case.b] == columns(case.c, 2, 3)
    assert assignment.kept_copies == {}
    assert assignment.arena_bytes == assignment.lower_bound_bytes == 13
    assert assignment.regions[case.c].members == (case.a, case.b, case.c)


def test_switches():
    assert plan(*Concatenation().steps, elide_copies=False)[1].arena_bytes == 20
    assert plan(*Concatenation().steps, elide_copies=False, reuse=False)[1].arena_bytes == 23


def test_copies_that_stay_have_reasons():
    given, twice, source, flat, nested = (
        Tensor("given", 4, external=True),
        *(Tensor(n, 4) for n in "tsfn"),
    )
    big, low = Tensor("big", 24), Tensor("low", 1)
    into_nested = Copy("low", low.whole, Part(nested, Footprint.run(0, 1)))
    copies = [
        Copy(str(index), part, columns(big, 2 * index, 2))
        for index, part in enumerate(
            [given.whole, twice.whole, twice.whole, flat.whole, nested.whole]
        )
    ]
    partial = Copy("partial", Part(source, Footprint.run(0, 2)), columns(big, 10, 1))
    steps = [*map(define, (twice, source, flat, low)), into_nested, *copies, partial]
    assert plan(*steps, contiguous=[flat])[1].kept_copies == {
        copies[0]: CopyReason.EXTERNAL,
        copies[1]: CopyReason.ALREADY_PLACED,
        copies[3]: CopyReason.CONTIGUOUS,
        partial: CopyReason.PARTIAL,
        into_nested: CopyReason.TWO_PITCHES,
    }


class TestOverwriting:
    a, b, c = (Tensor(name, 8) for name in "abc")

    def overwrites(self, *steps):
        return plan(*steps)[1].placements[self.b].tensor is not self.b

    def test_takes_an_operand_that_dies(self):
        assert self.overwrites(define(self.a), elementwise(self.b, self.a.whole))

    def test_spares_an_operand_that_is_read_later(self):
        later = define(self.c, Part(self.a, Footprint.run(7, 1)))
        assert not self.overwrites(define(self.a), elementwise(self.b, self.a.whole), later)

    def test_spares_an_operand_that_the_step_also_reads_in_any_order(self):
        assert not self.overwrites(define(self.a), elementwise(self.b, self.a.whole, self.a.whole))

    def test_spares_external_tensors(self):
        assert not self.overwrites(elementwise(self.b, Tensor("given", 8, external=True).whole))

    def test_takes_a_slice_whose_neighbour_lives_on(self):
        wide = Tensor("wide", 10)
        assert self.overwrites(
            define(wide),
            elementwise(self.b, columns(wide, 0, 4)),
            define(self.c, columns(wide, 4, 1)),
        )

    def test_a_small_result_does_not_hold_a_large_region(self):
        wide = Tensor("wide", 80)
        assert not self.overwrites(define(wide), elementwise(self.b, columns(wide, 0, 4)))


class TestVerifierRejects:
    def rejects(self, message, schedule, assignment, **changes):
        with pytest.raises(UnsoundPlanError, match=message):
            verify(schedule, replace(assignment, **changes))

    def test_regions_that_overlap_whatever_lifetimes_they_claim(self):
        case = Concatenation()
        schedule, assignment = plan(*case.steps)
        moved = replace(assignment.regions[case.d], offset_bytes=9, start=99, end=100)
        self.rejects(
            "c and d overlap", schedule, assignment, regions={**assignment.regions, case.d: moved}
        )

    def test_an_arena_that_is_too_small(self):
        self.rejects("outside the arena", *plan(*Concatenation().steps), arena_bytes=12)

    @pytest.mark.parametrize(
        ("footprint", "message"),
        [
            (Footprint.strided(1, 3, 5, 2), "writes b over a"),
            (Footprint.strided(3, 3, 5, 2), "reaches outside c"),
            (Footprint.strided(2, 2, 5, 2), "wrong size"),
        ],
    )
    def test_a_misplaced_member(self, footprint, message):
        case = Concatenation()
        schedule, assignment = plan(*case.steps)
        self.rejects(
            message,
            schedule,
            assignment,
            placements={**assignment.placements, case.b: Part(case.c, footprint)},
        )

    def test_eliding_a_copy_that_is_needed(self):
        self.rejects("is elided", *plan(*Concatenation().steps, elide_copies=False), kept_copies={})

    @pytest.mark.parametrize(
        "fault", ["read later", "read in any order", "not elementwise", "external"]
    )
    def test_an_unsafe_overwrite(self, fault):
        a, b = Tensor("a", 8, external=fault == "external"), Tensor("b", 8)
        steps = {
            "read later": [define(a), elementwise(b, a.whole), define(Tensor("c", 1), a.whole)],
            "read in any order": [define(a), elementwise(b, a.whole, a.whole)],
            "not elementwise": [define(a), define(b, a.whole)],
            "external": [elementwise(b, a.whole)],
        }
        schedule, assignment = plan(*steps[fault])
        self.rejects(
            "writes b over a",
            schedule,
            assignment,
            placements={**assignment.placements, b: a.whole},
        )

    def test_a_read_before_the_write(self):
        a, b = Tensor("a", 8), Tensor("b", 8)
        with pytest.raises(UnsoundPlanError, match="before it is defined"):
            plan(define(b, a.whole), define(a))
