"""The eigendecomposition of symmetric matrices. It iterates, so LAPACK does it on the host.

A host call has one result, so the eigenvalues come as one more row under the eigenvectors.
"""

from collections.abc import Sequence

import numpy as np

from graphc._frontend.operators.definition import Expansion, Operator, operator
from graphc._frontend.operators.rules import PartialShape, require
from graphc._ir.graph import Node
from graphc._ir.primitives.arrangement import narrow, reshape
from graphc._ir.primitives.custom import with_gradient
from graphc._ir.primitives.host import call_on_host
from graphc._ir.types import capacity


def _decompose(matrices: np.ndarray) -> np.ndarray:
    lower = np.tril(matrices)
    is_finite = np.isfinite(lower).all((-2, -1), keepdims=True)  # LAPACK gives up on the others
    values, columns = np.linalg.eigh(np.where(is_finite, lower, 0))
    rows = columns.mT
    largest = np.take_along_axis(rows, np.abs(rows).argmax(-1, keepdims=True), -1)
    joined = np.concatenate([rows * np.sign(largest), values[..., None, :]], -2)
    return np.where(is_finite, joined, np.nan)


def _differentiate(heads: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """The symmetric gradient. Equal eigenvalues count as one rounding error apart."""
    rows, values = joined[..., :-1, :], joined[..., -1:, :]
    mixing = heads[..., :-1, :] @ rows.mT
    limits = np.finfo(joined.dtype)
    least_gap = np.maximum(limits.eps * np.abs(values).max(-1, keepdims=True), limits.tiny)
    below = np.tril(mixing - mixing.mT) / (2 * np.maximum(values.mT - values, least_gap))
    diagonal = heads[..., -1:, :] * np.eye(rows.shape[-1], dtype=rows.dtype)
    return np.asarray(rows.mT @ (below + below.mT + diagonal) @ rows)


def _gradient(head: Node, joined: Node, matrices: Node) -> Node:
    return call_on_host(_differentiate, [head, joined], matrices.shape)


@operator("_linalg_syevd")
class SymmetricEigenvectors(Operator):
    """The eigenvectors as rows, and the ascending eigenvalues, of each symmetric matrix.

    It reads the lower triangle, and makes the largest element of each eigenvector positive.
    """

    inputs = ("A",)

    @property
    def output_names(self) -> tuple[str, ...]:
        return "output0", "output1"

    def infer_shapes(self, inputs: Sequence[PartialShape], outputs: Sequence[PartialShape]) -> None:
        if shape := inputs[0].complete:
            require(len(shape) > 1, "it needs matrices")
            inputs[0].agree(shape[-2], capacity(shape[-1]), "its matrices must be square")
            outputs[0].unify(shape, "the eigenvectors")
            outputs[1].unify(shape[:-1], "the eigenvalues")

    def expand(self, context: Expansion, *inputs: Node) -> Sequence[Node]:
        (matrices,) = inputs
        batch, size = matrices.shape[:-2], capacity(matrices.shape[-1])
        decomposed = call_on_host(_decompose, [matrices], (*batch, size + 1, size))
        joined = with_gradient(decomposed, _gradient, matrices)
        vectors, values = narrow(joined, len(batch), 0, size), narrow(joined, len(batch), size, 1)
        return vectors, reshape(values, matrices.shape[:-1])
