"""The parts of SyncBatchNorm, which PyTorch has for GPUs only. Statistics are at least float32."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(x.shape[1], *[1] * (x.dim() - 2))


def _statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _merged(
    x: Tensor,
    means: Tensor,
    factors: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """Of the ranks' statistics, a row each."""
    counts = torch.as_tensor(counts, device=means.device).to(means.dtype).expand(len(means))[:, None]
    total = counts.sum()
    mean = (means * counts).where(counts > 0, 0).sum(0) / total
    squares = ((factors**-2 - eps + (means - mean) ** 2) * counts).where(counts > 0, 0).sum(0)
    for running, value in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * _wide(running) + momentum * value)
    return mean, (squares / total + eps).rsqrt()


def _normalised(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, factor: Tensor, eps: float, out: Any = None
) -> Tensor:
    result = (_wide(x) - _by_channel(mean, x)) * _by_channel(factor if weight is None else factor * weight, x)
    result = result if bias is None else result + _by_channel(bias, x)
    return result.to(x.dtype) if out is None else out.resize_(x.shape).copy_(result)


def _gradient_sums(
    slope: Tensor, x: Tensor, mean: Tensor, factor: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    plain = _wide(slope).sum(_other_axes(x))
    centred = (slope * (_wide(x) - _by_channel(mean, x))).sum(_other_axes(x))
    dtype = plain.dtype if weight is None else weight.dtype
    found = plain, centred, (centred * factor).to(dtype), plain.to(dtype, copy=True)
    return tuple(each if is_wanted else None for each, is_wanted in zip(found, (wanted[0], *wanted), strict=True))


def _gradient(
    slope: Tensor,
    x: Tensor,
    mean: Tensor,
    factor: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    along = (_wide(x) - _by_channel(mean, x)) * _by_channel(centred * factor**2 / total, x)
    gain = _by_channel(factor if weight is None else factor * weight, x)
    return ((slope - _by_channel(plain / total, x) - along) * gain).to(x.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats": _merged,
    "batch_norm_gather_stats_with_counts": _merged,
    "batch_norm_elemt": _normalised,
    "batch_norm_elemt.out": _normalised,
    "batch_norm_backward_reduce": _gradient_sums,
    "batch_norm_backward_elemt": _gradient,
}
