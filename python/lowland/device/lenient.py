"""Operators that take more on Ascend than PyTorch's own kernels do. None turns an error into a wrong value."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lowland.device.dispatcher import Diversion


def _random(
    fill: Callable[..., torch.Tensor], size: Any, dtype: torch.dtype | None = None, **options: Any
) -> torch.Tensor:
    """Integers are drawn as floats and cast."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return fill(torch.empty(size, dtype=dtype, **options))
    return fill(torch.empty(size, dtype=torch.float32, **options)).to(dtype)


def _isclose(left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Ascend keeps a tensor in fp32 when asked for fp64, so programs compare the two."""
    if {left.dtype, right.dtype} == {torch.float32, torch.float64}:
        left, right = left.double(), right.double()
    return torch.ops.aten.isclose.default.decompose(left, right, *args, **kwargs)


# These get npu tensors.
KERNELS: dict[str, Callable[..., torch.Tensor]] = {
    "rand": functools.partial(_random, torch.Tensor.uniform_),
    "randn": functools.partial(_random, torch.Tensor.normal_),
    "isclose": _isclose,
}


def _abs(operator: torch._ops.OpOverload, bools: torch.Tensor) -> torch.Tensor:
    return bools.clone()


def _floor_divide(operator: torch._ops.OpOverload, dividend: torch.Tensor, divisor: Any) -> torch.Tensor:
    if torch.result_type(dividend, divisor) is torch.bool:
        return torch.div(dividend.to(torch.uint8), divisor, rounding_mode="floor").bool()
    return operator(dividend, divisor)


def _subtract(operator: torch._ops.OpOverload, left: torch.Tensor, right: Any, **options: Any) -> torch.Tensor:
    """The difference of two bools is true where it is not zero."""
    target = options.get("out", left)
    if torch.result_type(left, right) is not torch.bool or options.get("alpha", 1) != 1 or target.dtype != torch.bool:
        return operator(left, right, **options)
    return left.ne_(right) if operator._opname == "sub_" else torch.ne(left, right, out=options.get("out"))


def histogram(operator: torch._ops.OpOverload, integers: torch.Tensor, *arguments: Any) -> torch.Tensor:
    """`histc`, with counts in the integers' own dtype, as on a GPU."""
    counts, most = operator(integers.double(), *arguments), torch.iinfo(integers.dtype).max
    if integers.numel() > most and counts.max() > most:
        raise RuntimeError(f"histc: a count of {counts.max():.0f} does not fit the input's dtype, {integers.dtype}")
    return counts.to(integers.dtype)


DIVERSIONS = [
    Diversion("abs", [torch.bool], _abs),
    Diversion("floor_divide", [torch.bool], _floor_divide),
    Diversion("sub.Tensor sub.out sub_.Tensor", [torch.bool], _subtract),
    Diversion("histc", [torch.uint8, torch.int8, torch.int16], histogram, "cuda"),
    Diversion("histc", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], histogram, "cpu"),
]
