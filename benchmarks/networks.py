"""The zoo's networks that the benchmarks measure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from backends.forking import cached_property
from graphc import zoo
from graphc.symbol import Symbol

Shape = tuple[int, ...]
INPUTS = ("data", "softmax_label")


@dataclass(frozen=True)
class Network:
    """It keeps no symbol, so that building one is part of what graphc is charged for."""

    name: str
    model: Callable[[], zoo.Model]

    def symbol(self) -> Symbol:
        return self.model().symbol

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        """Kept, so that PyTorch is not charged for inferring them when its twin is checked."""
        model = self.model()
        shapes, _, _ = model.symbol.infer_shape_partial(**model.shapes)
        return dict(zip(model.symbol.list_arguments(), shapes, strict=True))

    @property
    def training_batch(self) -> int:
        return self._shapes["data"][0]

    def data_shape(self, batch: int | None = None) -> Shape:
        return batch or self.training_batch, *self._shapes["data"][1:]

    def label_shape(self, batch: int | None = None) -> Shape:
        return batch or self.training_batch, *self._shapes["softmax_label"][1:]

    @property
    def classes(self) -> int:
        return self._shapes["scores_weight"][0]

    def parameter_shapes(self) -> dict[str, Shape]:
        return {name: shape for name, shape in self._shapes.items() if name not in INPUTS}


NETWORKS = {
    name: Network(name, partial(zoo.get, name))
    for name in (
        "densenet-bc-40",
        "densenet-bc-100",
        "densenet-bc-1000",
        "densenet-121",
        "densenet-264",
        "resnet-50",
        "mobilenet",
        "unet",
        "unet-3d",
        "densenet-121-3d",
    )
}


def weight_gradients(symbol: Symbol) -> dict[str, str]:
    """The `grad_req` of ordinary training."""
    return {name: "write" for name in symbol.list_arguments() if name not in INPUTS}
