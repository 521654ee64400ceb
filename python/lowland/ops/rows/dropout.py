"""Dropout whose mask is a result, with a bit for each element."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_floats, check_like
from lowland.ops.attention.dropout import _npu_dropout_gen_mask, next_draw
from lowland.ops.declaration import operator


@operator(schema=None)
def npu_dropout_gen_mask(size: Sequence[int], p: float, *, device: Any = None, **options: Any) -> Tensor:
    """From the device's generator."""
    like = torch.empty(0, device="npu" if device is None else device, **options)
    return _npu_dropout_gen_mask(like, size, p, *next_draw(like.device))


def _applied(x: Tensor, mask: Tensor, p: float) -> Tensor:
    check_floats(self=x)
    if not 0 <= p <= 1 or mask.dtype is not torch.uint8 or 8 * mask.numel() < x.numel():
        raise ArgumentError(f"p is {p}; expected 0 to 1, and a uint8 mask with a bit for each of {x.numel()} elements")
    bits = mask.reshape(-1, 1) >> torch.arange(8, dtype=torch.uint8, device=x.device) & 1
    return (x * (0 if p == 1 else 1 / (1 - p))).masked_fill(bits.flatten()[: x.numel()].view(x.shape) == 0, 0)


@operator()
def npu_dropout_do_mask(self: Tensor, mask: Tensor, p: float) -> tuple[Tensor, Tensor]:
    return _applied(self, mask, p), mask.clone()


@operator(schema=None)
def _npu_dropout(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    mask = npu_dropout_gen_mask(self.shape, p, device=self.device)
    return _applied(self, mask, p), mask


@operator()
def npu_dropout_backward(grad_output: Tensor, mask: Tensor, p: float) -> Tensor:
    return _applied(grad_output, mask, p)


@operator(schema=None)
def npu_dropout_with_add_softmax(
    self: Tensor, x1: Tensor, alpha: float, prob: float, dim: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The mask, the softmax of `alpha * self + x1`, and that after dropout."""
    check_floats(self=self, x1=x1)
    shares = (alpha * self.float() + x1).softmax(dim)
    dropped, mask = _npu_dropout(shares, prob)
    return mask, shares.to(self.dtype), dropped.to(self.dtype)


@operator()
def npu_dropout_with_add_softmax_backward(
    grad: Tensor, mask: Tensor, softmax_out: Tensor, alpha: float, prob: float, dim: int
) -> tuple[Tensor, Tensor]:
    check_like("softmax_out", softmax_out, grad)
    slope = _applied(grad.float(), mask, prob)
    found = softmax_out * (slope - (slope * softmax_out).sum(dim, keepdim=True))
    return (alpha * found).to(grad.dtype), found.to(grad.dtype)
