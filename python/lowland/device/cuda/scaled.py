"""Products of 8-bit and 4-bit floats with scales, which cuBLAS and CUTLASS give PyTorch. Here they run in float32."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_LEAST_CAPABILITY = 8, 9
_FOUR_BIT_MAGNITUDES = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0


class Recipe(enum.IntEnum):
    """Which elements share a scale: PyTorch's `ScalingType`."""

    TENSOR = 0
    ROW = 1
    RUN_OF_16 = 2
    RUN_OF_32 = 3
    RUN_OF_128 = 4
    SQUARE_OF_128 = 5


_RUNS = {Recipe.RUN_OF_16: 16, Recipe.RUN_OF_32: 32, Recipe.RUN_OF_128: 128, Recipe.SQUARE_OF_128: 128}


def _widened(values: Tensor) -> Tensor:
    if values.dtype is not torch.float4_e2m1fn_x2:
        return values.float()
    pairs, magnitudes = values.view(torch.uint8), torch.tensor(_FOUR_BIT_MAGNITUDES, device=values.device)
    return torch.cat((magnitudes, -magnitudes))[torch.stack((pairs & 15, pairs >> 4), -1).flatten(-2).int()]


def _unswizzled(scales: Tensor, rows: int, runs: int) -> Tensor:
    """Tensor cores read them in tiles of 128 rows by 4 runs, in which rows that are 32 apart lie together."""
    down, across = -(-rows // 128), -(-runs // 4)
    if scales.numel() != down * across * 512:
        raise ValueError(f"expected {down * across * 512} block scales for {rows} rows, not {scales.numel()}")
    return scales.reshape(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(down * 128, across * 4)[:rows, :runs]


def _spread(scales: Tensor, recipe: Recipe, rows: int, depth: int) -> Tensor:
    """The scale of each element, or something that broadcasts to that."""
    if recipe in (Recipe.TENSOR, Recipe.ROW):
        return scales.reshape(1 if recipe is Recipe.TENSOR else rows, 1)
    runs = -(-depth // _RUNS[recipe])
    if recipe is Recipe.SQUARE_OF_128:  # these come with the runs first, and padded
        scales = scales[:runs].t().repeat_interleave(128, 0)[:rows]
    elif recipe is not Recipe.RUN_OF_128:
        scales = _unswizzled(scales, rows, runs)
    if scales.shape != (rows, runs):
        raise ValueError(f"the scales do not fit a matrix of {rows} by {depth}")
    return scales.repeat_interleave(_RUNS[recipe], 1)[:, :depth]


def dequantised(values: Tensor, scales: Sequence[Tensor], recipes: Sequence[int]) -> Tensor:
    """Of a matrix whose rows run along the axis that the product sums over."""
    result = _widened(values)
    for each, recipe in zip(scales, recipes, strict=True):
        result = result * _spread(each.float(), Recipe(recipe), *result.shape)
    return result


def _check_factors(left: Tensor, right: Tensor) -> None:
    """What a GPU insists on."""
    if torch.cuda.get_device_capability(left.device) < _LEAST_CAPABILITY:
        raise RuntimeError("a scaled product needs compute capability 8.9 or later")
    if not all(each.is_floating_point() and each.itemsize == 1 for each in (left, right)):
        raise ValueError(f"a scaled product takes 8-bit or 4-bit floats, not {left.dtype} and {right.dtype}")
    if left.numel() and right.numel() and (left.stride(-1) != 1 or right.stride(-2) != 1):
        raise RuntimeError("a scaled product takes a row-major matrix and a column-major one")


def _product(
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    left_recipes: list[int],
    left_swizzles: list[int],
    right_scales: list[Tensor],
    right_recipes: list[int],
    right_swizzles: list[int],
    bias: Tensor | None,
    dtype: torch.dtype | None,
    contracted: Sequence[int] = (),
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    if left.dim() != 2 or right.dim() != 2 or right.shape[0] % 16 or right.shape[1] % 16:
        raise RuntimeError(f"a scaled product takes matrices, the second's sides divisible by 16, not {right.shape}")
    if contracted and [axis % 2 for axis in contracted] != [1, 0]:
        raise NotImplementedError(f"a scaled product cannot sum over the axes {contracted}")
    _check_factors(left, right)
    with torch._C._DisableAutocast():
        total = dequantised(left, left_scales, left_recipes) @ dequantised(right.t(), right_scales, right_recipes).t()
    total = total if bias is None else total + bias
    dtype = dtype or left.dtype
    if dtype.itemsize == 1:
        total = total.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return total.to(dtype) if out is None else out.resize_(total.shape).copy_(total)


def _recipe_of(scales: Tensor, rows: int, depth: int) -> tuple[list[Tensor], list[int], list[int]]:
    """The older operator tells it by the dtype and shape. The scales have a row for each of the matrix's."""
    if scales.itemsize == 1:
        recipe = Recipe.RUN_OF_32 if scales.dtype is torch.float8_e8m0fnu else Recipe.RUN_OF_16
    elif scales.numel() == 1:
        recipe = Recipe.TENSOR
    elif scales.shape == (rows, 1):
        recipe = Recipe.ROW
    elif scales.shape == (rows, -(-depth // 128)):
        recipe = Recipe.RUN_OF_128
    elif scales.shape == (-(-rows // 128), -(-depth // 128)):
        recipe, scales = Recipe.SQUARE_OF_128, scales.t()
    else:
        raise RuntimeError(f"Invalid scaling configuration: {scales.shape} for a matrix of {rows} by {depth}")
    return [scales], [recipe], []


def _older_product(
    left: Tensor,
    right: Tensor,
    left_scales: Tensor,
    right_scales: Tensor,
    bias: Tensor | None = None,
    result_scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    if result_scale is not None and (dtype or left.dtype).itemsize == 1:
        raise NotImplementedError("with lowland's --cuda, a scaled product takes no scale_result")
    across = right_scales if right_scales.itemsize == 1 else right_scales.t()
    scaling = *_recipe_of(left_scales, *left.shape), *_recipe_of(across, *right.t().shape)
    return _product(left, right, *scaling, bias, dtype, out=out)


def _by_rows(values: Tensor, scales: Tensor, ends: Tensor | None, is_cut_in_depth: bool) -> Tensor:
    """Dequantises a grouped product's factor. If the groups cut its rows, each has scales of its own."""
    if not is_cut_in_depth:
        return values.float() * scales.reshape(*values.shape[:-1], 1)
    assert ends is not None
    groups = torch.bucketize(torch.arange(values.shape[1], device=ends.device), ends, right=True)
    return values.float() * scales.reshape(len(ends), -1)[groups.clamp(max=len(ends) - 1)].t()


def _grouped_product(
    left: Tensor,
    right: Tensor,
    left_scales: Tensor,
    right_scales: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    result_scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    if bias is not None or result_scale is not None or left_scales.dtype is not torch.float32:
        raise NotImplementedError("with lowland's --cuda, a scaled grouped product takes only float32 scales by rows")
    if (ends is None) != (left.dim() == right.dim() == 3):
        raise RuntimeError("a grouped product takes offsets if, and only if, one of its factors is a matrix")
    _check_factors(left, right)
    pairs = (left, left_scales), (right.mT, right_scales)
    left, right = (_by_rows(*pair, ends, left.dim() == right.dim() == 2).contiguous() for pair in pairs)
    with torch._C._DisableAutocast():
        return torch._grouped_mm(left, right.mT, ends).to(dtype or torch.bfloat16)


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_mm": _older_product,
    "_scaled_mm.out": _older_product,
    "_scaled_mm_v2": _product,
    "_scaled_mm_v2.out": _product,
    "_scaled_grouped_mm": _grouped_product,
}
