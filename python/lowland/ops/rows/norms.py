"""Root-mean-square normalisation."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_floats, check_shape, padded
from lowland.ops.declaration import operator
from lowland.tracers import is_watched

tl: Any = lowland.language

_WIDEST_TILE = 1 << 16


@jit
def _normalise_rows(
    out: Any, factors: Any, sums: Any, x: Any, addend: Any, gain: Any, width: Any, epsilon: Any, PADDED: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, PADDED)
    inside, at = column < width, row * width + column
    values = tl.load(x + at, inside, 0).to(tl.float32)
    if addend is not None:
        total = (values + tl.load(addend + at, inside, 0).to(tl.float32)).to(sums.dtype.element_ty)
        tl.store(sums + at, total, inside)
        values = total.to(tl.float32)
    factor = tl.rsqrt(tl.sum(values * values, 0) / width + epsilon)
    tl.store(factors + row, factor)
    tl.store(out + at, values * factor * tl.load(gain + column, inside).to(tl.float32), inside)


def check_addend(x1: Tensor, x2: Tensor | None) -> None:
    check_shape("x2", x2, *x1.shape)
    if x2 is not None and x2.dtype is not x1.dtype:
        raise ArgumentError(f"x1 is {x1.dtype} and x2 is {x2.dtype}")


def normalise(x: Tensor, addend: Tensor | None, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Of `x + addend`: the normalised rows, their factors, and that sum."""
    check_floats(x=x, gamma=gamma)
    check_addend(x, addend)
    axes, width, shape = gamma.dim(), gamma.numel(), x.shape
    if axes == 0 or shape[-axes:] != gamma.shape:
        raise ArgumentError(f"gamma of shape {list(gamma.shape)} is not the last axes of {list(shape)}")
    if not 0 < width <= _WIDEST_TILE or is_watched(x, gamma, x if addend is None else addend):
        sums = x if addend is None else x + addend
        wide = sums.float()
        factors = (wide.square().mean(list(range(-axes, 0)), keepdim=True) + epsilon).rsqrt()
        return (wide * factors * gamma).to(x.dtype), factors.detach(), sums
    x = sums = x.contiguous()
    if addend is not None:
        addend, sums = addend.contiguous(), torch.empty_like(x)
    out, factors = torch.empty_like(x), x.new_empty((*shape[:-axes], *[1] * axes), dtype=torch.float32)
    launch = _normalise_rows[(factors.numel(),)]
    launch(out, factors, sums, x, addend, gamma.contiguous(), width, float(epsilon), padded(width))
    return out, factors, sums


@operator()
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """`self * r * gamma` and r, which is the reciprocal root mean square over gamma's axes."""
    return normalise(self, None, gamma, epsilon)[:2]


@operator()
def npu_gemma_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The same with `1 + gamma`."""
    check_floats(gamma=gamma)
    return normalise(self, None, 1 + gamma.float(), epsilon)[:2]


@operator()
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    """The two results of `npu_rms_norm` for `x1 + x2`, and that sum."""
    return normalise(x1, x2, gamma, epsilon)
