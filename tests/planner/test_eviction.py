"""The choice of what to recompute, on workloads of a few integers."""

import math

import pytest

from planner.eviction import Op, Value, Workload, choose_recomputations


def saved_then_read(sizes, costs):
    """Values with no inputs are defined, outlive a step that needs 10 bytes, and are then read."""
    producers = [Op((), (number,), 0, cost) for number, cost in enumerate(costs)]
    readers = [Op((number,), (), 0, 1) for number in reversed(range(len(sizes)))]
    values = [Value(number, producer) for number, producer in enumerate(producers)]
    return Workload([*producers, Op((), (), 10, 1), *readers], values, sizes)


def chain(length):
    """Each value is computed from the one before, and they are read again in reverse."""
    producers = [Op((number - 1,) if number else (), (number,), 0, 1) for number in range(length)]
    readers = [Op((number,), (), 0, 1) for number in reversed(range(length))]
    return Workload(producers + readers, [*map(Value, range(length), producers)], [1] * length)


def recomputed(plan):
    return [value for values in plan.before_steps for value in values]


def true_peak(workload, plan):
    """The most bytes that are live, if each definition of a value lives until its last read."""
    ops = []
    for step, values in zip(workload.steps, plan.before_steps, strict=True):
        ops += [*(workload.values[value].recomputation for value in values), step]
    live, peak = set(), 0
    for op in reversed(ops):
        live |= {*op.reads, *op.writes}
        peak = max(peak, op.scratch_bytes + sum(workload.storage_bytes[x] for x in live))
        live -= set(op.writes)
    return peak


def test_nothing_is_recomputed_if_all_fits():
    plan = choose_recomputations(saved_then_read([4, 4], [1, 1]), 18, math.inf)
    assert (recomputed(plan), plan.cost, plan.peak_bytes) == ([], 0, 18)


@pytest.mark.parametrize(
    ("sizes", "costs", "evicted"),
    [([4, 4, 4], [90, 10, 90], 1), ([4, 4, 4], [90, 90, 10], 2), ([1, 1, 10], [20, 20, 40], 2)],
)
def test_the_lowest_cost_per_byte_is_evicted(sizes, costs, evicted):
    assert recomputed(choose_recomputations(saved_then_read(sizes, costs), 21, math.inf)) == [
        evicted
    ]


def test_a_value_without_a_recomputation_is_never_evicted():
    workload = saved_then_read([4, 4], [1, 100])
    workload = Workload(workload.steps, [Value(0, None), workload.values[1]], [4, 4])
    assert recomputed(choose_recomputations(workload, 14, math.inf)) == [1]
    assert choose_recomputations(workload, 13, math.inf) is None


def test_the_cost_is_limited_too():
    workload = saved_then_read([4], [7])
    assert choose_recomputations(workload, 10, cost_limit=7).cost == 7
    assert choose_recomputations(workload, 10, cost_limit=6) is None


@pytest.mark.parametrize(("cap", "passes"), [(500, 0.6), (64, 1.2), (16, 4)])
def test_a_chain_trades_memory_for_few_passes(cap, passes):
    workload = chain(1000)
    plan = choose_recomputations(workload, cap, math.inf)
    assert true_peak(workload, plan) == plan.peak_bytes <= cap
    assert plan.cost == len(recomputed(plan)) <= passes * 1000
