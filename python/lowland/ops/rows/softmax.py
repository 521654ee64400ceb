"""Softmax of attention's scores, for programs that make the scores themselves."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_axes, check_floats, check_like, dense, padded
from lowland.ops.declaration import operator
from lowland.tracers import is_tracked, is_watched, needs_formula

tl: Any = lowland.language

_WIDEST_TILE = 1 << 14
_HIDDEN_SCORE = -1e4  # as on Ascend, so a row that is all hidden gets equal shares


@jit
def _softmax_rows(
    out: Any,
    x: Any,
    slope: Any,
    mask: Any,
    strides: Any,
    shape: Any,
    scale: Any,
    hidden_score: Any,
    PADDED: tl.constexpr,
) -> None:
    """With a `slope`, x is the forward pass's result and `out` gets the gradient."""
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, PADDED)
    heads, queries, keys = shape
    at, inside = row * keys + column, column < keys
    start = row // queries // heads * strides[0] + row // queries % heads * strides[1] + row % queries * strides[2]
    hidden, values = tl.load(mask + start + column, inside, 0) != 0, tl.load(x + at, inside, 0).to(tl.float32)
    if slope is None:
        scores = tl.where(inside, tl.where(hidden, hidden_score, values * scale), float("-inf"))
        weights = tl.exp(scores - tl.max(scores, 0))
        tl.store(out + at, weights / tl.sum(weights, 0), inside)
    else:
        slopes = tl.load(slope + at, inside, 0).to(tl.float32)
        tl.store(out + at, tl.where(hidden, 0.0, scale * values * (slopes - tl.sum(slopes * values, 0))), inside)


def _launch(x: Tensor, slope: Tensor | None, mask: Tensor, scale: float) -> Tensor:
    out, shape = x.new_empty(x.shape), tuple(x.shape[1:])
    mask = dense(mask.expand(*mask.shape[:-1], shape[2])).expand(x.shape)
    launch = _softmax_rows[(x.shape[:3].numel(),)]
    launch(out, dense(x), slope, mask, mask.stride()[:3], shape, float(scale), _HIDDEN_SCORE, padded(shape[2]))
    return out


def _fits_kernel(x: Tensor) -> bool:
    return x.numel() > 0 and x.shape[3] <= _WIDEST_TILE


def _gradient(slope: Tensor, y: Tensor, mask: Tensor, scale: float) -> Tensor:
    if not is_watched(slope, y, mask) and _fits_kernel(y):
        return _launch(y, dense(slope), mask, scale)
    slope = slope.float()
    return (scale * (slope - (slope * y).sum(-1, keepdim=True)) * y).masked_fill(mask, 0).to(y.dtype)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        context.save_for_backward(out := _launch(x, None, mask, scale), mask)
        context.scale = scale
        return out

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        y, mask = context.saved_tensors
        return _gradient(slope, y, mask, context.scale), None, None


def _check_broadcasts(name: str, tensor: Tensor, x: Tensor) -> None:
    if tensor.dim() > x.dim() or any(a not in (1, b) for a, b in zip(tensor.shape[::-1], x.shape[::-1], strict=False)):
        raise ArgumentError(f"{name} of shape {list(tensor.shape)} does not broadcast to {list(x.shape)}")


def _mask_for(x: Tensor, mask: Tensor, is_causal: bool) -> Tensor:
    check_floats(x=x)
    check_axes("x", x, 4)
    _check_broadcasts("mask", mask, x)
    return x.new_ones(x.shape[2:], dtype=torch.bool).triu(1) if is_causal else mask.bool()


@operator()
def npu_scaled_masked_softmax(x: Tensor, mask: Tensor, scale: float = 1.0, fixed_triu_mask: bool = False) -> Tensor:
    """Softmax of `x * scale`, with -10000 where `mask` is true or, with `fixed_triu_mask`, above the diagonal."""
    mask = _mask_for(x, mask, fixed_triu_mask)
    if needs_formula(x, mask) or not _fits_kernel(x):
        return (x.float() * scale).masked_fill(mask, _HIDDEN_SCORE).softmax(-1).to(x.dtype)
    return _Softmax.apply(x, mask, scale) if is_tracked(x) else _launch(x, None, mask, scale)


@operator()
def npu_scaled_masked_softmax_backward(
    y_grad: Tensor, y: Tensor, mask: Tensor, scale: float, fixed_triu_mask: bool
) -> Tensor:
    check_like("y_grad", y_grad, y)
    return _gradient(y_grad, y, _mask_for(y, mask, fixed_triu_mask), scale)


@operator()
def npu_masked_softmax_with_rel_pos_bias(
    x: Tensor,
    atten_mask: Tensor | None,
    relative_pos_bias: Tensor,
    scale_value: float = 1.0,
    inner_precision_mode: int = 0,
) -> Tensor:
    """Softmax of `x * scale_value + atten_mask + relative_pos_bias`, for scores of batch, window, head, query, key."""
    check_floats(x=x, relative_pos_bias=relative_pos_bias)
    check_axes("x", x, 4, 5)
    scores = x.float() * scale_value
    if atten_mask is not None:
        windows = atten_mask[:, None] if atten_mask.dim() == 3 else atten_mask
        if x.dim() == 4 and windows.dim() >= 4 and windows.shape[-4] and x.shape[0] % windows.shape[-4] == 0:
            scores = scores.unflatten(0, (-1, windows.shape[-4]))
        _check_broadcasts("atten_mask", windows, scores)
        scores = scores + windows
    _check_broadcasts("relative_pos_bias", relative_pos_bias, scores)
    return (scores + relative_pos_bias).softmax(-1).to(x.dtype).reshape(x.shape)
