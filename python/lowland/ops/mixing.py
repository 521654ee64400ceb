"""Layers that mix residual streams (manifold-constrained hyper-connections) or neighbouring tokens."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, check_like, check_shape
from lowland.ops.autocast import matmul
from lowland.ops.declaration import operator
from lowland.ops.gradients import gradients_by_formula


@operator()
def npu_mhc_pre(
    x: Tensor,
    phi: Tensor,
    alpha: Tensor,
    bias: Tensor,
    *,
    gamma: Tensor | None = None,
    norm_eps: float = 1e-6,
    hc_eps: float = 1e-6,
    out_flag: int = 0,
    inner_precise: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The layer's input, its output's share in each stream, the streams' mixture, and three statistics.

    With two numbers in `alpha`, the mixture is zero.
    """
    check_floats(x=x, phi=phi)
    check_axes("x", x, 3, 4)
    streams, width = x.shape[-2:]
    sizes = [streams, streams, streams * streams][: 2 if alpha.shape == (2,) else 3]
    check_shape("phi", phi, sum(sizes), streams * width)
    check_shape("alpha", alpha, len(sizes))
    check_shape("bias", bias, sum(sizes))
    check_shape("gamma", gamma, streams, width)
    wide = x.float()
    factors = (wide.square().mean((-2, -1)) + norm_eps).rsqrt()
    mixed = matmul((wide if gamma is None else wide * gamma).flatten(-2), phi.float().T)
    parts = zip((mixed * factors[..., None]).split(sizes, -1), alpha.unbind(), bias.split(sizes), strict=True)
    before, after, *among = (part * gain + shift for part, gain, shift in parts)
    before = before.sigmoid() + hc_eps
    mixture = among[0].unflatten(-1, sizes[:2]) if among else after.new_zeros(*after.shape, streams)
    results = (before[..., None] * wide).sum(-2).to(x.dtype), 2 * after.sigmoid(), mixture
    return *results, factors.detach(), mixed.detach(), before.detach()


def _check_post(x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor) -> None:
    check_floats(x=x, h_out=h_out, h_post=h_post)
    check_axes("x", x, 3, 4)
    check_shape("h_res", h_res, *x.shape[:-1], x.shape[-2])
    check_shape("h_out", h_out, *x.shape[:-2], x.shape[-1])
    check_shape("h_post", h_post, *x.shape[:-1])


@operator()
def npu_mhc_post(x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor) -> Tensor:
    """The streams mixed by `h_res`, each with its share `h_post` of the layer's output."""
    _check_post(x, h_res, h_out, h_post)
    mixed = x.float() if h_res is None else matmul(h_res.float().mT, x.float())
    return (mixed + h_post[..., None] * h_out.float()[..., None, :]).to(x.dtype)


@operator()
def npu_mhc_post_backward(
    grad_y: Tensor, x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _check_post(x, h_res, h_out, h_post)
    check_like("grad_y", grad_y, x)
    slope = grad_y.float()
    return (
        (slope.clone() if h_res is None else matmul(h_res.float(), slope)).to(x.dtype),
        matmul(x.float(), slope.mT),
        (h_post[..., None] * slope).sum(-2).to(h_out.dtype),
        (slope * h_out[..., None, :]).sum(-1).to(h_post.dtype),
    )


@operator()
def npu_mhc_sinkhorn(
    x: Tensor, *, eps: float = 1e-6, num_iters: int = 20, out_flag: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """A softmax, then rows and columns scaled in turn to sum to one. Two empty tensors stand for Ascend's tiles."""
    check_floats(x=x)
    check_axes("x", x, 3, 4)
    if num_iters < 1:
        raise ArgumentError(f"num_iters is {num_iters}; expected at least 1")
    shares = x.float().softmax(-1) + eps
    for turn in range(2 * num_iters - 1):
        shares = shares / (shares.sum(turn % 2 - 2, keepdim=True) + eps)
    return shares.to(x.dtype), x.new_empty(0), x.new_empty(0)


def _convolved(x: Tensor, weight: Tensor, mask: Tensor | None) -> Tensor:
    check_floats(input=x, weight=weight)
    check_axes("input", x, 3)
    check_shape("weight", weight, *weight.shape[:1], x.shape[2])
    check_shape("mask", mask, x.shape[1], x.shape[0])
    total = x.new_zeros(x.shape, dtype=torch.float32)
    earlier = torch.constant_pad_nd(x.float(), (0, 0, 0, 0, weight.shape[0], 0))
    for place, taps in enumerate(weight.unbind(), 1):
        total = total + earlier[place : place + x.shape[0]] * taps
    return (total if mask is None else total.masked_fill(mask.T[..., None] == 0, 0)).to(x.dtype)


@operator()
def npu_masked_causal_conv1d(input: Tensor, weight: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Each channel of token, batch, channel convolved with its own taps. Zeros where `mask` is false."""
    return _convolved(input, weight, mask)


@operator()
def npu_masked_causal_conv1d_backward(
    grad_output: Tensor, input: Tensor, weight: Tensor, *, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    check_like("grad_output", grad_output, input)
    found = gradients_by_formula(lambda x, w: _convolved(x, w, mask), (input, weight), grad_output.to(input.dtype))
    return found[0], found[1]
