"""Classes that users may ask for by name, as optimisers, initialisers and metrics are."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Class = TypeVar("Class", bound=type)


class Registry(Generic[T]):
    """Names ignore case, and a later class replaces an earlier one of the same name."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self.classes: dict[str, Callable[..., T]] = {}

    def register(self, klass: Class, name: str | None = None) -> Class:
        """Lets the class be created by name, which defaults to its own."""
        self.classes[(name or klass.__name__).lower()] = klass
        return klass

    def alias(self, *names: str) -> Callable[[Class], Class]:
        """A decorator that registers a class under these names."""

        def register(klass: Class) -> Class:
            for name in names:
                self.register(klass, name)
            return klass

        return register

    def create(self, name: str, /, *ordered: Any, **keywords: Any) -> T:
        if not isinstance(name, str) or name.lower() not in self.classes:
            known = ", ".join(sorted(self.classes))
            raise ValueError(f"there is no {self._noun} called {name!r}; there are {known}")
        return self.classes[name.lower()](*ordered, **keywords)
