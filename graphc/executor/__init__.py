"""A bound network."""

from graphc.executor._executor import Executor

__all__ = ["Executor"]
