"""Activations, plain and gated."""

import math

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_choice, check_floats, check_indices, check_like, check_range, check_shape
from lowland.ops.declaration import operator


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


@operator()
def npu_fast_gelu_backward(grad: Tensor, self: Tensor) -> Tensor:
    check_floats(self=self)
    check_like("grad", grad, self)
    return _through_silu(grad, 1.702 * self.float()).to(self.dtype)


def _through_silu(slope: Tensor, x: Tensor) -> Tensor:
    share = x.sigmoid()
    return slope * share * (1 + x * (1 - share))


@operator(writes="self", schema={"return": "Tensor(a!)"})
def npu_silu_(self: Tensor) -> Tensor:
    check_floats(self=self)
    return torch.nn.functional.silu(self, inplace=True)


@operator()
def npu_silu_backward(grad_output: Tensor, x0: Tensor, x1: Tensor) -> Tensor:
    """`x0` is the input, and `x1` the result."""
    check_floats(x0=x0)
    check_like("grad_output", grad_output, x0)
    check_like("x1", x1, x0)
    return _through_silu(grad_output, x0.float()).to(x0.dtype)


@operator()
def npu_mish(self: Tensor) -> Tensor:
    check_floats(self=self)
    return torch.nn.functional.mish(self)


@operator()
def npu_mish_backward(grad: Tensor, input: Tensor) -> Tensor:
    check_floats(input=input)
    check_like("grad", grad, input)
    x = input.float()
    bent = torch.nn.functional.softplus(x).tanh()
    return (grad * (bent + x * x.sigmoid() * (1 - bent * bent))).to(input.dtype)
