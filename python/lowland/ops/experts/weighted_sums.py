"""Each token's sum of its experts' rows, as one kernel each way. A negative index adds nothing."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.jit import jit
from lowland.ops.arguments import FLOATS, dense, padded
from lowland.ops.experts.routing import rows_or_zeros
from lowland.ops.gradients import gradients_by_formula
from lowland.tracers import is_tracked, is_watched, needs_formula

tl: Any = lowland.language

_STEP = 1024


@jit
def _sum_rows(out: Any, rows: Any, index: Any, shares: Any, choices: Any, width: Any, STEP: tl.constexpr) -> None:
    steps = tl.cdiv(width, STEP)
    token = (tl.program_id(0) // steps).to(tl.int64)
    column = tl.program_id(0) % steps * STEP + tl.arange(0, STEP)
    total = tl.zeros((STEP,), tl.float32)
    for at in range(token * choices, (token + 1) * choices):
        row = tl.load(index + at).to(tl.int64)
        if row >= 0:
            values = tl.load(rows + row * width + column, column < width, 0).to(tl.float32)
            total += values * tl.load(shares + at).to(tl.float32)
    tl.store(out + token * width + column, total, column < width)


@jit
def _differentiate_rows(results: Any, inputs: Any, choices: Any, width: Any, STEP: tl.constexpr) -> None:
    """A program takes one choice of one token. No two may name the same row."""
    of_rows, of_shares = results
    slope, rows, index, shares = inputs
    at = tl.program_id(0).to(tl.int64)
    row, share = tl.load(index + at).to(tl.int64), tl.load(shares + at).to(tl.float32)
    total = tl.zeros((STEP,), tl.float32)
    if row >= 0:
        for start in range(0, width, STEP):
            column = start + tl.arange(0, STEP)
            slopes = tl.load(slope + at // choices * width + column, column < width, 0).to(tl.float32)
            tl.store(of_rows + row * width + column, slopes * share, column < width)
            total += slopes * tl.load(rows + row * width + column, column < width, 0).to(tl.float32)
    tl.store(of_shares + at, tl.sum(total, 0))


def _by_formula(rows: Tensor, index: Tensor, shares: Tensor, dtype: torch.dtype) -> Tensor:
    total = rows.new_zeros(index.shape[0], rows.shape[1], dtype=torch.float32)
    for chosen, share in zip(index.T, shares.float().T, strict=True):
        total = total + rows_or_zeros(rows, chosen) * share[:, None]
    return total.to(dtype)


def weighted_sum(rows: Tensor, index: Tensor, shares: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`index` and `shares` are token, choice. The caller has checked the indices."""
    if needs_formula(rows, index, shares) or not (rows.numel() and index.numel() and rows.dtype in FLOATS):
        return _by_formula(rows, index, shares, dtype)
    if is_tracked(rows, shares):
        return _WeightedSum.apply(rows, index, shares, dtype)
    (tokens, choices), width = index.shape, rows.shape[1]
    out, step = rows.new_empty((tokens, width), dtype=dtype), min(padded(width), _STEP)
    _sum_rows[(tokens * -(-width // step),)](out, *map(dense, (rows, index, shares)), choices, width, step)
    return out


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, index: Tensor, shares: Tensor, dtype: torch.dtype) -> Tensor:
        context.save_for_backward(rows, index, shares)
        return weighted_sum(rows, index, shares, dtype)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, Tensor, None]:
        rows, index, shares = context.saved_tensors
        if is_watched(slope, rows, shares) or torch.bincount(index.flatten() + 1, minlength=2)[1:].max() > 1:
            found = gradients_by_formula(
                lambda rows, shares: _by_formula(rows, index, shares, slope.dtype), (rows, shares.float()), slope
            )
        else:
            found, width = [rows.new_zeros(rows.shape), shares.new_empty(shares.shape)], rows.shape[1]
            inputs = tuple(map(dense, (slope, rows, index, shares)))
            _differentiate_rows[(index.numel(),)](
                tuple(found), inputs, index.shape[1], width, min(padded(width), _STEP)
            )
        return found[0], None, found[1], None
