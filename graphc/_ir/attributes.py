"""What primitives are parameterised by. The instruction set uses the same definitions."""

from backends.formula import Function
from backends.instructions import IndexMode, Pooling, Reduction, Window
from backends.sparse import SparseMatrix

__all__ = ["Function", "IndexMode", "Pooling", "Reduction", "SparseMatrix", "Window"]
