"""Chooses what to drop and make again, so that a schedule stays under a cap on live bytes.

It plays the schedule through, in the manner of dynamic tensor rematerialisation (Kirisame et al.,
2021), but knowing the future. Whenever the cap would be passed it drops the room that is cheapest
to refill, for the bytes and the time that it frees, and refills it when a step reads from it.

Only the list of what is made again comes out. A value that is made again is a new tensor, so the
planner sees for itself that the old one died early.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple


class Action(NamedTuple):
    """Values are named by their index, and are made in that order."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    scratch_bytes: int
    cost: int
    # Values that it reads whose room it takes over, if nothing needs that any more.
    overwrites: tuple[int, ...] = ()


class Value(NamedTuple):
    room: int
    # It writes this value alone. A value with none is always there, and its room is never dropped.
    recipe: Action | None


class Workload:
    """A room is reserved, and dropped, as a whole. The inputs of a concat share one with it."""

    def __init__(
        self, steps: Sequence[Action], values: Sequence[Value], room_bytes: Sequence[int]
    ) -> None:
        self.steps, self.values, self.room_bytes = steps, values, room_bytes
        self.uses, self.neighbours = self._find_uses(), self._find_neighbours()
        self.last_needs = self._find_last_needs()

    def _find_uses(self) -> list[list[int]]:
        """For each room, the steps that touch it."""
        uses: list[list[int]] = [[] for _ in self.room_bytes]
        for index, step in enumerate(self.steps):
            for room in {self.values[value].room for value in step.reads + step.writes}:
                uses[room].append(index)
        return uses

    def _find_neighbours(self) -> list[list[int]]:
        """For each value, those that its recipe reads and those whose recipes read it."""
        neighbours: list[list[int]] = [[] for _ in self.values]
        for value, (_, recipe) in enumerate(self.values):
            for operand in recipe.reads if recipe else ():
                neighbours[value].append(operand)
                neighbours[operand].append(value)
        return neighbours

    def _find_last_needs(self) -> list[int]:
        """For each value, the last step that reads it or something that can be made from it."""
        last = [0] * len(self.values)
        for index, step in enumerate(self.steps):
            for value in step.reads:
                last[value] = index
        for value, (_, recipe) in reversed(list(enumerate(self.values))):
            for operand in recipe.reads if recipe else ():
                last[operand] = max(last[operand], last[value])
        return last


class Remakes(NamedTuple):
    before_steps: tuple[tuple[int, ...], ...]  # the values to make again, in order
    cost: int
    peak_bytes: int  # may be well under the cap, as a room that is dropped is free in hindsight


def choose_remakes(workload: Workload, cap_bytes: float, most_cost: int) -> Remakes | None:
    """None if it finds no way within both limits."""
    try:
        return _Rehearsal(workload, cap_bytes, most_cost).run()
    except _OverLimitError:
        return None


class _Touch(NamedTuple):
    step: int
    action: int  # counts those that make a value again, too


class _OverLimitError(Exception):
    pass


class _Gap:
    """Absent values that depend on each other: to need one is to need about all of them.

    Gaps merge as in union-find. They never split, which errs towards too high a cost.
    """

    def __init__(self, cost: int) -> None:
        self.cost, self._parent = cost, self

    def root(self) -> _Gap:
        gap = self
        while gap._parent is not gap:
            gap._parent = gap._parent._parent
            gap = gap._parent
        return gap

    def absorb(self, other: _Gap) -> None:
        other._parent = self
        self.cost += other.cost


