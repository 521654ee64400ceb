"""The steps of batch normalisation between which `SyncBatchNorm` exchanges statistics. Only CUDA has them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _wide(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _other_axes(batch: Tensor) -> list[int]:
    return [0, *range(2, batch.dim())]


def _by_channel(values: Tensor, batch: Tensor) -> Tensor:
    return values.view(-1, *[1] * (batch.dim() - 2))


def _statistics(batch: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(batch), _other_axes(batch), correction=0)
    return mean, (variance + epsilon).rsqrt()


def _merged_statistics(
    batch: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype)[:, None]
    total = counts.sum()
    mean = (counts * means).sum(0) / total
    variances = torch.where(counts > 0, inverse_deviations**-2 - epsilon, 0)
    squares = (counts * (variances + (means - mean) ** 2)).sum(0)
    for running, new in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * new)
    return mean, (squares / total + epsilon).rsqrt()


def _normalised(
    batch: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse_deviation: Tensor, epsilon: float
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (batch - _by_channel(mean, batch)) * _by_channel(scale, batch)
    return (result if bias is None else result + _by_channel(bias, batch)).to(batch.dtype)


def _gradient_sums(
    gradient: Tensor, batch: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    plain = _wide(gradient).sum(_other_axes(batch))
    weighted = (gradient * (batch - _by_channel(mean, batch))).sum(_other_axes(batch))
    dtype = plain.dtype if weight is None else weight.dtype
    sums = plain, weighted, (weighted * inverse_deviation).to(dtype), plain.to(dtype, copy=True)
    return tuple(each if is_wanted else None for each, is_wanted in zip(sums, (wanted[0], *wanted), strict=True))


def _gradient(
    gradient: Tensor,
    batch: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    weighted_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    along = (batch - _by_channel(mean, batch)) * _by_channel(inverse_deviation**2 * weighted_sum / total, batch)
    return _normalised(gradient - along, weight, None, plain_sum / total, inverse_deviation, 0).to(batch.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats_with_counts": _merged_statistics,
    "batch_norm_elemt": _normalised,
    "batch_norm_backward_reduce": _gradient_sums,
    "batch_norm_backward_elemt": _gradient,
}
