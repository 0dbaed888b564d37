"""Forces programs into tiles, whatever that saves, so that tiny tensors are split in every way."""

import math
from contextlib import contextmanager
from random import Random
from unittest import mock

from graphc._compiler import pipeline
from graphc._compiler.tiling import schedules
from graphc._compiler.tiling.axes import AxisPropagation
from graphc._compiler.tiling.estimates import Tiling
from graphc._compiler.tiling.search import TilingSearch


@contextmanager
def forced_tiles(seed=0, axis=None, count=None, *, recomputes_all=False):
    """Gives a list of the executables that are compiled meanwhile with no budget.

    With an `axis`, the largest tensors are split along that one, and every loop is tiled.
    With `recomputes_all`, each group is a loop, and keeps little. What is not given is drawn.
    """
    executables = []

    def without_budget(baseline):
        if not baseline.optimizations.tile:
            return baseline
        executables.append(_tiled(baseline, Random(seed), axis, count, recomputes_all))
        _check_scratch(executables[-1])
        return executables[-1]

    with (
        mock.patch.object(pipeline, "without_budget", without_budget),
        mock.patch.object(schedules, "_MAX_RECOMPUTED", 5),
    ):
        yield executables


def split_axes(executable):
    """By the name of each layer with a result in several tiles. None stands for partial sums."""
    axes = {}
    for node, split in executable.fused.splits.items():
        if split.count > 1:
            axes.setdefault(node.layer, set()).add(split.axis)
    return axes


def _check_scratch(executable):
    """Tiles that look alike share one answer about their scratch."""
    for operation in executable.lowered.kernels.values():
        size_bytes = operation.scratch.size_bytes if operation.scratch else 0
        assert executable.target.scratch_bytes(operation.instruction) <= size_bytes


def _tiled(baseline, random, axis, count, recomputes_all):
    chance_whole = random.choice((0, 0, 0.1, 0.3)) if axis is None else 0
    axes = {}

    def choose(propagation, _):
        return axes or _draw_axes(propagation, axes, random, axis, chance_whole)

    with mock.patch.object(AxisPropagation, "choose", choose):
        scheduler = random.choice(list(schedules.schedulers(baseline)))
    chance_cut = 1 if recomputes_all else random.choice((0, 0, 0.1, 0.4))
    cuts = scheduler._barriers | {
        x for x in range(len(baseline.fused.groups)) if random.random() < chance_cut
    }
    # The lowest cap that can be met recomputes the most.
    levels = 12 if recomputes_all else random.choice((0, 3, 12, 12))
    caps = [baseline.arena_bytes * 0.7**n for n in range(levels, 0, -1)]
    estimators = (scheduler.schedule(frozenset(cuts), cap) for cap in (*caps, math.inf))
    loops = next(filter(None, estimators)).loops
    tiled = {
        loop: count or random.choice((2, 3, 3, 4, 7, 20))
        for loop in loops
        if loop.size > 1 and random.random() >= chance_whole
    }
    tiling = Tiling(**dict.fromkeys(Tiling._fields, 0) | {"loops": loops, "tiled": tiled})
    return TilingSearch(baseline, baseline.arena_bytes)._build(tiling)


def _draw_axes(propagation, axes, random, axis, chance_whole):
    seeds = sorted(propagation._sizes, key=lambda node: -propagation._sizes[node])
    if axis is None:
        random.shuffle(seeds)
    for seed in seeds:
        if propagation._producers[seed] not in axes:
            choices = [x for x in propagation._choices(seed, axes) if axis in (None, x.axis)]
            axes |= random.choice(choices).axes if choices else {}
    for group in [x for x in axes if random.random() < chance_whole / 2]:
        del axes[group]
    return axes