class _Rehearsal:
    def __init__(self, workload: Workload, cap_bytes: float, most_cost: int) -> None:
        self._workload, self._cap_bytes, self._most_cost = workload, cap_bytes, most_cost
        self._values = workload.values
        self._now = self._cost = self._live_bytes = 0
        # How the live bytes change at each action, given that a room is freed at its last touch.
        self._changes = [0]
        # For each room that is reserved, its values, with the cost of each one's recipe.
        self._contents: dict[int, dict[int, int]] = {}
        self._permanent = {room for room, recipe in workload.values if recipe is None}
        self._gaps: dict[int, _Gap] = {}  # by absent value
        self._claims: Counter[int] = Counter()  # by room: the actions under way that need it
        self._last_touches: dict[int, _Touch] = {}
        # Rooms by the loss of dropping them. An entry is a guess until it comes to the top.
        self._queue: list[tuple[float, int]] = []
        self._guesses: dict[int, float] = {}

    def run(self) -> Remakes:
        before_steps = []
        for index, step in enumerate(self._workload.steps):
            self._now = index
            absent = self._absent_ancestors(step.reads)
            recipes = [recipe for value in absent if (recipe := self._values[value].recipe)]
            self._cost += sum(recipe.cost for recipe in recipes)
            if self._cost > self._most_cost:
                raise _OverLimitError
            for action in (*recipes, step):
                self._claims.update(self._rooms(action))
            for action in (*recipes, step):
                self._perform(action)
            before_steps.append(tuple(absent))
        return Remakes(tuple(before_steps), self._cost, max(accumulate(self._changes)))

    def _rooms(self, action: Action) -> set[int]:
        return {self._values[value].room for value in action.reads + action.writes}

    def _absent_ancestors(self, values: Iterable[int]) -> list[int]:
        absent: set[int] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            room, recipe = self._values[value]
            if recipe and value not in absent and value not in self._contents.get(room, ()):
                absent.add(value)
                pending += recipe.reads
        return sorted(absent)

    def _perform(self, action: Action) -> None:
        for value in action.writes:
            room, recipe = self._values[value]
            if room not in self._contents:
                self._contents[room] = {}
                self._live_bytes += self._workload.room_bytes[room]
                self._changes[-1] += self._workload.room_bytes[room]
            cost = self._contents[room][value] = recipe.cost if recipe else 0
            if gap := self._gaps.pop(value, None):
                gap.root().cost -= cost
        taken = {self._values[value].room for value in action.overwrites}
        extra_bytes = action.scratch_bytes - sum(
            self._workload.room_bytes[room]
            for room in taken
            if self._claims[room] == 1 and self._is_done(room)
        )
        while self._live_bytes + extra_bytes > self._cap_bytes:
            self._drop(self._cheapest_room())
        touch = _Touch(self._now, len(self._changes) - 1)
        self._changes[-1] += extra_bytes
        self._changes.append(-extra_bytes)

        for room in sorted(self._rooms(action)):
            self._claims[room] -= 1
            self._last_touches[room] = touch
            if self._claims[room] or room not in self._contents:
                continue
            if self._is_done(room):
                self._drop(room)
            elif room not in self._permanent:
                self._enqueue(room, 0)

    def _is_done(self, room: int) -> bool:
        return self._workload.uses[room][-1] <= self._now

    def _enqueue(self, room: int, loss: float) -> None:
        if self._guesses.get(room) != loss:
            self._guesses[room] = loss
            heappush(self._queue, (loss, room))

    def _cheapest_room(self) -> int:
        while self._queue:
            guess, room = heappop(self._queue)
            if self._guesses.get(room) != guess:
                continue
            del self._guesses[room]
            if room in self._contents and not self._claims[room]:
                loss = self._loss(room)
                if loss <= guess:
                    return room
                self._enqueue(room, loss)
        raise _OverLimitError

    def _loss(self, room: int) -> float:
        contents, uses = self._contents[room], self._workload.uses[room]
        cost = sum(contents.values()) + sum(gap.cost for gap in self._gaps_beside(contents))
        idle_steps = uses[bisect_right(uses, self._now)] - self._last_touches[room].step
        return cost / (self._workload.room_bytes[room] * idle_steps)

    def _gaps_beside(self, values: Iterable[int]) -> set[_Gap]:
        neighbours = (other for value in values for other in self._workload.neighbours[value])
        return {self._gaps[other].root() for other in neighbours if other in self._gaps}

    def _drop(self, room: int) -> None:
        self._live_bytes -= self._workload.room_bytes[room]
        self._changes[self._last_touches[room].action + 1] -= self._workload.room_bytes[room]
        for value, cost in self._contents.pop(room).items():
            if room not in self._permanent and self._workload.last_needs[value] >= self._now:
                gap = _Gap(cost)
                for other in self._gaps_beside([value]):
                    gap.absorb(other)
                self._gaps[value] = gap
