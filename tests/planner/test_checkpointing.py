"""The choice of what is kept between loops, on workloads of a few integers."""

import math
from random import Random

import pytest

from planner.checkpointing import choose_checkpoints
from planner.eviction import Op, Value, Workload
from tests.planner.test_eviction import chain, recomputed


def defined_then_read(operands, sizes, costs, reads):
    """The first loop defines every value. Each of `reads` is a later loop, of one step."""
    producers = [Op(x, (number,), 0, costs[number]) for number, x in enumerate(operands)]
    steps = [*producers, *(Op(own, (), 0, 1) for own in reads)]
    workload = Workload(steps, [*map(Value, range(len(sizes)), producers)], sizes)
    return workload, range(len(producers), len(steps))


def choose(workload, starts, cap, kept_until=None, cost_limit=math.inf):
    return choose_checkpoints(workload, starts, kept_until or {}, cap, cost_limit)


def most_between_loops(workload, starts, plan):
    """If each definition of a value lives until its last read."""
    live, most = set(), 0
    for number in reversed(range(len(workload.steps))):
        again = (workload.values[x].recomputation for x in reversed(plan.before_steps[number]))
        for op in workload.steps[number], *again:
            live = live - set(op.writes) | set(op.reads)
        if number in starts:
            most = max(most, sum(workload.storage_bytes[x] for x in live))
    assert not live
    return most


def test_the_cap_holds_only_between_loops():
    assert recomputed(choose(chain(8), [], cap=0)) == []
    assert recomputed(choose(chain(8), [8], cap=8)) == []
    assert sorted(recomputed(choose(chain(8), [8], cap=0))) == [*range(8)]


def test_what_is_cheapest_for_its_bytes_goes():
    workload, starts = defined_then_read([(), (), ()], [4, 4, 8], [50, 30, 50], [(0, 1, 2)])
    assert recomputed(choose(workload, starts, cap=12)) == [1]
    assert recomputed(choose(workload, starts, cap=8)) == [2]


def test_a_value_costs_its_work_in_each_loop_that_needs_it():
    workload, starts = defined_then_read([(), ()], [1, 1], [10, 25], [(0, 1), (0,), (0,)])
    plan = choose(workload, starts, cap=1)
    assert (recomputed(plan), plan.cost) == ([1], 25)


def test_an_operand_that_the_loop_recomputes_anyway_is_free():
    """Once 0 has gone, 1 costs only its own work, which is less than that of 2."""
    workload, starts = defined_then_read([(), (0,), ()], [9, 1, 1], [20, 5, 15], [(0, 1, 2)])
    assert recomputed(choose(workload, starts, cap=1)) == [0, 1]


def test_a_large_result_gives_way_to_the_input_of_its_loop():
    """No later step reads 1. Without it, 2 would have to be recomputed from the start."""
    workload, starts = defined_then_read([(), (0,), (1,)], [9, 1, 9], [99, 5, 5], [(2,)])
    plan = choose(workload, {2, *starts}, cap=1)
    assert (recomputed(plan), plan.peak_bytes) == ([2], 1)


def test_a_value_stays_until_its_step_has_run():
    workload, starts = defined_then_read([(), ()], [1, 1], [1, 99], [(0, 1)])
    assert recomputed(choose(workload, starts, cap=1, kept_until={0: 2})) == [1]
    assert choose(workload, starts, cap=0, kept_until={0: 2}) is None
    assert recomputed(choose(workload, starts, cap=1, kept_until={0: 1})) == [0]


def test_too_much_work_is_no_plan():
    assert choose(chain(8), [8], cap=0, cost_limit=8)
    assert choose(chain(8), [8], cap=0, cost_limit=7) is None


@pytest.mark.parametrize("seed", range(20))
def test_random_workloads_stay_under_the_cap(seed):
    random, count = Random(seed), 20
    operands = [tuple(random.sample(range(n), min(n, random.randint(1, 2)))) for n in range(count)]
    sizes, costs = ([random.randint(1, 9) for _ in range(count)] for _ in range(2))
    reads = [tuple(random.sample(range(count), 3)) for _ in range(10)]
    workload, starts = defined_then_read(operands, sizes, costs, reads)
    starts = {*starts, *random.sample(range(1, count), 3)}
    for cap in 0, 10, 30, 60:
        plan = choose(workload, starts, cap)
        assert most_between_loops(workload, starts, plan) <= plan.peak_bytes <= cap
        assert plan.cost == sum(costs[x] for x in recomputed(plan))
