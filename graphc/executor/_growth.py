"""Replaces an executor's bound networks when its inputs no longer fit them."""

from collections import Counter
from collections.abc import Collection, Mapping

from graphc._frontend.array import NDArray
from graphc._frontend.specialization import Mode
from graphc._ir.primitives.boundary import ArrayKey
from graphc.base import MemoryBudgetError
from graphc.executor._batches import Shapes, replan
from graphc.executor._bound import BoundNetwork
from graphc.executor._labels import check_meanings_kept

# By `is_train`. Inference grows alone, so that predicting on many rows costs training no arena.
BoundNetworks = Mapping[bool, BoundNetwork]


def regrown(
    networks: BoundNetworks,
    mode: Mode,
    shapes: Shapes,
    renewed: Collection[str],
    shown: Mapping[ArrayKey, NDArray],
) -> BoundNetworks:
    """Both networks share one arena and one set of arrays, so one budget has to hold both.

    All is planned, and may be refused, before anything is allocated.
    """
    own, other = networks[mode.is_train], networks[not mode.is_train]
    own_bytes, other_bytes = (Counter(x.specialization.array_bytes()) for x in (own, other))
    held_bytes = own_bytes | other_bytes
    offered = [*shown.items(), *other.arrays.items(), *own.arrays.items()]
    arrays = dict(sorted(offered, key=lambda pair: pair[1].size))  # the largest of each
    try:
        specialization = replan(own.specialization, mode, shapes, held_bytes)
        serves_both = other is own and (mode.is_train or not specialization.requests)
        neighbour = (
            None if serves_both else other.specialization.holding(specialization.array_bytes())
        )
    except MemoryBudgetError:
        # These inputs may still fit alone, if all that was kept for other sizes is given up.
        specialization, neighbour = replan(own.specialization, mode, shapes, {}), None
        needed_bytes = specialization.array_bytes()
        arrays = {key: x for key, x in arrays.items() if x._data.nbytes == needed_bytes.get(key)}
    if mode.has_backward:
        check_meanings_kept(networks[True].specialization.network, specialization.network, renewed)
    arena = own.arena
    specialization.check_fits(arena.device.capacity_bytes)

    arena.clear()  # larger arrays may leave it less of the budget than it has now
    grown = BoundNetwork(specialization, arena, arrays)
    if neighbour is None:
        return dict.fromkeys(networks, grown)
    if neighbour.array_bytes() != other.specialization.array_bytes():
        other = BoundNetwork(neighbour, arena, other.arrays | grown.arrays)
    return {mode.is_train: grown, not mode.is_train: other}
