"""The error that graphc raises, under MXNet's name."""

__all__ = ["MXNetError"]


class MXNetError(RuntimeError):
    """A network, shape, attribute or array that cannot be used as asked."""
