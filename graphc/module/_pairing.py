"""Says which of a batch's arrays is which input, and which label belongs to which output."""

from collections.abc import Collection, Sequence
from typing import Any

from graphc._frontend.network.layers import Entry, walk
from graphc.io._basics import Descriptions


def by_own_names(
    arrays: Sequence[Any], described: Descriptions | None, known: Collection[str]
) -> dict[str, Any] | None:
    """The arrays by the batch's own names, if those are a subset or a superset of `known`."""
    own = [description[0] for description in described or ()]
    is_named = len(set(own)) == len(own) == len(arrays)
    if is_named and known and (set(own) <= set(known) or set(known) <= set(own)):
        return dict(zip(own, arrays, strict=True))
    return None


def label_of_each_output(outputs: Sequence[Entry], labels: Collection[str]) -> dict[str, str]:
    """The name of the label of each output that depends on exactly one."""
    found: dict[str, str] = {}
    for output in outputs if len(labels) > 1 else ():
        used = [x.name for x in walk([output]) if x.operator is None and x.name in labels]
        if len(used) == 1:
            found[output.name] = used[0]
    return found
