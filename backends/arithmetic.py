"""How much arithmetic an instruction does."""

from math import prod

from backends.instructions import Convolve, Correlate, HostCall, Instruction, Map, Pool, Unpool
from backends.sizes import Shape, Sizes, evaluate


def flop_count(instruction: Instruction, sizes: Sizes) -> int:
    """A product counts its multiplications and additions, as is usual, and not its formulas."""

    def cells(shape: Shape) -> int:
        return prod(evaluate(size, sizes) for size in shape)

    match instruction:
        case Map(sink=sink):
            statistics = sum(output.statistic is not None for output in sink.outputs)
            return cells(sink.shape) * (len(sink.formula.steps) + statistics)
        case Convolve(source=source, sink=sink, weight=weight):
            filtered = source if instruction.transposed else sink
            return 2 * cells(filtered.shape) * cells(weight.shape[1:])
        case Correlate(gradient=gradient, sink=sink):
            return 2 * cells(gradient.shape) * cells(sink.shape[1:])
        case Pool(sink=sink, window=window):
            return cells(sink.shape) * prod(window.kernel)
        case Unpool(source=source, window=window):
            return cells(source.shape) * prod(window.kernel)
        case HostCall():
            return 0
    return cells(instruction.pooled.shape)  # at least: the boxes are known only at run time
