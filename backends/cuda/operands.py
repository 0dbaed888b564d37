"""Writes the operands of a matrix product as C++ structs, for kernels/loaders.cuh.

A loader keeps each view's offset in two parts and adds them, so these structs read at offsets
where a prologue's struct reads at coordinates.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from backends.cuda.formulas import Lanes, StructWriter, block, vector_type
from backends.cuda.launches import LoweringContext
from backends.cuda.params import Constant, Struct
from backends.dtypes import item_bytes
from backends.formula import Formula, Function
from backends.instructions import Operand, Prologue, Scalar
from backends.sizes import capacity
from backends.views import View

_REGISTER_BYTES = 4  # and the least that cp.async moves
_REGISTERS_TO_LOCATE = 4  # about how many hold the place of one vector
_ZERO = Scalar(0.0)


class GemmOperand(NamedTuple):
    prologue: Prologue
    lanes: Lanes
    is_k_major: bool  # whether the lanes run along K
    # K's axes from outermost to innermost, if a kernel can treat them as one where strides allow.
    k_axes: Sequence[int] = ()


def operand_struct(context: LoweringContext, operand: GemmOperand, panel_dtype: str) -> Struct:
    prologue = operand.prologue
    writer = StructWriter(context, prologue.shape, operand.lanes)
    without_relu = _without_relu(prologue) if panel_dtype == "bfloat16" else None
    fields, offsets, reads = [], [], []
    for number, source in enumerate(prologue.operands):
        name = f"operand{number}"
        if isinstance(source, Scalar):
            continue
        is_paired = _is_paired(writer, source)
        fields.append(f"{'Pairs<lanes>' if is_paired else vector_type(source)} {name};")
        if not isinstance(source, View):
            reads.append(writer.read(name, source))
            continue
        offset, step = writer.offset(name, source.strides, "Offset")
        offsets.append(f"offsets[{number}] = {offset};")
        if not writer.is_common(source):
            function = f"load{'_pairs' * is_paired}<lanes, {writer.access_width(source)}>"
            address = writer.address(name, source, f"Index(offsets[{number}])")
            reads.append(f"inputs.{name} = {function}({address}, {step});")
    methods = [
        f"{block('struct Inputs', fields)};",
        "using Offsets = Vector<count, Offset>;",
        block(
            f"DEVICE Offsets offsets({writer.coords}) const",
            ["Offsets offsets{};", *offsets, "return offsets;"],
        ),
        block(
            f"DEVICE void read_varying(Inputs& inputs, {writer.coords}, Offsets offsets) const",
            reads,
        ),
        writer.reading_common(prologue.operands),
        writer.computing_prologue(without_relu or prologue),
    ]
    if copy_bytes := _copy_bytes(writer, operand, panel_dtype):
        assert prologue.view
        address = writer.address("operand0", prologue.view, "Index(offsets[0])")
        methods.append(block("DEVICE auto address(Offsets offsets) const", [f"return {address};"]))
    constants = {
        "rank": len(prologue.shape),
        "count": len(prologue.operands),
        "axis": operand.lanes.axis,
        "is_k_major": operand.is_k_major,
        "flat_axis": _flat_axis(operand),
        "copy_bytes": copy_bytes,
        "leaves_relu": without_relu is not None,
    }
    members = writer.members | {name: Constant(value) for name, value in constants.items()}
    return Struct(members, "\n".join(methods))


def vector_registers(context: LoweringContext, operand: GemmOperand) -> int:
    """About how many registers a loader needs for each of its vectors."""
    writer = StructWriter(context, operand.prologue.shape, operand.lanes)
    sources = [x for x in operand.prologue.operands if not isinstance(x, Scalar)]
    lane_bytes = sum(
        item_bytes("bfloat16") if _is_paired(writer, x) else _REGISTER_BYTES
        for x in sources
        if not writer.is_common(x)
    )
    return _REGISTERS_TO_LOCATE + lane_bytes * operand.lanes.width // _REGISTER_BYTES


def _without_relu(prologue: Prologue) -> Prologue | None:
    """If its last step is a ReLU, the rest. A panel can rectify as it rounds to bfloat16."""
    formula = prologue.formula
    if not formula.steps or formula.results != (formula.inputs + len(formula.steps) - 1,):
        return None
    match formula.steps[-1]:
        case Function.MAXIMUM, (value, bound) if prologue.operands[bound : bound + 1] == (_ZERO,):
            return replace(prologue, formula=Formula(formula.inputs, formula.steps[:-1], (value,)))
    return None


def _is_paired(writer: StructWriter, source: Operand) -> bool:
    if not isinstance(source, View) or writer.is_common(source):
        return False
    return source.dtype == "bfloat16" and writer.access_width(source) > 1


def _copy_bytes(writer: StructWriter, operand: GemmOperand, panel_dtype: str) -> int:
    """The size of each asynchronous copy, or 0 if the operand has to pass through registers."""
    view, (axis, width) = operand.prologue.view, operand.lanes
    if view is None or view.dtype != panel_dtype or (width > 1 and view.strides[axis] != 1):
        return 0
    size_bytes = writer.access_width(view) * view.item_bytes
    return size_bytes if size_bytes >= _REGISTER_BYTES else 0


def _flat_axis(operand: GemmOperand) -> int:
    """The axis whose stride leads through the whole of K in every view, or -1 if there is none."""
    prologue, axes = operand.prologue, operand.k_axes
    is_flat = all(
        isinstance(x, Scalar)
        or (isinstance(x, View) and len(x.broadcast(prologue.shape).runs(axes)) <= 1)
        for x in prologue.operands
    )
    if not axes or not is_flat:
        return -1
    return next((axis for axis in reversed(axes) if capacity(prologue.shape[axis]) > 1), axes[-1])
