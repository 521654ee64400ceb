"""Activations, plain and gated."""

import math
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_choice, check_floats, check_indices, check_range, check_shape
from lowland.ops.declaration import operator
from lowland.tracers import is_watched

tl: Any = lowland.language

_STEP = 1024


@jit
def _gate_rows(out: Any, halves: Any, width: Any, STEP: tl.constexpr) -> None:
    steps = tl.cdiv(width, STEP)
    row = (tl.program_id(0) // steps).to(tl.int64)
    column = (tl.program_id(0) % steps).to(tl.int64) * STEP + tl.arange(0, STEP)
    inside, gates = column < width, halves + 2 * row * width + column
    gate = tl.load(gates, inside).to(tl.float32)
    other = tl.load(gates + width, inside).to(tl.float32)
    tl.store(out + row * width + column, gate / (1 + tl.exp(-gate)) * other, inside)


def halved_shape(x: Tensor, dim: int) -> list[int]:
    shape = list(x.shape)
    if not -len(shape) <= dim < len(shape) or shape[dim] % 2:
        raise ArgumentError(f"cannot halve axis {dim} of shape {shape}")
    shape[dim] //= 2
    return shape


def halves(x: Tensor, dim: int, interleaved: bool) -> tuple[Tensor, Tensor]:
    """The first and the second, or the even and the odd."""
    dim, length = dim % x.dim(), x.shape[dim] // 2
    first, second = x.unflatten(dim, (length, 2) if interleaved else (2, length)).unbind(dim + interleaved)
    return first, second


def clipped_gate(gate: Tensor, other: Tensor, alpha: float, limit: float, bias: float) -> Tensor:
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (other.clamp(-limit, limit) + bias)


def fast_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


@operator()
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """SiLU of the first half along `dim`, times the second half."""
    check_floats(self=self)
    shape = halved_shape(self, dim)
    if 0 in shape or is_watched(self):
        gate, other = halves(self.float(), dim, interleaved=False)
        return (torch.nn.functional.silu(gate) * other).to(self.dtype)
    out, width = self.new_empty(shape), math.prod(shape[dim:])
    _gate_rows[(out.numel() // width * -(-width // _STEP),)](out, self.contiguous(), width, _STEP)
    return out


@operator()
def npu_clipped_swiglu(
    x: Tensor,
    *,
    group_index: Tensor | None = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Tensor:
    """`a * sigmoid(alpha * a) * (b + bias)`, of halves held within `limit`. Rows after the groups' counts are zero."""
    check_floats(x=x)
    shape = halved_shape(x, dim)
    result = clipped_gate(*halves(x.float(), dim, interleaved), alpha, limit, bias)
    if group_index is not None:
        check_indices("group_index", group_index, 1)
        count = math.prod(shape[:dim])
        check_range("group_index", group_index, 0, count + 1)
        check_range("the sum of group_index", group_index.sum(), 0, count + 1)
        rows = torch.arange(count, device=x.device).view(*shape[:dim], *[1] * len(shape[dim:]))
        result = result.masked_fill(rows >= group_index.sum(), 0)
    return result.to(x.dtype).contiguous()


@operator()
def npu_silu(self: Tensor) -> Tensor:
    check_floats(self=self)
    return torch.nn.functional.silu(self)


@operator()
def npu_gelu(self: Tensor, *, approximate: str = "none") -> Tensor:
    check_floats(self=self)
    check_choice("approximate", approximate, ("none", "tanh"))
    return torch.nn.functional.gelu(self, approximate=approximate)


@operator()
def npu_gelu_backward(grad_output: Tensor, self: Tensor, *, approximate: str = "none") -> Tensor:
    check_floats(grad_output=grad_output, self=self)
    check_shape("grad_output", grad_output, *self.shape)
    check_choice("approximate", approximate, ("none", "tanh"))
    return torch.ops.aten.gelu_backward(grad_output, self, approximate=approximate)


@operator()
def npu_fast_gelu(self: Tensor) -> Tensor:
    """`self * sigmoid(1.702 * self)`."""
    check_floats(self=self)
    return fast_gelu(self.float()).to(self.dtype)
