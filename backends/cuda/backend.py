"""The CUDA back end's entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from backends.backend import Code, Routine, Task
from backends.cuda.direct import lower_map
from backends.cuda.driver import Gpu
from backends.cuda.gemm import lower_convolution, lower_weight_gradient
from backends.cuda.installation import dotted
from backends.cuda.launches import Kernel, Launch, LoweringContext, Tile
from backends.cuda.roi_pool import lower_roi_pool
from backends.cuda.routine import GraphRoutine
from backends.cuda.windows import (
    is_depthwise,
    lower_depthwise,
    lower_depthwise_weight_gradient,
    lower_pooling,
)
from backends.devices import Device, Memory, address_of
from backends.errors import DeviceError
from backends.instructions import (
    Convolve,
    Instruction,
    Map,
    Pool,
    PoolGradient,
    RoiPool,
    WeightGradient,
)
from backends.splitting import sharing_scratch, split_by_weight


@dataclass(frozen=True)
class CudaBackend:
    uses_tensor_cores: bool = False
    tile: Tile | None = None  # for tuning: 64 or 128 rows, by 16, 32 or 64 columns
    weight_block_bytes: int = 32 * 2**20  # how much of a weight is copied into scratch at a time

    def scratch_bytes(self, instruction: Instruction) -> int:
        if isinstance(instruction, Map) and not instruction.epilogue.reduced_axes:
            return 0
        return self._lower(Task(instruction, 0, 0), {}).scratch_bytes

    def check_device(self, device: Device) -> None:
        assert isinstance(device, Gpu)
        if self.uses_tensor_cores and device.capability < 80:
            raise DeviceError(
                f"it has compute capability {dotted(device.capability)}, and TF32 needs compute "
                "capability 8.0 or later. Leave tf32 off."
            )

    def assemble(self, tasks: Sequence[Task]) -> Code:
        return _Code(self, tasks)

    def listing(self, tasks: Sequence[Task]) -> str:
        return "\n".join(f"// {name}\n{source}" for name, source in self.kernels(tasks))

    def kernels(self, tasks: Sequence[Task]) -> list[Kernel]:
        """Every kernel that the tasks need if their buffers are aligned, once each."""
        return list(dict.fromkeys(launch.kernel for launch in self.launches(tasks, {})))

    def launches(self, tasks: Sequence[Task], addresses: Mapping[str, int]) -> list[Launch]:
        launches = []
        for task in tasks:
            context = self._lower(task, addresses)
            assert context.scratch_bytes <= task.scratch_bytes
            launches += context.launches
        return launches

    def _lower(self, task: Task, addresses: Mapping[str, int]) -> LoweringContext:
        instruction = task.instruction
        context = LoweringContext(
            instruction.dtype,
            self.uses_tensor_cores,
            task.scratch_offset_bytes,
            addresses,
            self.tile,
        )
        pieces = [instruction]
        if isinstance(instruction, Convolve | WeightGradient) and _copies_weight(instruction):
            pieces = split_by_weight(instruction, self.weight_block_bytes, context.reserve)
        for piece in sharing_scratch(context, pieces):
            _lower_piece(context, piece)
        return context


@dataclass(frozen=True)
class _Code:
    backend: CudaBackend
    tasks: Sequence[Task]

    def link(self, buffers: Mapping[str, Memory], device: Device) -> Routine:
        assert isinstance(device, Gpu)
        addresses = {name: address_of(memory) for name, memory in buffers.items()}
        return GraphRoutine(device, self.backend.launches(self.tasks, addresses), buffers)


def _copies_weight(instruction: Convolve | WeightGradient) -> bool:
    """Whether the weight, or its gradient, passes through scratch."""
    if isinstance(instruction, Convolve):
        return prod(instruction.window.kernel) > 1
    return not instruction.epilogue.only_stores


def _lower_piece(context: LoweringContext, instruction: Instruction) -> None:
    match instruction:
        case Map():
            lower_map(context, instruction.epilogue)
        case Convolve() if is_depthwise(instruction):
            lower_depthwise(context, instruction)
        case Convolve():
            lower_convolution(context, instruction)
        case WeightGradient() if is_depthwise(instruction):
            lower_depthwise_weight_gradient(context, instruction)
        case WeightGradient():
            lower_weight_gradient(context, instruction)
        case Pool() | PoolGradient():
            lower_pooling(context, instruction)
        case RoiPool():
            lower_roi_pool(context, instruction)
