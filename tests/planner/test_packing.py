"""The packer: sound, low, and sparing with its effort, which is counted here and never timed."""

import random
from itertools import combinations

import numpy as np
import pytest

from benchmarks.networks import NETWORKS, weight_gradients
from benchmarks.packing import training_chain
from graphc import MXNetError
from graphc.planner import pack
from planner import packing, search, unplaced
from planner.first_fit import fit_blocks, fitting_orders
from planner.skyline import BlockArrays, place_blocks

# No step holds more than 4. But the pairs at either end leave only one half for the three blocks of
# size 1, which are all live in step 2. So the lowest packing is 5 high.
ABOVE_ITS_BOUND = [(0, 1, 2), (0, 2, 2), (1, 4, 1), (1, 3, 1), (2, 4, 1), (3, 5, 2), (4, 5, 2)]


def scattered(seed, count=60):
    generator = random.Random(seed)
    starts = [generator.randint(0, count // 2) for _ in range(count)]
    return [(start, start + generator.randint(1, 10), generator.randint(1, 99)) for start in starts]


AWKWARD = scattered(11)  # one of the few on which no initial order reaches the lower bound


def sound_height(blocks, offsets):
    starts, ends, sizes = np.array(blocks).T
    bottoms = np.array(offsets)
    tops = bottoms + sizes
    assert bottoms.min() >= 0
    for step in np.unique(starts):
        live = (starts <= step) & (step < ends)
        assert (np.sort(tops[live])[:-1] <= np.sort(bottoms[live])[1:]).all()
    return tops.max()


def lower_bound(blocks):
    starts, ends, sizes = np.array(blocks).T
    return max(sizes[(starts <= step) & (step < ends)].sum() for step in np.unique(starts))


def counted(monkeypatch, owner, name):
    """A list that grows by one with each call."""
    calls, original = [], getattr(owner, name)

    def counting(*arguments, **keywords):
        calls.append(None)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, counting)
    return calls


@pytest.fixture
def attempts(monkeypatch):
    """The attempts so far, under a clock that moves one second with each."""
    calls = counted(monkeypatch, search, "place_blocks")
    monkeypatch.setattr(packing, "monotonic", lambda: len(calls))
    return calls


class TestSoundness:
    @pytest.mark.parametrize("match_edges", [False, True])
    @pytest.mark.parametrize("seed", range(5))
    def test_any_order_packs_soundly_whatever_the_leaf_size(self, seed, match_edges, monkeypatch):
        blocks = scattered(seed, 200)
        columns, order = (
            BlockArrays(*np.array(blocks).T),
            np.random.default_rng(seed).permutation(200),
        )
        offsets = place_blocks(columns, order, match_edges=match_edges)
        sound_height(blocks, offsets)
        monkeypatch.setattr(unplaced, "_BLOCKS_PER_LEAF", 3)
        assert (place_blocks(columns, order, match_edges=match_edges) == offsets).all()

    @pytest.mark.parametrize("match_edges", [False, True])
    def test_the_index_agrees_with_a_scan(self, match_edges, monkeypatch):
        monkeypatch.setattr(unplaced, "_BLOCKS_PER_LEAF", 4)
        generator, blocks = random.Random(0), scattered(0, 100)
        tree = unplaced.build_index(np.arange(len(blocks)), *np.array(blocks).T[:2])
        left = dict(enumerate(blocks))
        while left:
            low, high = sorted(generator.sample(range(62), 2))
            fits = [
                (match_edges * ((start == low) + (end == high)), priority)
                for priority, (start, end, _) in left.items()
                if low <= start and end <= high
            ]
            assert tree.best_fit(low, high, match_edges) == max(fits, default=unplaced.NO_FIT)
            if fits:
                _, priority = max(fits)
                tree.remove(priority, *left.pop(priority)[:2])

    def test_lifetimes_are_half_open(self):
        assert pack([(0, 2, 8), (2, 3, 8)]) == [0, 0]
        assert sorted(pack([(0, 3, 8), (2, 3, 8)])) == [0, 8]

    def test_offsets_are_as_aligned_as_the_sizes(self):
        offsets = pack([(start, end, 64 * size) for start, end, size in scattered(0)])
        assert np.gcd.reduce(offsets) == 64


class TestHeight:
    @pytest.mark.parametrize("seed", range(10))
    def test_scattered_blocks(self, seed):
        blocks = scattered(seed)
        assert sound_height(blocks, pack(blocks)) <= 1.02 * lower_bound(blocks)

    @pytest.mark.parametrize("segment", [1, 4, 30])
    def test_chains_that_recompute(self, segment):
        blocks = training_chain(600, segment)
        assert sound_height(blocks, pack(blocks)) <= 1.01 * lower_bound(blocks)

    @pytest.mark.parametrize("name", ["densenet-bc-100", "resnet-50", "mobilenet"])
    def test_networks(self, name):
        symbol = NETWORKS[name].symbol()
        plan = symbol.plan(grad_req=weight_gradients(symbol), data=NETWORKS[name].data_shape())
        assert plan.arena_bytes <= 1.01 * plan.lower_bound_bytes

    def test_the_search_finds_what_the_initial_orders_miss(self, attempts):
        initial = sound_height(AWKWARD, pack(AWKWARD, time_limit_s=2 * search.INITIAL_ORDERS + 1))
        searched = sound_height(AWKWARD, pack(AWKWARD, time_limit_s=200))
        assert initial > searched == lower_bound(AWKWARD)

    def test_a_bound_that_cannot_be_met(self):
        assert sound_height(ABOVE_ITS_BOUND, pack(ABOVE_ITS_BOUND)) == 5


class TestFirstFit:
    @pytest.mark.parametrize("seed", range(5))
    def test_each_block_takes_the_lowest_gap(self, seed):
        blocks = scattered(seed, 30)
        arrays = BlockArrays(*np.array(blocks).T)
        for order in fitting_orders(arrays):
            offsets = fit_blocks(arrays, order)
            taken = np.zeros((arrays.ends.max(), arrays.sizes.sum()), bool)
            for (start, end, size), offset in zip(
                np.array(blocks)[order], offsets[order], strict=True
            ):
                is_free = ~taken[start:end].any(axis=0)
                assert offset == is_free.tobytes().index(b"\1" * size)
                taken[start:end, offset : offset + size] = True


class TestEffort:
    def test_ends_at_the_lower_bound(self, attempts):
        pack(training_chain(50), time_limit_s=1000)
        assert len(attempts) == 1

    @pytest.mark.parametrize(("limit", "count"), [(0, 1), (0.5, 1), (3.5, 3), (300.5, 300)])
    def test_uses_its_time_and_no_more(self, limit, count, attempts):
        sound_height(ABOVE_ITS_BOUND, pack(ABOVE_ITS_BOUND, time_limit_s=limit))
        assert len(attempts) == count

    def test_with_no_limit_the_result_is_repeatable_and_no_clock_is_read(self, monkeypatch):
        monkeypatch.delattr(packing, "monotonic")
        assert pack(AWKWARD) == pack(AWKWARD)

    @pytest.mark.parametrize(("copies", "count"), [(1, 100), (600, search.INITIAL_ORDERS)])
    def test_with_no_limit_large_problems_get_fewer_attempts(self, copies, count, attempts):
        pack(
            (start + 5 * copy, end + 5 * copy, size)
            for copy in range(copies)
            for start, end, size in ABOVE_ITS_BOUND
        )
        assert len(attempts) == count + 2  # those in order of time, since all are far off

    @pytest.mark.parametrize("layers", [250, 2000])
    def test_each_block_of_a_chain_costs_a_few_leaves_however_many_there_are(
        self, layers, monkeypatch
    ):
        monkeypatch.setattr(unplaced, "_BLOCKS_PER_LEAF", 16)
        searched = counted(monkeypatch, unplaced._Leaf, "best_fit")
        blocks = training_chain(layers)
        pack(blocks)
        assert len(blocks) <= len(searched) < 4 * len(blocks)


class TestInput:
    def test_no_blocks(self):
        assert pack([]) == pack(np.empty((0, 3), int), time_limit_s=1) == []

    def test_empty_blocks_sit_at_zero_and_push_nothing_up(self):
        assert pack([(0, 9, 0), (0, 9, 5), (4, 4, 7)]) == [0, 0, 0]
        assert pack([(0, 9, 0), (4, 4, 7)]) == [0, 0]

    @pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
    def test_arrays(self, dtype):
        offsets = pack(np.array(scattered(0), dtype), np.float32(10))
        assert offsets == pack(scattered(0), 10)
        assert {type(offset) for offset in offsets} == {int}

    @pytest.mark.parametrize(("scale", "shift"), [(1, -20), (10**12, 0), (10**30, -(10**31))])
    def test_only_the_order_of_steps_matters(self, scale, shift):
        blocks = scattered(0)
        moved = [(start * scale + shift, end * scale + shift, size) for start, end, size in blocks]
        assert pack(moved) == pack(blocks)

    def test_the_largest_sizes_are_exact(self):
        sizes = [2**62 + 1, 2**61 - 3, 2**61 + 1]
        offsets = pack([(0, 1, size) for size in sizes])
        spans = [(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True)]
        assert all(lower[1] <= upper[0] for lower, upper in combinations(sorted(spans), 2))
        assert max(spans)[1] == 2**63 - 1

    @pytest.mark.parametrize(
        ("block", "message"),
        [
            ((0, 1), r"Block 1 must be three integers \(start, end, size\), not \(0, 1\)"),
            ((0, 1, 2, 3), "Block 1 must be three integers"),
            (7, "Block 1 must be three integers"),
            ("012", "Block 1 must be three integers"),
            ((0, 1, 2.0), "Block 1 must be three integers"),
            (np.ones(3), "Block 1 must be three integers"),
            ({0, 1, 2}, "Block 1 must be .* in order"),
            ((3, 2, 1), "Block 1 ends at step 2, before it starts at step 3"),
            ((0, 1, -4), "Block 1 has the size -4"),
            ((5, 6, 2**63 - 1), r"sum to more than 2\*\*63 - 1"),
        ],
    )
    def test_a_bad_block(self, block, message):
        with pytest.raises(MXNetError, match=message):
            pack([(0, 1, 1), block])

    def test_blocks_that_are_no_sequence(self):
        with pytest.raises(MXNetError, match=r"must be a sequence .* not None"):
            pack(None)

    @pytest.mark.parametrize("limit", [-1, float("nan"), float("inf"), 2**1024, "3", True, 1j])
    def test_a_bad_time_limit(self, limit):
        with pytest.raises(MXNetError, match="time_limit_s must be None or a finite number"):
            pack([], time_limit_s=limit)
