"""Records the ATen operators that some code runs on fake tensors, which have shapes and no memory.

The tracer lies below autocast and autograd, so it sees casts, and composite operators in parts. An
operand that autograd would not follow is detached in the trace, which then needs no grad mode.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from graphc.torch import _operators
from graphc.torch._aliases import DETACH, Alias, Functionalizer, ViewCall
from graphc.torch._trace import (
    Metadata,
    Operation,
    Trace,
    UnsupportedError,
    Value,
    Write,
    leaves,
    replaced,
)

aten = torch.ops.aten

DEVICE_TYPES = ("cpu", "cuda")

_ZEROS = "zeros zeros_like new_zeros empty empty_like new_empty empty_strided new_empty_strided"
# For each operator that fills a new tensor: its arguments -> the number.
_FILLS: dict[str, Callable[[Sequence[Any]], float]] = {
    **dict.fromkeys(_ZEROS.split(), lambda _: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda _: 1),
    **dict.fromkeys(("full", "full_like", "new_full", "scalar_tensor"), lambda x: x[-1]),
}
# Their schemas do not say that they write to the running statistics.
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
_DATA_DEPENDENT = fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """With `only_estimates`, it also takes code whose gradient it would get wrong."""

    def __init__(self, *, only_estimates: bool = False) -> None:
        super().__init__()
        self.module: tuple[str, bool] = "", False  # its path, and whether it is one of torch.nn's
        self._only_estimates = only_estimates
        self._fake_mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
        self._functionalizer = Functionalizer(self._emit)
        self._aliases: dict[int, tuple[Alias, torch.Tensor]] = {}  # which keeps the id in use
        self._inputs: list[tuple[Value, Alias]] = []
        self._serials = count()
        self._layer = ""

    def add_input(self, tensor: torch.Tensor, name: str, metadata: Metadata) -> torch.Tensor:
        """A fake tensor that stands for this one."""
        with _disable_current_modes(), self._fake_mode, torch.set_grad_enabled(True):
            if tensor.is_leaf:
                fake = metadata.empty().requires_grad_(tensor.requires_grad)
            else:  # autograd lets only such a tensor be written to
                fake = _Computed.apply(torch.empty((), device="cpu", requires_grad=True), metadata)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        value = Value(metadata, tensor.requires_grad, name, is_parameter=is_parameter)
        self._inputs.append((value, self._bind(fake, Alias(value, metadata))))
        return fake

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Hides the fake tensors from the caller's modes, hooks and cache of autocast weights."""
        caches = torch.is_autocast_cache_enabled()
        attends_narrowly = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
        torch.set_autocast_cache_enabled(False)
        torch.autograd._enable_record_function(False)  # a profile would show them as work done
        # Otherwise attention's products would be float32, amid those of bfloat16.
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
        try:
            with _disable_current_modes(), saved_tensors_hooks(_drop, _drop), self._fake_mode, self:
                yield
        except _DATA_DEPENDENT as error:
            raise UnsupportedError(f"{error.func} depends on a tensor's elements") from None
        except fake_tensor.UnsupportedOperatorException as error:
            raise UnsupportedError(f"{error.func} has no shape rule") from None
        finally:
            torch.set_autocast_cache_enabled(caches)
            torch.autograd._enable_record_function(True)
            torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(attends_narrowly)

    def checkpointing(self) -> Any:
        """Marks a region as `torch.utils.checkpoint` does, by hooks of its own."""
        return saved_tensors_hooks(lambda _: None, _drop)

    def check_history(self, tensor: torch.Tensor) -> None:
        """Raises if autograd has recorded a gradient for the tensor that the trace lacks."""
        value = self._functionalizer.read(self._alias(tensor))
        if torch.is_grad_enabled() and tensor.requires_grad and not value.requires_grad:
            raise UnsupportedError("it has a gradient of its own")

    def finish(self, results: Sequence[torch.Tensor]) -> Trace:
        outputs = []
        for tensor in results:
            base, taken = self._functionalizer.output(self._alias(tensor))
            given = next((value for value, alias in self._inputs if alias is base), None)
            if given is None and not tensor.requires_grad and taken.base.requires_grad:
                taken = taken._replace(views=[*taken.views, DETACH])
            outputs.append(taken._replace(base=given or taken.base))
        writes = [
            Write(value, alias.value, alias.has_recorded_write)
            for value, alias in self._inputs
            if alias.value is not value
        ]
        return Trace([value for value, _ in self._inputs], outputs, writes)

    def __torch_dispatch__(
        self,
        function: Any,
        types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords, name = keywords or {}, function.overloadpacket.__name__
        if function.namespace == "prim":  # a question about a tensor, such as its device
            return function(*arguments, **keywords)
        if not self._only_estimates and (function.namespace != "aten" or _is_in_custom_function()):
            raise UnsupportedError("it is a custom operator")
        path, is_standard = self.module
        self._layer = path if path and is_standard else f"{path}.{name.strip('_')}".lstrip(".")
        if name in _SPLITS:
            with self:
                return _SPLITS[name](*arguments, **keywords)
        before = Metadata.of(arguments[0]) if torch.Tag.inplace_view in function.tags else None
        result = function(*arguments, **keywords)
        tensors = leaves([result], torch.Tensor)
        if not all(isinstance(x, fake_tensor.FakeTensor) and is_plain(x) for x in tensors):
            raise UnsupportedError("its result is not a plain tensor")
        if name in _FILLS and function._overloadname in ("default", "memory_format"):
            self._fill(result, _FILLS[name](arguments))
        elif name == "lift_fresh":
            self._lift(result, arguments[0])
        elif name in _BATCH_NORMS:
            self._batch_norm(function, arguments, result)
        elif function is aten.cat.default:
            self._call(function, (_parts(arguments[0], result), *arguments[1:]), keywords, result)
        elif name == "_unsafe_view":
            self._view(aten.view.default, arguments, keywords, result, None)
        elif before or function.is_view:
            self._view(function, arguments, keywords, result, before)
        elif function._schema.is_mutable:
            self._write(function, arguments, keywords)
        elif not function._schema.returns or name.startswith("batch_norm_"):
            raise UnsupportedError("it has a side effect")
        else:
            self._call(function, arguments, keywords, result)
        return result

    def _call(
        self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], result: Any
    ) -> None:
        tensors = leaves([result], torch.Tensor)
        operands = (replaced(x, torch.Tensor, self._operand) for x in (arguments, keywords))
        values = self._record(function, [*map(Metadata.of, tensors)], *operands)
        for tensor, value in zip(tensors, values, strict=True):
            self._bind(tensor, Alias(value, value.metadata))

    def _fill(self, result: torch.Tensor, number: float) -> None:
        metadata = Metadata.of(result)
        value = self._emit(_operators.filled, metadata, metadata, number)
        self._bind(result, Alias(value, metadata))

    def _lift(self, result: torch.Tensor, content: torch.Tensor) -> None:
        """For `torch.tensor`, and for the number in `x[0] = 1`."""
        if isinstance(content, fake_tensor.FakeTensor):
            self._bind(result, self._alias(content))
        elif content.numel() == 1:
            with _disable_current_modes():
                self._fill(result, content.item())
        else:
            value = self._emit(_operators.literal, Metadata.of(result), content)
            self._bind(result, Alias(value, value.metadata))

    def _batch_norm(self, function: Any, arguments: Sequence[Any], result: Any) -> None:
        x, weight, bias, mean, variance, is_training, momentum, eps = arguments
        states = (None, None) if is_training else (mean, variance)
        self._call(function, (x, weight, bias, *states, is_training, momentum, eps), {}, result)
        for state, update in (
            (mean, _operators.running_mean),
            (variance, _operators.running_variance),
        ):
            if is_training and state is not None:
                operands = map(self._operand, (state, x))
                value = self._emit(update, Metadata.of(state).dense(), *operands, momentum)
                value.requires_grad = False
                self._functionalizer.write(self._alias(state), value, is_recorded=False)

    def _view(
        self,
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        result: Any,
        before: Metadata | None,
    ) -> None:
        """An operator that changes a tensor's shape in place has what it was `before`."""
        parent, metadata = self._alias(arguments[0]), Metadata.of(result)
        name = function.overloadpacket.__name__
        if before and any(parent is alias for _, alias in self._inputs):
            raise UnsupportedError("it changes the shape of an input")
        if name == "as_strided_" and before and before.shape == metadata.shape:
            # Adaptive pooling marks its result as channels-last in this way.
            if len(arguments) > 3 or not before.has_strides(metadata.strides):
                raise UnsupportedError("it depends on how a tensor lies in memory")
            view = ViewCall(aten.alias.default)
        elif name.startswith(("as_strided", "resize", "set_", "_reshape_alias")):
            raise UnsupportedError("it depends on how a tensor lies in memory")
        elif function is aten.view.dtype and metadata.dtype is not parent.metadata.dtype:
            raise UnsupportedError("it reads a tensor's bits as another type")
        elif name.startswith("detach"):
            view = DETACH
        else:
            view = ViewCall(
                _out_of_place(function) if before else function, arguments[1:], keywords
            )
        if view is not DETACH and not self._is_recording():
            parent = self._functionalizer.view(parent, DETACH, parent.metadata)
        self._bind(result, self._functionalizer.view(parent, view, metadata))

    def _write(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        pure, keywords = _out_of_place(function), dict(keywords)
        outs = [keywords.pop(x.name) for x in function._schema.arguments if x.is_out]
        destination = (outs or arguments)[0]
        if self._alias(destination).metadata.shape != destination.shape:
            raise UnsupportedError("it resizes a tensor")
        omitted = function._schema.arguments[len(arguments) :]  # `pure` may lack their defaults
        arguments = *arguments, *(x.default_value for x in omitted if not x.kwarg_only)
        metadata = Metadata.of(pure(*arguments, **keywords))
        if outs and metadata.dtype != destination.dtype:
            raise UnsupportedError("the type of `out` may decide what it computes in")
        operands = (replaced(x, torch.Tensor, self._operand) for x in (arguments, keywords))
        (value,) = self._record(pure, [metadata], *operands)
        if metadata.dtype != destination.dtype:
            metadata = metadata._replace(dtype=destination.dtype)
            value = self._emit(aten._to_copy.default, metadata, value, dtype=metadata.dtype)
        is_recorded = self._is_recording()
        self._functionalizer.write(self._alias(destination), value, is_recorded=is_recorded)

    def _is_recording(self) -> bool:
        return bool(torch.is_grad_enabled()) or _is_in_custom_function()

    def _operand(self, tensor: torch.Tensor) -> Value:
        value = self._functionalizer.read(self._alias(tensor))
        is_followed = (torch.is_grad_enabled() and tensor.requires_grad) or _is_in_custom_function()
        return value if is_followed else self._functionalizer.detached(value)

    def _alias(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) not in self._aliases:
            if not self._only_estimates:
                raise UnsupportedError("it reads a tensor that is not among its arguments")
            value = Value(Metadata.of(tensor), False, self._layer)
            self._inputs.append((value, self._bind(tensor, Alias(value, value.metadata))))
        return self._aliases[id(tensor)][0]

    def _bind(self, tensor: torch.Tensor, alias: Alias) -> Alias:
        self._aliases[id(tensor)] = alias, tensor
        return alias

    def _emit(
        self, function: Callable[..., Any], metadata: Metadata, *arguments: Any, **keywords: Any
    ) -> Value:
        return self._record(function, [metadata], arguments, keywords)[0]

    def _record(
        self,
        function: Callable[..., Any],
        results: Sequence[Metadata],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> list[Value]:
        hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
        checkpoint = hooks[0] if hooks and hooks[0] is not _drop else None
        operation = Operation(
            next(self._serials), function, arguments, keywords, self._layer, checkpoint
        )
        is_followed = function is not DETACH.function and any(
            x.requires_grad for x in operation.operands
        )
        for metadata in results:
            has_gradient = metadata.dtype.is_floating_point or metadata.dtype.is_complex
            value = Value(metadata, is_followed and has_gradient, self._layer, operation)
            operation.results.append(value)
        return operation.results


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Gives a tensor that has a history and any strides, and is no view."""

    @staticmethod
    def forward(_: object, leaf: torch.Tensor, metadata: Metadata) -> torch.Tensor:
        return metadata.empty()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is only elements in memory."""
    return (
        tensor.layout is torch.strided
        and tensor.device.type in DEVICE_TYPES
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    )


def _parts(parts: Sequence[torch.Tensor], result: torch.Tensor) -> Sequence[torch.Tensor]:
    """Those that matter to a concat. A language model's cache of keys starts as an empty one."""
    kept = [x for x in parts if x.numel() or x.requires_grad]
    return kept if any(x.dtype is result.dtype for x in kept) else parts


def _drop(_: object) -> None:
    """Fake tensors have no backward pass to be saved for."""


def _is_in_custom_function() -> bool:
    """The forward method of an `autograd.Function` runs with both kinds of autograd off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


@cache
def _out_of_place(function: Any) -> Any:
    """As `add` is to `add_`, and to `add` with `out=`."""

    def parameters(overload: Any) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in overload._schema.arguments if not x.is_out]

    name = function.overloadpacket.__name__
    stem = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packets = [getattr(aten, x) for x in (stem, f"{stem}_functional") if hasattr(aten, x)]
    for overload in (getattr(packet, x) for packet in packets for x in packet.overloads()):
        schema = overload._schema
        gives_tensor = [str(x.type) for x in schema.returns] == ["Tensor"]
        if gives_tensor and not schema.is_mutable and parameters(overload) == parameters(function):
            return overload
    raise UnsupportedError("it works only in place")


def _split_with_sizes(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    starts = [sum(sizes[:n]) for n in range(len(sizes))]
    return [
        aten.slice.Tensor(x, dim, at, at + size) for at, size in zip(starts, sizes, strict=True)
    ]


def _split(x: torch.Tensor, size: int, dim: int = 0) -> list[torch.Tensor]:
    starts = range(0, x.shape[dim], size) if x.shape[dim] else [0]
    return [aten.slice.Tensor(x, dim, start, start + size) for start in starts]


def _unbind(x: torch.Tensor, dim: int = 0) -> list[torch.Tensor]:
    return [aten.select.int(x, dim, index) for index in range(x.shape[dim])]


# These give several views, and an alias is one.
_SPLITS: dict[str, Callable[..., list[torch.Tensor]]] = {
    "split": _split,
    "unsafe_split": _split,
    "split_with_sizes": _split_with_sizes,
    "unsafe_split_with_sizes": _split_with_sizes,
    "unbind": _unbind,
}
