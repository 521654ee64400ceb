"""Keeps autocast out of the operators, which choose their own precision."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


def without_autocast(function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Result:
    for kind in ("npu", "cpu", "cuda"):  # an operator may work on an npu tensor's memory under the other label
        if torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                return without_autocast(function, *arguments, **keywords)
    return function(*arguments, **keywords)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, of matrices or batches of them, with a backward pass that autocast does not reach either."""
    is_tracked = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    # These three need rules that the function below lacks.
    is_transformed = torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    is_plain = not is_tracked or is_transformed or torch.jit.is_tracing() or left.is_meta
    return without_autocast(torch.matmul if is_plain else _Matmul.apply, left, right)


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return left @ right

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), needed = context.saved_tensors, context.needs_input_grad
        with torch.autocast(slope.device.type, enabled=False):
            return (
                (slope @ right.mT).sum_to_size(left.shape) if needed[0] else None,
                (left.mT @ slope).sum_to_size(right.shape) if needed[1] else None,
            )
