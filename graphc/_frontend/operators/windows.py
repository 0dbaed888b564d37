"""What convolution and pooling share: the checks and arithmetic of a sliding window."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from graphc._frontend.operators.rules import UNKNOWN, PartialShape, require
from graphc._ir.attributes import Window
from graphc._ir.types import Shape, Size, capacity, ceiling_division
from graphc._support.limits import MAX_TAPS


@dataclass(frozen=True)
class Geometry:
    """A window over one, two or three axes, with MXNet's defaults filled in."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    dilate: tuple[int, ...]

    @staticmethod
    def checked(
        kernel: tuple[int, ...],
        stride: tuple[int, ...],
        pad: tuple[int, ...],
        dilate: tuple[int, ...] = (),
        *,
        layout: str | None,
    ) -> "Geometry":
        rank = len(kernel)
        require(rank in (1, 2, 3), f"kernel must have one, two or three sizes, not {kernel}")
        geometry = Geometry(
            kernel, stride or (1,) * rank, pad or (0,) * rank, dilate or (1,) * rank
        )
        for name, sizes in vars(geometry).items():
            least = 0 if name == "pad" else 1
            require(
                len(sizes) == rank, f"{name}={sizes} must have as many sizes as kernel={kernel}"
            )
            require(min(sizes) >= least, f"every size of {name}={sizes} must be at least {least}")
        require(prod(kernel) <= MAX_TAPS, f"kernel={kernel} has more than 2**24 elements")
        letters = ("NCW", "NCHW", "NCDHW")[rank - 1]
        require(layout in (None, letters), f"layout must be {letters} for kernel={kernel}")
        return geometry

    @property
    def window(self) -> Window:
        return Window(self.kernel, self.stride, self.pad, self.dilate)

    def images(self, operand: PartialShape, what: str) -> Shape:
        """What is known of a tensor of (batch, channels, and an axis for each of the kernel's)."""
        rank = 2 + len(self.kernel)
        if operand.value:
            require(
                len(operand.value) == rank, f"{what} must have {rank} axes for kernel={self.kernel}"
            )
        return operand.value or (UNKNOWN,) * rank

    def positions(self, sizes: Sequence[Size], *, round_up: bool = False) -> list[int]:
        """How many positions the window has along each axis."""
        counts = []
        axes = zip(
            map(capacity, sizes), self.kernel, self.stride, self.pad, self.dilate, strict=True
        )
        for size, kernel, stride, pad, dilate in axes:
            if size == UNKNOWN:
                counts.append(UNKNOWN)
                continue
            reach = (kernel - 1) * dilate + 1
            slack = size + 2 * pad - reach
            require(
                slack >= 0,
                f"the kernel spans {reach} elements, and the padded input only {size + 2 * pad}",
            )
            counts.append(1 + (ceiling_division(slack, stride) if round_up else slack // stride))
        return counts
