"""Lowers convolutions, poolings and their transposes."""

import math
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from backends.cpu.epilogues import LoweredEpilogue
from backends.cpu.maps import finish_statistics
from backends.cpu.records import Field, Launch, Stage, Workshop
from backends.cpu.windowed import winograd
from backends.cpu.windowed.blocking import Work, block_sweep
from backends.cpu.windowed.buffers import Buffer
from backends.cpu.windowed.cores import Combination
from backends.cpu.windowed.feeds import Feed
from backends.cpu.windowed.grids import grid_record
from backends.cpu.windowed.lookahead import forecast_call, list_bytes, list_capacity
from backends.cpu.windowed.outlets import Outlet, outlet_record
from backends.cpu.windowed.panels import Panels
from backends.cpu.windowed.staging import channels_last
from backends.cpu.windowed.sweep_kernel import SweepRecord, SweepsRecord, SweepTiles, WalkRecord
from backends.cpu.windowed.tiling import StagedLayout, Sweep, sweeps_of
from backends.cpu.windowed.weights import pack
from backends.cpu.windowed.winograd import Change
from backends.instructions import (
    CHANNELS_LAST,
    Convolve,
    Epilogue,
    Operand,
    Pool,
    PoolGradient,
    Pooling,
    Prologue,
    Window,
)
from backends.sizes import capacities, ceiling_division
from backends.views import View

_POOLINGS = {
    Pooling.SUM: Combination.SUM,
    Pooling.MAXIMUM: Combination.MAXIMUM,
    Pooling.ARGMAX: Combination.CHOICE,
}
_IGNORE_PADDING = (Combination.MAXIMUM, Combination.CHOICE)


@dataclass(frozen=True)
class _Problem:
    sources: tuple[Prologue, ...]
    window: Window
    transposed: bool
    combination: Combination
    epilogue: Epilogue
    weight: View | None = None
    groups: int = 1
    weight_is_constant: bool = False


def convolution_kind(channels: int, filters: int, groups: int) -> tuple[Combination, int]:
    """The combination, and the groups that it has to tell apart."""
    is_depthwise = channels == filters == groups > 1
    return (Combination.DEPTHWISE, 1) if is_depthwise else (Combination.PRODUCT, groups)


def count_tensors(operands: tuple[Operand, ...]) -> int:
    """Those that differ from pixel to pixel, and so take room in the cache."""
    return sum(isinstance(operand, View) and any(operand.strides[2:]) for operand in operands)


def _problem(instruction: Convolve | Pool | PoolGradient) -> _Problem:
    source, window, epilogue = instruction.data, instruction.window, instruction.epilogue
    match instruction:
        case Convolve(weight=weight, transposed=transposed, weight_is_constant=is_steady):
            channels, filters = capacities((source.shape[1], epilogue.shape[1]))
            kind, groups = convolution_kind(channels, filters, instruction.groups)
            return _Problem(
                (source,), window, transposed, kind, epilogue, weight, groups, is_steady
            )
        case Pool(pooling=pooling):
            return _Problem((source,), window, False, _POOLINGS[pooling], epilogue)
        case PoolGradient(argmax=choice):
            if choice is None:
                return _Problem((source,), window, True, Combination.SUM, epilogue)
            return _Problem((source, choice), window, True, Combination.CHOSEN, epilogue)


def lower_sweeps(shop: Workshop, instruction: Convolve | Pool | PoolGradient) -> list[Stage]:
    problem = _problem(instruction)
    sides = capacities(problem.epilogue.shape[2:])
    sweeps = sweeps_of(problem.window, sides, transposed=problem.transposed)
    plans = [_SweepPlan(shop, problem, sweep) for sweep in sweeps]
    threads = max(plan.blocking.threads for plan in plans)
    epilogue = LoweredEpilogue(shop, problem.epilogue, CHANNELS_LAST, copies=threads)
    thread_bytes = max(plan.thread_bytes for plan in plans)
    scratch = shop.reserve(threads * thread_bytes)

    record = SweepsRecord[Field](
        sweeps=[plan.record(epilogue) for plan in plans],
        sweep_count=len(plans),
        rounds=1 if len(plans) == 1 else ceiling_division(plans[0].job_count, threads),
        scratch=scratch,
        thread_bytes=thread_bytes,
    )
    launches = [Launch(SweepTiles(shop.dtype), record, threads)]
    packings = [plan.packing for plan in plans]
    if problem.weight_is_constant:
        shop.packing, packings = _side_by_side(packings), []
    return [
        *_side_by_side([[epilogue.prepare], *packings]),
        launches,
        *finish_statistics(shop, epilogue),
    ]


