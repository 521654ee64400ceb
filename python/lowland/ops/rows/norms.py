"""Normalisation of rows, by their root mean square or as LayerNorm does."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_floats, check_like, check_shape
from lowland.ops.declaration import operator
from lowland.ops.rows.norm_kernels import Norm, norm_gradients, normalised


def check_addend(x1: Tensor, x2: Tensor | None) -> None:
    check_shape("x2", x2, *x1.shape)
    if x2 is not None and x2.dtype is not x1.dtype:
        raise ArgumentError(f"x1 is {x1.dtype} and x2 is {x2.dtype}")


def _check(x: Tensor, gamma: Tensor, beta: Tensor | None = None) -> None:
    check_floats(x=x, gamma=gamma)
    if gamma.dim() == 0 or x.shape[-gamma.dim() :] != gamma.shape:
        raise ArgumentError(f"gamma of shape {list(gamma.shape)} is not the last axes of {list(x.shape)}")
    check_like("beta", beta, gamma)


def _statistic(name: str, saved: Tensor, x: Tensor, gamma: Tensor) -> Tensor:
    shape = x.shape[: -gamma.dim()]
    if saved.numel() != shape.numel():
        raise ArgumentError(f"{name} has shape {list(saved.shape)}; expected a number for each of {list(shape)} rows")
    return saved.float().reshape(*shape, *[1] * gamma.dim())


def normalise(x: Tensor, addend: Tensor | None, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Of `x + addend`: the normalised rows, their factors, and that sum."""
    _check(x, gamma)
    check_addend(x, addend)
    out, sums, _, factors = normalised(x, addend, gamma, None, Norm(epsilon, 1, x.dtype))
    return out, factors, x if sums is None else sums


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


@operator()
def npu_rms_norm_backward(dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `self` and, in float32, of `gamma`."""
    _check(self, gamma)
    check_like("dy", dy, self)
    return norm_gradients(dy, None, self, gamma, None, _statistic("rstd", rstd, self, gamma))[:2]


@operator()
def npu_add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5, additional_output: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """LayerNorm of `x1 + x2`, each row's mean and factor, and that sum."""
    _check(x1, gamma, beta)
    check_like("x2", x2, x1)
    dtype = x1.dtype if x1.dtype is x2.dtype else torch.float32
    out, sums, means, factors = normalised(x1.to(dtype), x2, gamma, beta, Norm(epsilon, 1, dtype))
    return out, means, factors, sums


@operator()
def npu_add_layer_norm_backward(
    dy_opt: Tensor | None, x1: Tensor, x2: Tensor, rstd: Tensor, mean: Tensor, gamma: Tensor, dsum_opt: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _check(x1, gamma)
    for name, tensor in (("dy_opt", dy_opt), ("x2", x2), ("dsum_opt", dsum_opt)):
        check_like(name, tensor, x1)
    saved = _statistic("mean", mean, x1, gamma), _statistic("rstd", rstd, x1, gamma)
    dx, *others = norm_gradients(torch.zeros_like(x1) if dy_opt is None else dy_opt, dsum_opt, x1 + x2, gamma, *saved)
    return dx, dx.clone(), others[0], others[1]


@operator()
def npu_deep_norm(
    x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float = 0.3, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's mean and factor, and LayerNorm of `alpha * x + gx`."""
    _check(x, gamma, beta)
    check_like("gx", gx, x)
    out, _, means, factors = normalised(x, gx, gamma, beta, Norm(epsilon, alpha, torch.float32))
    return means, factors, out


@operator()
def npu_deep_norm_backward(
    dy: Tensor, x: Tensor, gx: Tensor, gamma: Tensor, mean: Tensor, rstd: Tensor, alpha: float = 0.3
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `x`, `gx`, `beta` and `gamma`."""
    _check(x, gamma)
    check_like("dy", dy, x)
    check_like("gx", gx, x)
    saved = _statistic("mean", mean, x, gamma), _statistic("rstd", rstd, x, gamma)
    dx, dgamma, dbeta = norm_gradients(dy, None, alpha * x.float() + gx, gamma, *saved)
    return (alpha * dx).to(x.dtype), dx.to(gx.dtype), dbeta, dgamma
