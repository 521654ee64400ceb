"""Matrix products of fp16 and bf16 through float32, for processors on which PyTorch's own are scalar loops."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

OPERATORS = (
    *(f"{name}{form}" for name in ("mm", "bmm") for form in ("", ".out")),
    *(f"{name}{form}" for name in ("addmm", "baddbmm") for form in ("", ".out", "_")),
)
# One step widens at most this much of each axis, which bounds the extra memory at about 20 MiB.
_ROWS, _COLUMNS, _DEPTH = 2048, 512, 1024
_FEWEST_MULTIPLICATIONS = 1 << 15  # below this, widening costs more than it saves


def slow_dtypes() -> list[torch.dtype]:
    """Those for which oneDNN has no product on this processor."""
    if not torch.backends.mkldnn.is_available():
        return [torch.float16, torch.bfloat16]
    checks = {
        torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported,
        torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported,
    }
    return [dtype for dtype, is_supported in checks.items() if not is_supported()]


def _gains(left: Tensor, right: Tensor, rank: int) -> bool:
    """Mistakes are left to PyTorch's kernel too, which reports them."""
    if not left.dim() == right.dim() == rank or (*left.shape[:-2], left.shape[-1]) != right.shape[:-1]:
        return False
    if left.shape[-2] == 1 and right.stride(-2) == 1:
        return False  # PyTorch has vector code for the dot products of contiguous rows
    return left.numel() * right.shape[-1] >= _FEWEST_MULTIPLICATIONS


def _steps(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def _multiply(left: Tensor, right: Tensor, addend: Tensor | None, beta: Any, alpha: Any) -> Tensor:
    """Of batches of matrices."""
    (batch, rows, depth), columns = left.shape, right.shape[2]
    result = left.new_empty(batch, rows, columns)
    largest = max(min(rows, _ROWS), min(columns, _COLUMNS)) * max(min(depth, _DEPTH), min(columns, _COLUMNS))
    batches = _steps(batch, max(1, _COLUMNS * _DEPTH // largest))
    for some, down, across in itertools.product(batches, _steps(rows, _ROWS), _steps(columns, _COLUMNS)):
        tile = result[some, down, across]
        if addend is None or beta == 0:
            total = torch.zeros_like(tile, dtype=torch.float32)
        else:
            total = addend.expand_as(result)[some, down, across].float().contiguous().mul_(beta)
        for along in _steps(depth, _DEPTH):
            total.baddbmm_(left[some, down, along].float(), right[some, along, across].float(), alpha=alpha)
        tile.copy_(total)
    return result


def product(operator: torch._ops.OpOverload, *tensors: Tensor, **options: Any) -> Tensor:
    """One of OPERATORS, on CPU tensors, rounded once."""
    name = operator._opname
    *addends, left, right = tensors
    target = tensors[0] if name.endswith("_") else options.get("out")
    batched = name.startswith("b")
    is_uniform = all(each.dtype is left.dtype for each in (*tensors, target) if each is not None)
    with torch._C._DisableAutocast():
        if not is_uniform or not _gains(left, right, 2 + batched):
            return operator(*tensors, **options)
        shape = (*left.shape[:-1], right.shape[-1])
        if name.endswith("_") and tensors[0].shape != shape:
            return operator(*tensors, **options)
        addend = addends[0].expand(shape) if addends else None
        factors = (left, right) if batched else (left[None], right[None])
        result = _multiply(*factors, addend, options.get("beta", 1), options.get("alpha", 1)).view(shape)
        if target is None:
            return result
        return (target if target.shape == shape else target.resize_(shape)).copy_(result)


def _product_as(name: str, *arguments: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
    """A product with `out_dtype`, which is the inputs' own or, for 16-bit floats, float32."""
    *tensors, dtype = arguments
    left, right = tensors[-2:]
    widens = dtype is torch.float32 and left.dtype in (torch.float16, torch.bfloat16)
    if left.dtype is not right.dtype or not (dtype is left.dtype or widens):
        raise RuntimeError(f"{name}: out_dtype cannot be {dtype} for inputs of {left.dtype} and {right.dtype}")
    return getattr(torch, name)(*(each.to(dtype) for each in tensors), **factors, out=out)


# PyTorch has these for GPUs only.
WITH_OUT_DTYPE = {
    f"{name}.{form}": functools.partial(_product_as, name)
    for name in ("mm", "bmm", "addmm", "baddbmm")
    for form in ("dtype", "dtype_out")
}