def _side_by_side(sequences: list[list[Stage]]) -> list[Stage]:
    return [list(chain(*stages)) for stages in zip_longest(*sequences, fillvalue=[])]


class _SweepPlan:
    """One sweep's jobs, and the layout of a thread's scratch for them."""

    def __init__(self, shop: Workshop, problem: _Problem, sweep: Sweep) -> None:
        self._shop, self._problem, self._sweep = shop, problem, sweep
        sources, epilogue = problem.sources, problem.epilogue
        images, channels, source_channels = capacities((*epilogue.shape[:2], sources[0].shape[1]))
        stores = tuple(output.view for output in epilogue.outputs if not output.reduction)
        read = sum(count_tensors(source.operands) for source in sources)
        tensors = read, count_tensors(epilogue.operands + stores)
        work = Work(
            problem.combination, sweep, images, source_channels, channels, problem.groups, tensors
        )
        resources = shop.resources
        self.blocking = side, tile, *_ = block_sweep(resources, work)
        self._panels = panels = Panels(resources, work, self.blocking)

        patches, blocks = winograd.patches(sweep, side), winograd.blocks(sweep, side)
        self.job_count = tile.how_many(images, patches) * self.blocking.bands
        layout = StagedLayout.of(
            resources, patches, tile, panels.source_width, work.may_be_planar(side)
        )
        self._buffers, end = [], 0
        for _ in sources:
            self._buffers.append(Buffer(resources, layout, side, Change.FROM_PATCH, end))
            end = self._buffers[-1].end
        results = StagedLayout.of(resources, blocks, tile, panels.width)
        self._result = Buffer(resources, results, side, Change.TO_BLOCK, end)
        self._line_capacity = list_capacity(resources, tensors, (layout.elements, results.elements))
        self._list_offset_bytes = self._result.end * shop.item_bytes
        self.thread_bytes = self._list_offset_bytes + list_bytes(self._line_capacity)

        self._factors: Field = 0
        self.packing: list[Stage] = []
        if problem.weight:
            size_bytes = panels.packed_elements * shop.item_bytes
            if problem.weight_is_constant:
                taps = tuple(walk.taps for walk in sweep)
                packed = shop.keep(size_bytes, (problem.transposed, side, taps, tuple(panels.cuts)))
            else:
                packed = shop.reserve(size_bytes)
            self._factors = packed
            self.packing = pack(shop, panels, problem.weight, packed, transposed=problem.transposed)
        elif problem.combination is Combination.CHOSEN:
            width, (down, across) = problem.window.kernel[1], sweep
            numbers = [row * width + column for row in down.taps for column in across.taps]
            self._factors = np.array(numbers, shop.dtype)

    def record(self, epilogue: LoweredEpilogue) -> SweepRecord[Field]:
        dtype, problem, panels = self._shop.dtype, self._problem, self._panels
        padding = -math.inf if problem.combination in _IGNORE_PADDING else 0.0
        feeds = [
            Feed(source, buffer, is_read_by_cell=panels.work.mixes)
            for source, buffer in zip(problem.sources, self._buffers, strict=True)
        ]
        staged, (operands, stores) = self._buffers[0], epilogue.ports(channels_last)
        # Only whole vectors can go straight to the output.
        is_whole = all(len(cut.channels) == cut.pitch for cut in panels.cuts)
        may_have_outlet = is_whole and problem.weight and panels.side == 1
        outlet = Outlet.of(problem.epilogue) if may_have_outlet else None
        tile = self.blocking.tile
        return SweepRecord[Field](
            grid=grid_record(problem.epilogue.shape[0], staged.layout.sweep, tile),
            feeds=[feed.record(dtype, padding) for feed in feeds],
            feed_count=len(feeds),
            companions=staged.end,
            bands=panels.bands(outlet),
            band_count=self.blocking.bands,
            points=panels.points,
            rows=feeds[0].pixel_offsets(),
            terms=feeds[0].term_offsets(panels.work.depth),
            term_count=panels.terms,
            factors=self._factors,
            is_packed=int(problem.weight is not None),
            list_offset_bytes=self._list_offset_bytes,
            line_capacity=self._line_capacity,
            result=self._result.record(),
            epilogue_calls=[
                epilogue.call(channels_last, from_tile=True),
                forecast_call(dtype, operands + stores),
            ],
            outlet=outlet_record(problem.epilogue, dtype, self._sweep, tile) if outlet else 0,
            walks=[WalkRecord(walk.positions, walk.first, walk.step) for walk in self._sweep],
        )
