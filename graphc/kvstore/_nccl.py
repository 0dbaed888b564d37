"""Has the ranks agree on whether NCCL sums their gradients, and connects them if so."""

import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from graphc._runtime.devices import Communicator, DeviceError, communicator_for
from graphc.base import MXNetError
from graphc.context import Context

_SWITCH = "GRAPHC_NCCL"


class _Offer(NamedTuple):
    is_wanted: bool = True
    problem: str = ""
    card: str = ""
    unique_id: object = None


def connect(
    context: Context, rank: int, gather: Callable[[str, Any], list[Any]]
) -> Communicator | None:
    """All ranks call it, and all or none get a communicator.

    NCCL would wait for ever for a rank that stays away, so each first says whether it can come.
    """
    communicator, offer = _offer(context, rank)
    offers: list[_Offer] = gather("is looking for NCCL", offer)
    if not all(x.is_wanted for x in offers):
        return None
    if problem := _first_problem(offers):
        warnings.warn(
            f"Gradients are summed through the host, which is slower than NCCL. {problem}",
            stacklevel=2,
        )
        return None
    assert communicator
    try:
        communicator.join(offers[0].unique_id, rank, len(offers))
    except (RuntimeError, MemoryError) as error:
        # The others may still be waiting inside NCCL, where only the end of the job reaches them.
        raise MXNetError(
            f"Rank {rank} cannot start NCCL on {context}: {error}. NCCL_DEBUG=WARN shows why, "
            f"and {_SWITCH}=0 sums the gradients through the host."
        ) from error
    return communicator


def _offer(context: Context, rank: int) -> tuple[Communicator | None, _Offer]:
    if os.environ.get(_SWITCH) == "0":
        return None, _Offer(is_wanted=False)
    if context.device_type != "gpu":
        return None, _Offer(problem=f"it trains on {context}.")
    try:
        communicator = communicator_for(context)
        unique_id = None if rank else communicator.unique_id()
    except (DeviceError, ImportError, RuntimeError, MemoryError) as error:
        return None, _Offer(problem=str(error))
    return communicator, _Offer(card=communicator.card, unique_id=unique_id)


def _first_problem(offers: list[_Offer]) -> str | None:
    owners: dict[str, int] = {}
    for rank, offer in enumerate(offers):
        if offer.problem:
            return f"Rank {rank} cannot use it: {offer.problem}"
        if (owner := owners.setdefault(offer.card, rank)) != rank:
            return (
                f"Ranks {owner} and {rank} share the card {offer.card}. "
                "Give each its own, as in mx.gpu(store.rank % mx.context.num_gpus())."
            )
    return None
