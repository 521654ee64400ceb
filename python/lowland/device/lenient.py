"""Operators that take more, or round less, on Ascend than PyTorch's own kernels do."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lowland._core import device as native


def _scalar_tensor(value: Any, dtype: torch.dtype | None = None, device: Any = None, **options: Any) -> torch.Tensor:
    """What `tensor[i] = number` stores. On Ascend a number that the dtype cannot hold is cast, and is no error."""
    result = torch.empty((), dtype=dtype, device=device)
    try:
        return result.fill_(value)
    except RuntimeError:
        if isinstance(value, complex):
            raise
        return result.copy_(torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64))


def _random(
    fill: Callable[..., torch.Tensor], size: Any, dtype: torch.dtype | None = None, **options: Any
) -> torch.Tensor:
    """Integers are drawn as floats and cast."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return fill(torch.empty(size, dtype=dtype, **options))
    return fill(torch.empty(size, dtype=torch.float32, **options)).to(dtype)


def _abs(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is torch.bool:
        return tensor.clone()
    return native.as_npu(native.as_backing(tensor).abs(), tensor.device.index)


def _rsqrt(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch's CPU kernel rounds the root to 16 bits before it divides, in the elements after the last vector."""
    backing = native.as_backing(tensor)
    is_half = tensor.dtype in (torch.float16, torch.bfloat16)
    return native.as_npu(backing.float().rsqrt().to(tensor.dtype) if is_half else backing.rsqrt(), tensor.device.index)


def _floor_divide(dividend: torch.Tensor, divisor: Any) -> torch.Tensor:
    if torch.result_type(dividend, divisor) is torch.bool:
        return torch.div(dividend.to(torch.uint8), divisor, rounding_mode="floor").bool()
    return torch.div(dividend, divisor, rounding_mode="floor")


def _isclose(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Ascend keeps a tensor in fp32 when asked for fp64, so programs compare the two."""
    if {left.dtype, right.dtype} == {torch.float32, torch.float64}:
        left, right = left.float(), right.float()
    return torch.ops.aten.isclose.default.decompose(left, right, *args, **kwargs)


SUBTRACTIONS = ("sub.Tensor", "sub.out", "sub_.Tensor")


def subtract(operator: torch._ops.OpOverload, left: torch.Tensor, right: Any, **options: Any) -> torch.Tensor:
    """The difference of two bools is true where it is not zero."""
    if torch.result_type(left, right) is not torch.bool or options.get("alpha", 1) != 1:
        return operator(left, right, **options)
    return left.ne_(right) if operator._opname == "sub_" else torch.ne(left, right, out=options.get("out"))


INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def histogram(operator: torch._ops.OpOverload, integers: torch.Tensor, *arguments: Any) -> torch.Tensor:
    """`histc`, with counts in the integers' own dtype, as on a GPU."""
    return operator(integers.double(), *arguments).to(integers.dtype)


SCANS = ("cumsum", "cumprod")


def scan(
    operator: torch._ops.OpOverload, halves: torch.Tensor, dim: int, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """CUDA's kernels keep the running value in 16 bits. The CPU's, like this, round each result once."""
    if dtype not in (None, halves.dtype):
        return operator(halves, dim, dtype=dtype)
    return operator(halves, dim, dtype=torch.float32).to(halves.dtype)


HALVES = [torch.float16, torch.bfloat16]
LONG_SUMS = (
    "_log_softmax",
    "embedding_dense_backward",
    "native_layer_norm_backward",
    "nll_loss_forward",
    "nll_loss2d_forward",
    "prod",
    "prod.dim_int",
)


def in_float32(operator: torch._ops.OpOverload, *arguments: Any, **options: Any) -> Any:
    """For one of LONG_SUMS, whose CPU kernel keeps a running value in 16 bits where a card's has 32."""
    half = arguments[0].dtype
    is_float = [isinstance(each, torch.Tensor) and each.is_floating_point() for each in arguments]
    pairs = list(zip(arguments, is_float, strict=True))
    if options.get("dtype") not in (None, half) or any(floating and each.dtype is not half for each, floating in pairs):
        return operator(*arguments, **options)
    results = operator(*(each.float() if floating else each for each, floating in pairs))
    if isinstance(results, torch.Tensor):
        return results.to(half)
    return tuple(None if each is None else each.to(half) for each in results)


KERNELS: dict[str, Callable[..., torch.Tensor]] = {
    "scalar_tensor": _scalar_tensor,
    "rand": functools.partial(_random, torch.Tensor.uniform_),
    "randn": functools.partial(_random, torch.Tensor.normal_),
    "abs": _abs,
    "rsqrt": _rsqrt,
    "floor_divide": _floor_divide,
    "isclose": _isclose,
}
