"""One kernel each way for RMSNorm and LayerNorm, of a tensor or of the sum of two."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import lowland.language
from lowland.device.tensors import is_on_cpu
from lowland.jit import jit
from lowland.ops.arguments import dense, padded
from lowland.tracers import is_tracked, is_watched, needs_formula

tl: Any = lowland.language

_WIDEST_TILE = 1 << 16


class Norm(NamedTuple):
    epsilon: float
    alpha: float  # multiplies x before the addend joins it
    sum_dtype: torch.dtype  # to which that sum is rounded


@jit
def _normalise_rows(results: Any, inputs: Any, width: Any, epsilon: Any, alpha: Any, PADDED: tl.constexpr) -> None:
    out, sums, means, factors = results
    x, addend, gain, shift = inputs
    row = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, PADDED)
    inside, at = column < width, row * width + column
    values = tl.load(x + at, inside, 0).to(tl.float32)
    if addend is not None:
        total = (alpha * values + tl.load(addend + at, inside, 0).to(tl.float32)).to(sums.dtype.element_ty)
        tl.store(sums + at, total, inside)
        values = total.to(tl.float32)
    if means is not None:
        mean = tl.sum(values, 0) / width
        tl.store(means + row, mean)
        values = tl.where(inside, values - mean, 0.0)
    factor = tl.rsqrt(tl.sum(values * values, 0) / width + epsilon)
    tl.store(factors + row, factor)
    values = values * factor * tl.load(gain + column, inside).to(tl.float32)
    if shift is not None:
        values += tl.load(shift + column, inside).to(tl.float32)
    tl.store(out + at, values, inside)


@jit
def _differentiate_rows(results: Any, inputs: Any, rows: Any, run: Any, width: Any, PADDED: tl.constexpr) -> None:
    """A program takes a run of rows, and gives their share of the gradients of the gain and the shift."""
    of_x, of_gain, of_shift = results
    slope, sum_slope, x, gain, means, factors = inputs
    program = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, PADDED)
    inside = column < width
    gains = tl.load(gain + column, inside, 0).to(tl.float32)
    gain_total, shift_total = tl.zeros((PADDED,), tl.float32), tl.zeros((PADDED,), tl.float32)
    for row in range(program * run, tl.minimum(program * run + run, rows)):
        at, factor = row * width + column, tl.load(factors + row)
        slopes, values = tl.load(slope + at, inside, 0).to(tl.float32), tl.load(x + at, inside, 0).to(tl.float32)
        scaled = slopes * gains
        offset = 0.0
        if means is not None:
            values -= tl.load(means + row)
            offset = tl.sum(scaled, 0) / width
            shift_total += slopes
        units = values * factor
        gain_total += slopes * units
        found = factor * (scaled - offset - units * (tl.sum(scaled * units, 0) / width))
        if sum_slope is not None:
            found += tl.load(sum_slope + at, inside, 0).to(tl.float32)
        tl.store(of_x + at, found, inside)
    tl.store(of_gain + program * width + column, gain_total, inside)
    if means is not None:
        tl.store(of_shift + program * width + column, shift_total, inside)


def _fits_kernel(x: Tensor, gain: Tensor) -> bool:
    return x.numel() > 0 and gain.numel() <= _WIDEST_TILE


def _row_mean(values: Tensor, gain: Tensor) -> Tensor:
    return values.mean(list(range(-gain.dim(), 0)), keepdim=True)


def _statistics(x: Tensor, gain: Tensor, epsilon: float, is_centred: bool) -> tuple[Tensor | None, Tensor]:
    means = _row_mean(x.float(), gain) if is_centred else None
    return means, (_row_mean((x.float() if means is None else x - means).square(), gain) + epsilon).rsqrt()


def normalised(x: Tensor, addend: Tensor | None, gain: Tensor, shift: Tensor | None, norm: Norm) -> tuple[Any, ...]:
    """The result, the sum or None, the means or None, and the factors. Rows are centred if there is a `shift`."""
    if needs_formula(x, addend, gain, shift) or not _fits_kernel(x, gain):
        sums = None if addend is None else torch.add(addend.float(), x, alpha=norm.alpha).to(norm.sum_dtype)
        wide = (x if sums is None else sums).float()
        means, factors = _statistics(wide, gain, norm.epsilon, shift is not None)
        if means is None or shift is None:
            return (wide * factors * gain).to(x.dtype), sums, None, factors.detach()
        return ((wide - means) * factors * gain + shift).to(x.dtype), sums, means.detach(), factors.detach()
    if is_tracked(x, addend, gain, shift):
        return _Normalisation.apply(x, addend, gain, shift, norm)
    inputs = tuple(each if each is None else each.contiguous() for each in (x, addend, gain, shift))
    factors = x.new_empty((*x.shape[: -gain.dim()], *[1] * gain.dim()), dtype=torch.float32)
    sums = None if addend is None else x.new_empty(x.shape, dtype=norm.sum_dtype)
    results = x.new_empty(x.shape), sums, None if shift is None else torch.empty_like(factors), factors
    width = gain.numel()
    _normalise_rows[(factors.numel(),)](results, inputs, width, float(norm.epsilon), float(norm.alpha), padded(width))
    return results


def norm_gradients(
    slope: Tensor, sum_slope: Tensor | None, x: Tensor, gain: Tensor, means: Tensor | None, factors: Tensor
) -> tuple[Tensor, Tensor, Any]:
    """Of x, which is the sum if there was one, and in float32 of the gain and of any shift."""
    inputs = slope, sum_slope, x, gain, means, factors
    if is_watched(*inputs) or not _fits_kernel(x, gain):
        slope = slope.float()
        units, scaled = (x if means is None else x - means) * factors, slope * gain
        found = scaled - units * _row_mean(scaled * units, gain)
        found = factors * (found if means is None else found - _row_mean(scaled, gain))
        of_x = (found if sum_slope is None else found + sum_slope).to(x.dtype)
        return of_x, (slope * units).sum_to_size(gain.shape), None if means is None else slope.sum_to_size(gain.shape)
    rows, width = factors.numel(), gain.numel()
    run = -(-rows // (32 if is_on_cpu(x) else 512))
    shares = factors.new_empty(-(-rows // run), *gain.shape)
    results = x.new_empty(x.shape), shares, None if means is None else torch.empty_like(shares)
    given = tuple(each if each is None else dense(each) for each in inputs)
    _differentiate_rows[(len(shares),)](results, given, rows, run, width, padded(width))
    return results[0], shares.sum(0), None if results[2] is None else results[2].sum(0)


class _Normalisation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, addend: Any, gain: Tensor, shift: Any, norm: Norm) -> tuple[Any, ...]:
        out, sums, means, factors = normalised(x, addend, gain, shift, norm)
        context.save_for_backward(x if sums is None else sums, gain, means, factors)
        context.mark_non_differentiable(*[each for each in (means, factors) if each is not None])
        context.set_materialize_grads(False)
        context.norm = norm
        return out, sums, means, factors

    @staticmethod
    def backward(context: Any, slope: Tensor | None, sum_slope: Tensor | None, *unused: None) -> tuple[Any, ...]:
        (x, gain, means, factors), norm = context.saved_tensors, context.norm
        if is_tracked(x):  # a second derivative goes through the statistics
            means, factors = _statistics(x, gain, norm.epsilon, means is not None)
        slope = torch.zeros_like(x) if slope is None else slope
        of_x, of_gain, of_shift = norm_gradients(slope, sum_slope, x, gain, means, factors)
        of_addend = of_x if context.needs_input_grad[1] else None
        return of_x if norm.alpha == 1 else of_x * norm.alpha, of_addend, of_gain, of_shift, None
