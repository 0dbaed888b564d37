"""Works out the network of a reshaped executor, under MXNet's rules for what may change."""

import math
from contextlib import suppress

from graphc._frontend.compiler import NetworkCompiler
from graphc._frontend.network.typed import TypedNetwork
from graphc._frontend.specialization import Specialization
from graphc._ir.types import capacities
from graphc.base import MXNetError
from graphc.executor._batches import Shapes
from graphc.executor._labels import check_meanings_kept


def reshaped_network(
    specialization: Specialization,
    present: Shapes,
    named: Shapes,
    *,
    partial_shaping: bool,
    allow_up_sizing: bool,
) -> TypedNetwork:
    """Variables that `named` does not settle keep their `present` shape, and labels if they fit."""
    if named and named.keys().isdisjoint(present):
        raise MXNetError(f"reshape got {sorted(named)}, but the variables are {sorted(present)}.")
    network = specialization.network
    result = _with_labels(
        specialization, present, named, _kept_predictors(specialization.compiler, present, named)
    )

    old = {**network.arguments, **network.auxiliaries}
    for name, entry in {**result.arguments, **result.auxiliaries}.items():
        shape = capacities(result.shapes[entry])
        if name not in old or shape == present[name]:
            continue
        change = f"reshape would change {name!r} from {present[name]} to {shape}"
        if name not in named and not partial_shaping:
            raise MXNetError(f"{change}. Name it too, or pass partial_shaping=True.")
        grows = math.prod(shape) > math.prod(capacities(network.shapes[old[name]]))
        if grows and not allow_up_sizing:
            raise MXNetError(f"{change}, which needs a new array. Pass allow_up_sizing=True.")
    return result


def _kept_predictors(compiler: NetworkCompiler, present: Shapes, named: Shapes) -> Shapes:
    # The shape that a variable was bound with outranks the one that it declares.
    declared = (name for name, x in compiler.predictors.items() if x.shape and all(x.shape))
    kept = {name: present[name] for name in declared} | dict(named)
    return {name: present[name] for name in compiler.undetermined(kept)} | kept


def _with_labels(
    specialization: Specialization, present: Shapes, named: Shapes, shapes: Shapes
) -> TypedNetwork:
    """The labels as they are, or else as they follow from the data, or else not at all."""
    network = specialization.network
    labels = network.arguments.keys() - network.predictor_names
    with suppress(MXNetError):
        result = specialization.retyped({name: present[name] for name in labels} | dict(shapes))
        check_meanings_kept(network, result, named)
        return result
    try:
        return specialization.retyped(shapes)
    except MXNetError:
        if not labels.isdisjoint(named):
            raise
        return specialization.retyped(shapes, drop_labels=True)
