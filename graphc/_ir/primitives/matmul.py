"""Products of matrices, one pair or a batch of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from backends import instructions
from backends.formula import Function
from backends.instructions import POINTWISE, Epilogue, Instruction, Prologue
from backends.sizes import Shape, capacities, product
from backends.views import View
from graphc._ir.graph import Access, Accesses, Node
from graphc._ir.primitives.arrangement import Transpose, reshape
from graphc._ir.primitives.elementwise import Elementwise, multiply
from graphc._ir.primitives.roots import Count, FusionRoot
from graphc._support.limits import MAX_CHANNELS


@dataclass(frozen=True)
class MatMul(FusionRoot):
    """(*batch, M, K) times (*batch, K, N). Each flag swaps the last two axes of one input first.

    With no batch axis it is a dense layer or one of its gradients. Those select the instructions
    of a 1x1 convolution over images of one pixel, whose kernels keep a weight packed, split a
    large one into blocks, and take a symbolic number of rows.
    """

    transposes_left: bool = False
    transposes_right: bool = False

    def _selects_convolve(self, rank: int) -> bool:
        return rank == 2 and (self.transposes_right or not self.transposes_left)

    def prologue_count(self, node: Node) -> int:
        return 1 if self._selects_convolve(len(node.shape)) else 2

    def packs_weight(self, node: Node) -> bool:
        return self._selects_convolve(len(node.shape))

    @property
    def has_epilogue(self) -> bool:
        return True

    @property
    def is_product(self) -> bool:
        return True

    def reduction_axes(self, node: Node) -> Sequence[tuple[int, ...]]:
        return [(0,)] if self._selects_convolve(len(node.shape)) else []

    def limited_counts(self, node: Node) -> Iterator[Count]:
        if len(node.shape) == 2:
            left, right = (capacities(x.shape) for x in node.inputs)
            for columns in right if self._selects_convolve(2) else (left[1], right[1]):
                yield "columns", columns, MAX_CHANNELS

    def domain(self, node: Node) -> Shape:
        """(*batch, M, N, K)."""
        return (*node.shape, node.inputs[0].shape[-2 if self.transposes_left else -1])

    def accesses(self, node: Node, axis: int) -> Accesses | None:
        rank = len(node.shape)
        m, n, k = rank - 2, rank - 1, rank
        left = (*range(m), *((k, m) if self.transposes_left else (m, k)))
        right = (*range(m), *((n, k) if self.transposes_right else (k, n)))
        return [Access(axes.index(axis)) if axis in axes else None for axes in (left, right)]

    def gradient(self, node: Node, index: int, head: Node) -> Node | None:
        """Each has the layout of its input, so none needs a transposed copy."""
        (left, right), flags = node.inputs, (self.transposes_left, self.transposes_right)
        match index, flags[index]:
            case 0, False:
                return matmul(head, right, False, not flags[1])
            case 0, True:
                return matmul(right, head, flags[1], True)
            case 1, False:
                return matmul(left, head, not flags[0], False)
        return matmul(head, left, True, flags[0])

    def instruction(
        self, dtype: str, prologues: Sequence[Prologue], views: Sequence[View], epilogue: Epilogue
    ) -> Instruction:
        rank = len(epilogue.shape)
        if rank > 2:
            left, right = (
                x.with_axes(*_last_two_swapped(rank)) if is_transposed else x
                for x, is_transposed in zip(
                    prologues, (self.transposes_left, self.transposes_right), strict=True
                )
            )
            return instructions.MatMul(dtype, left, right, epilogue)
        as_image = 0, 1, None, None
        epilogue = epilogue.with_axes(*as_image)
        if not self._selects_convolve(rank):
            gradient, data = (x.with_axes(*as_image) for x in prologues)
            return instructions.WeightGradient(dtype, data, gradient, POINTWISE, 1, epilogue)
        if epilogue.reduced_axes:
            epilogue = replace(epilogue, reduced_axes=(0, 2, 3))
        data = prologues[0].with_axes(1, 0) if self.transposes_left else prologues[0]
        image, weight = data.with_axes(*as_image), views[0].with_axes(*as_image)
        is_transposed = not self.transposes_right  # a convolution's weight is (N, K)
        return instructions.Convolve(dtype, image, weight, POINTWISE, 1, is_transposed, epilogue)

    def __str__(self) -> str:
        flags = "".join("NT"[flag] for flag in (self.transposes_left, self.transposes_right))
        return f"matmul[{flags}]"


def matmul(
    left: Node, right: Node, transposes_left: bool = False, transposes_right: bool = False
) -> Node:
    """The inputs have the same batch axes."""
    left, transposes_left = _folded(left, transposes_left)
    right, transposes_right = _folded(right, transposes_right)
    rows, columns = (
        left.shape[-1 if transposes_left else -2],
        right.shape[-2 if transposes_right else -1],
    )
    shape = (*left.shape[:-2], rows, columns)
    if len(shape) > 4:  # two batch axes serve attention, whose heads are strided within a sample
        left, right = (reshape(x, (product(x.shape[:-3]), *x.shape[-3:])) for x in (left, right))
        return reshape(matmul(left, right, transposes_left, transposes_right), shape)
    return left.graph.add(MatMul(transposes_left, transposes_right), [left, right], shape)


def _last_two_swapped(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _folded(x: Node, is_transposed: bool) -> tuple[Node, bool]:
    """Folds a transpose of the matrices into the flag, even from beneath a scaling."""
    swap = Transpose(_last_two_swapped(len(x.shape)))
    if x.primitive == swap:
        return x.inputs[0], not is_transposed
    if x.primitive == Elementwise(Function.MULTIPLY):
        matrices, factor = x.inputs
        if matrices.primitive == swap and not factor.shape:
            return multiply(matrices.inputs[0], factor), not is_transposed
    return x, is_transposed
