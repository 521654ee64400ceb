"""GroupNorm followed by an activation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_floats, check_like, check_shape
from lowland.ops.declaration import operator


def _grouped(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """In float32, as batch, group, channel of the group, the rest."""
    check_floats(input=x)
    if x.dim() < 2 or groups < 1 or x.shape[1] % groups:
        raise ArgumentError(f"the channels of shape {list(x.shape)} do not divide into {groups} groups")
    check_shape("weight", weight, x.shape[1])
    check_shape("bias", bias, x.shape[1])
    return x.float().reshape(x.shape[0], groups, x.shape[1] // groups, x.shape[2:].numel())


def _affine(units: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = units if weight is None else units * weight.reshape(*units.shape[1:3], 1)
    return scaled if bias is None else scaled + bias.reshape(*units.shape[1:3], 1)


def _activated(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, epsilon: float, steepness: float
) -> tuple[Tensor, Tensor, Tensor]:
    values = _grouped(x, groups, weight, bias)
    variances, means = torch.var_mean(values, (2, 3), correction=0, keepdim=True)
    factors = (variances + epsilon).rsqrt()
    normalised = _affine((values - means) * factors, weight, bias).reshape(x.shape)
    out = normalised * (steepness * normalised).sigmoid()
    return out.to(x.dtype), means.detach().flatten(1).to(x.dtype), factors.detach().flatten(1).to(x.dtype)


@operator()
def npu_group_norm_silu(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each group's mean and reciprocal deviation."""
    return _activated(input, group, weight, bias, eps, 1)


@operator()
def npu_group_norm_swish(
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    eps: float | None = 1e-5,
    swish_scale: float | None = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The same with `y * sigmoid(swish_scale * y)`."""
    steepness = 1 if swish_scale is None else swish_scale
    return _activated(input, num_groups, weight, bias, 1e-5 if eps is None else eps, steepness)


@operator(schema={"grad_input_mask": "bool[3] grad_input_mask"})
def npu_group_norm_swish_grad(
    grad: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    rstd: Tensor,
    grad_input_mask: Sequence[bool],
    swish_scale: float | None = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    values = _grouped(input, num_groups, weight, bias)
    check_like("grad", grad, input)
    check_shape("mean", mean, *values.shape[:2])
    check_shape("rstd", rstd, *values.shape[:2])
    units = (values - mean[..., None, None]) * rstd[..., None, None]
    steep = _affine(units, weight, bias) * (1 if swish_scale is None else swish_scale)
    slope = grad.reshape(values.shape) * steep.sigmoid() * (1 + steep * (1 - steep.sigmoid()))
    scaled = _affine(slope, weight, None)
    found = scaled - scaled.mean((2, 3), keepdim=True) - units * (scaled * units).mean((2, 3), keepdim=True)
    of_input = (found * rstd[..., None, None]).reshape(input.shape).to(input.dtype)
    return of_input, (slope * units).sum((0, 3)).flatten().to(weight.dtype), slope.sum((0, 3)).flatten().to(bias.dtype)
