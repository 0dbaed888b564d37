"""Counter-based random numbers: a value depends only on the seed, the stream and its index.

So a mask can be drawn again instead of stored, and every back end draws the same one.
"""

from enum import Enum
from typing import Protocol, Self, TypeVar

BITS = 24  # as many as a float32 holds exactly


class Seed(Enum):
    """Stands for the seed among a kernel's arguments, since each run has its own."""

    OF_RUN = 0


class Word(Protocol):
    """Unsigned 32-bit integers that wrap, in whatever form a back end computes with."""

    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: int, /) -> Self: ...
    def __xor__(self, other: Self, /) -> Self: ...
    def __rshift__(self, other: int, /) -> Self: ...


W = TypeVar("W", bound=Word)


def _mix(word: W) -> W:
    """The finaliser of MurmurHash3."""
    word = (word ^ (word >> 16)) * 0x85EBCA6B
    word = (word ^ (word >> 13)) * 0xC2B2AE35
    return word ^ (word >> 16)


def random_bits(index: W, stream: W, seed_low: W, seed_high: W) -> W:
    """Uniform integers below 2 ** BITS."""
    return _mix(_mix(index + seed_low) ^ _mix(stream + seed_high)) >> (32 - BITS)
