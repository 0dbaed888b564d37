"""Records how a mixed-precision plan divides its arena between types, and why."""

from collections import Counter
from collections.abc import Iterable, Sequence

from graphc._compiler.executable import Executable
from graphc._ir.primitives.roots import FusionRoot
from graphc._reports.document import PrecisionRecord, ReasonRecord, RegionRecord, TensorRecord
from planner.packing import Block, live_sizes


def is_mixed_precision(executable: Executable) -> bool:
    """False where the switch has no effect, as in a float64 network or one with no product."""
    fused = executable.fused
    roots = (x.root.primitive for x in fused.groups if x.root and x.root.dtype == "float32")
    has_product = any(isinstance(x, FusionRoot) and x.is_product for x in roots)
    return bool(fused.precision.narrowed) or (fused.precision.rounds_operands and has_product)


def record_precision(
    regions: Sequence[RegionRecord],
    tensors: Sequence[TensorRecord],
    at_peak: Iterable[tuple[TensorRecord, int]],
) -> PrecisionRecord:
    """`at_peak` has the size of each live region, with the tensor that it is counted under."""
    bytes_by_dtype = Counter({"bfloat16": 0, "float32": 0})
    for tensor, size_bytes in at_peak:
        if tensor["dtype"]:
            bytes_by_dtype[tensor["dtype"]] += size_bytes
    return PrecisionRecord(bytes_by_dtype=dict(bytes_by_dtype), reasons=_reasons(regions, tensors))


def _reasons(
    regions: Sequence[RegionRecord], tensors: Sequence[TensorRecord]
) -> list[ReasonRecord]:
    """Sizes come from regions: a sum over tensors would count a concat and its members too."""
    found: dict[str, dict[int, list[int]]] = {}  # tensors by reason, and then by region
    for index, region in enumerate(regions):
        for number in region["members"]:
            if reason := tensors[number].get("why_float32"):
                found.setdefault(reason, {}).setdefault(index, []).append(number)
    records = []
    for reason, by_region in found.items():
        holders = (regions[index] for index in by_region)
        live = live_sizes([Block(x["start"], x["end"], x["size_bytes"]) for x in holders])
        numbers = [number for members in by_region.values() for number in members]
        numbers.sort(key=lambda number: -tensors[number]["size_bytes"])
        records.append(ReasonRecord(reason=reason, size_bytes=max(live), tensors=numbers))
    return sorted(records, key=lambda record: -record["size_bytes"])
