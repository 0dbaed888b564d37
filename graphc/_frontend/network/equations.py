"""Linear equations between leading sizes."""

from collections.abc import Sequence
from fractions import Fraction

from graphc._ir.types import Size, SizeVariable, SymbolicSize, linear


class Equations:
    """Keeps solved sizes in terms of free ones. All equations hold at capacity."""

    def __init__(self, names: Sequence[str]) -> None:
        """Sizes of earlier names stay free where there is a choice: labels follow the data."""
        self._ranks = {name: rank for rank, name in enumerate(names)}
        self._solved: dict[SizeVariable, Size] = {}
        self._known: set[tuple[Size, Size]] = set()

    def resolve(self, size: Size) -> Size:
        while isinstance(size, SymbolicSize) and any(
            term in self._solved for term, _ in size.terms
        ):
            parts = [
                (self._solved.get(term, SymbolicSize.of(term)), factor)
                for term, factor in size.terms
            ]
            size = linear([(1, size.constant), *parts])
        return size

    def equate(self, first: Size, second: Size) -> None:
        if (first, second) in self._known:  # most layers repeat one of a few equations
            return
        self._known.add((first, second))
        difference = self.resolve(first - second)
        if isinstance(difference, SymbolicSize):
            term, factor = max(difference.terms, key=lambda pair: self._ranks[pair[0].name])
            self._solved[term] = linear(
                [(SymbolicSize.of(term), Fraction(1)), (difference, -1 / factor)]
            )
