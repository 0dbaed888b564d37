"""The tensors that calls keep for their backward passes.

graphc computes more from its inputs again than PyTorch does, so a write that is harmless in eager
PyTorch may spoil one. Compiled code announces its writes, and whoever keeps such a tensor copies it
first. Other writes can only be noticed afterwards.
"""

import weakref
from collections.abc import Collection

import torch

from graphc._ir.primitives.boundary import ArrayKey, Role
from graphc._support.concurrency import cached_property, lock_of
from graphc.torch._compiled import Arrays
from graphc.torch._trace import Metadata


class SavedTensors:
    def __init__(self, inputs: Arrays, outputs: Arrays) -> None:
        # A tensor's history may come to include this call, and such a cycle would never be freed.
        self.inputs = {key: x.detach() if x.grad_fn else x for key, x in inputs.items()}
        self.outputs = {key: x.detach() for key, x in outputs.items()}
        self._versions = {key: _version(x) for key, x in (self.inputs | self.outputs).items()}
        with lock_of(SavedTensors):
            _live.add(self)

    def changed(self) -> set[ArrayKey]:
        tensors = self.inputs | self.outputs
        return {key for key, tensor in tensors.items() if _version(tensor) != self._versions[key]}

    @cached_property
    def _by_storage(self) -> dict[int, list[ArrayKey]]:
        keys: dict[int, list[ArrayKey]] = {}
        for key, tensor in self.inputs.items():
            if key.role is Role.ARGUMENT:
                keys.setdefault(_storage(tensor), []).append(key)
        return keys

    def copy_from(self, storages: set[int]) -> None:
        for storage in storages & self._by_storage.keys():
            for key in self._by_storage.pop(storage):
                if _version(self.inputs[key]) == self._versions[key]:  # or else it is too late
                    self.inputs[key] = _copy(self.inputs[key])
                    self._versions[key] = _version(self.inputs[key])


_live = weakref.WeakSet[SavedTensors]()


def preserve(tensors: Collection[torch.Tensor]) -> None:
    """Call it before writing to these."""
    if tensors and _live:
        storages = set(map(_storage, tensors))
        with lock_of(SavedTensors):
            for saved in _live:
                saved.copy_from(storages)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With its gaps and its repeats, since kernels are made for its strides."""
    metadata = Metadata.of(tensor)
    memory = tensor.detach().as_strided((metadata.span,), (1,)).clone()
    return memory.as_strided(metadata.shape, metadata.strides)


def _version(tensor: torch.Tensor) -> object:
    """Assigning to `.data` moves no counter, and kernels check no bounds."""
    writes = None if tensor.is_inference() else tensor._version
    return writes, tensor.shape, tensor.stride(), tensor.dtype, tensor.device
