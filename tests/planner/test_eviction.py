"""The choice of what to make again, on workloads of a few integers."""

import math

import pytest

from planner.eviction import Action, Value, Workload, choose_remakes


def saved_then_read(sizes, costs):
    """Values are made from nothing, wait for a step that needs 10 bytes, and are then read."""
    makers = [Action((), (number,), 0, cost) for number, cost in enumerate(costs)]
    readers = [Action((number,), (), 0, 1) for number in reversed(range(len(sizes)))]
    values = [Value(number, maker) for number, maker in enumerate(makers)]
    return Workload([*makers, Action((), (), 10, 1), *readers], values, sizes)


def chain(length):
    """Each value is made from the one before, and they are read again in reverse."""
    makers = [Action((number - 1,) if number else (), (number,), 0, 1) for number in range(length)]
    readers = [Action((number,), (), 0, 1) for number in reversed(range(length))]
    return Workload(makers + readers, [*map(Value, range(length), makers)], [1] * length)


def remade(remakes):
    return [value for values in remakes.before_steps for value in values]


def true_peak(workload, remakes):
    """The most bytes that are live, if each making of a value lives until its last read."""
    actions = []
    for step, values in zip(workload.steps, remakes.before_steps, strict=True):
        actions += [*(workload.values[value].recipe for value in values), step]
    live, peak = set(), 0
    for action in reversed(actions):
        live |= {*action.reads, *action.writes}
        peak = max(peak, action.scratch_bytes + sum(workload.room_bytes[x] for x in live))
        live -= set(action.writes)
    return peak


def test_nothing_is_made_again_if_all_fits():
    remakes = choose_remakes(saved_then_read([4, 4], [1, 1]), 18, math.inf)
    assert (remade(remakes), remakes.cost, remakes.peak_bytes) == ([], 0, 18)


@pytest.mark.parametrize(
    ("sizes", "costs", "dropped"),
    [([4, 4, 4], [90, 10, 90], 1), ([4, 4, 4], [90, 90, 10], 2), ([1, 1, 10], [20, 20, 40], 2)],
)
def test_the_least_cost_for_a_byte_goes(sizes, costs, dropped):
    assert remade(choose_remakes(saved_then_read(sizes, costs), 21, math.inf)) == [dropped]


def test_a_value_without_a_recipe_stays():
    workload = saved_then_read([4, 4], [1, 100])
    workload = Workload(workload.steps, [Value(0, None), workload.values[1]], [4, 4])
    assert remade(choose_remakes(workload, 14, math.inf)) == [1]
    assert choose_remakes(workload, 13, math.inf) is None


def test_the_cost_is_limited_too():
    workload = saved_then_read([4], [7])
    assert choose_remakes(workload, 10, most_cost=7).cost == 7
    assert choose_remakes(workload, 10, most_cost=6) is None


@pytest.mark.parametrize(("cap", "passes"), [(500, 0.6), (64, 1.2), (16, 4)])
def test_a_chain_trades_memory_for_few_passes(cap, passes):
    workload = chain(1000)
    remakes = choose_remakes(workload, cap, math.inf)
    assert true_peak(workload, remakes) == remakes.peak_bytes <= cap
    assert remakes.cost == len(remade(remakes)) <= passes * 1000
