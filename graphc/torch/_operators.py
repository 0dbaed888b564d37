"""Operators that traces need and ATen lacks. These are their meanings, which PyTorch can run."""

import torch

from graphc.torch._trace import Metadata


def filled(metadata: Metadata, number: float) -> torch.Tensor:
    """Stands for `zeros_like` and its kin, which would seem to read a tensor."""
    return metadata.dense().empty().fill_(number)


def literal(content: torch.Tensor) -> torch.Tensor:
    return content.clone()


def with_data(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """The elements of `new`, whose gradient goes to `old`: a write that autograd does not see."""
    result = old.clone()
    result.detach().copy_(new)
    return result


@torch.no_grad()  # type: ignore[untyped-decorator]
def running_mean(state: torch.Tensor, x: torch.Tensor, momentum: float) -> torch.Tensor:
    return state * (1 - momentum) + _by_channel(x, state).mean(1) * momentum


@torch.no_grad()  # type: ignore[untyped-decorator]
def running_variance(state: torch.Tensor, x: torch.Tensor, momentum: float) -> torch.Tensor:
    return state * (1 - momentum) + _by_channel(x, state).var(1) * momentum


def _by_channel(x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    return x.transpose(0, 1).reshape(len(state), -1).to(state.dtype)
