"""Works out the network of a reshaped executor, under MXNet's rules for what may change."""

import math
from collections.abc import Mapping

from backends.sizes import capacities
from graphc._network.inference import infer_shapes
from graphc._network.layers import Entry, walk
from graphc._network.typed import TypedNetwork
from graphc.base import MXNetError

Shapes = Mapping[str, tuple[int, ...]]


def reshaped_network(
    network: TypedNetwork,
    present: Shapes,
    named: Shapes,
    *,
    partial_shaping: bool,
    allow_up_sizing: bool,
) -> TypedNetwork:
    """Variables that `named` does not settle keep their `present` shape, if they are not labels."""
    layers = walk(network.declared)
    leaves = [layer for layer in layers if layer.operator is None]
    inferred = infer_shapes(layers, {x: named[x.name] for x in leaves if x.name in named})
    unsettled = {x.name for x in leaves if not all(inferred[Entry(x, 0)] or [0])}
    kept = {name: present[name] for name in unsettled & network.predictor_names}
    result = network.retyped(kept | dict(named))

    old = {**network.arguments, **network.auxiliaries}
    for name, entry in {**result.arguments, **result.auxiliaries}.items():
        shape = capacities(result.shapes[entry])
        if name not in old or shape == present[name]:
            continue
        change = f"reshape would change {name!r} from {present[name]} to {shape}"
        if name not in named and not partial_shaping:
            raise MXNetError(f"{change}. Name it too, or pass partial_shaping=True.")
        if (
            math.prod(shape) > math.prod(capacities(network.shapes[old[name]]))
            and not allow_up_sizing
        ):
            raise MXNetError(f"{change}, which needs a new array. Pass allow_up_sizing=True.")
    return result
