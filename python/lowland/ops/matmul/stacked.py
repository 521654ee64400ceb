"""Groups of rows times a stack of weights, in one launch that reads the groups' sizes on the device."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.device.tensors import is_on_cpu
from lowland.jit import jit
from lowland.ops.arguments import FLOATS, check_indices, check_range, padded
from lowland.ops.matmul.product import Terms
from lowland.tracers import only_describes

tl: Any = lowland.language


@jit
def _single_row(
    x: Any, weight: Any, column: Any, sizes: Any, strides: Any, SUM: tl.constexpr, TILE: tl.constexpr
) -> Any:
    """For decoding, where `dot` would spend its time arranging the weights. A tile's last axis is the dense one."""
    axis, total = TILE[3], tl.zeros(column.shape, SUM)
    for start in range(0, sizes[2], TILE[2]):
        along, across = tl.expand_dims(start + tl.arange(0, TILE[2]), 1 - axis), tl.expand_dims(column, axis)
        at = along.to(tl.int64) * strides[1] + across * strides[2]
        factors = tl.load(weight + at, (along < sizes[2]) & (across < sizes[1]), 0).to(SUM)
        total += tl.sum(factors * tl.load(x + along, along < sizes[2], 0).to(SUM), axis)
    return total[None, :]


@jit
def _multiply_groups(
    out: Any,
    x: Any,
    weight: Any,
    terms: Any,
    counts: Any,
    sizes: Any,
    strides: Any,
    SUM: tl.constexpr,
    GROUPS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each group begins a tile of rows. A program finds its group by counting the tiles of those before it."""
    (rows, columns, depth, groups), (bias, row_scale, column_scale) = sizes, terms
    each = tl.arange(0, GROUPS)
    own = tl.maximum(tl.load(counts + each, each < groups, 0), 0).to(tl.int64)
    tiles = tl.cdiv(own, TILE[0])
    is_before = tl.cumsum(tiles, 0) <= tl.program_id(1)
    group = tl.sum(is_before.to(tl.int64), 0)
    if group >= groups:
        return
    first = tl.sum(tl.where(is_before, own, 0), 0)
    stop = tl.minimum(first + tl.load(counts + group), rows)
    first += (tl.program_id(1) - tl.sum(tl.where(is_before, tiles, 0), 0)) * TILE[0]
    if (first < 0) | (first >= stop):
        return
    row, column = (
        first + tl.arange(0, TILE[0])[:, None],
        tl.program_id(0).to(tl.int64) * TILE[1] + tl.arange(0, TILE[1]),
    )
    weight += group * strides[0]
    if TILE[0] == 1:
        total = _single_row(x + first * depth, weight, column, sizes, strides, SUM, TILE)
    else:
        total = tl.zeros((TILE[0], TILE[1]), SUM)
        for start in range(0, depth, TILE[2]):
            along = start + tl.arange(0, TILE[2]).to(tl.int64)
            left = tl.load(x + row * depth + along[None, :], (row < stop) & (along[None, :] < depth), 0)
            at = along[:, None] * strides[1] + column[None, :] * strides[2]
            right = tl.load(weight + at, (along[:, None] < depth) & (column[None, :] < columns), 0)
            total = tl.dot(left, right, total, input_precision="ieee", out_dtype=SUM)
    of_group, is_column = group * columns + column[None, :], column[None, :] < columns
    if bias is not None and bias.dtype.element_ty.is_int():
        total += tl.load(bias + of_group, is_column)
    if column_scale is not None:
        total = total.to(tl.float32) * tl.load(column_scale + of_group, is_column).to(tl.float32)
    if row_scale is not None:
        total *= tl.load(row_scale + row, row < stop).to(tl.float32)
    if bias is not None and bias.dtype.element_ty.is_floating():
        total += tl.load(bias + of_group, is_column).to(tl.float32)
    tl.store(out + row * columns + column[None, :], total, (row < stop) & is_column)


def takes(x: Tensor, weight: Tensor, terms: Terms, group_list: Tensor, dtype: torch.dtype) -> bool:
    """Whether this is a valid product of floats or of int8, with the groups' terms stacked as the weights are."""
    if (x.dim(), weight.dim(), group_list.dim()) != (2, 3, 1) or x.shape[1] != weight.shape[1]:
        return False
    (bias, row_scale, column_scale), (groups, _, columns) = terms, weight.shape
    shapes = (groups, columns), x.shape[:1], (groups, columns)
    if any(each is not None and each.shape != shape for each, shape in zip(terms, shapes, strict=True)):
        return False
    if x.dtype is not weight.dtype or not 0 < len(group_list) <= groups:
        return False
    is_scaled = row_scale is not None or column_scale is not None
    if x.dtype is not torch.int8:
        return x.dtype in FLOATS and dtype in FLOATS and not is_scaled and (bias is None or bias.dtype in FLOATS)
    if dtype is torch.int32:
        return not is_scaled and (bias is None or bias.dtype is dtype)
    are_floats = all(each is None or each.dtype in FLOATS for each in (row_scale, column_scale))
    is_biased_plainly = bias is None or bias.dtype in (torch.int32, *FLOATS)
    return dtype in FLOATS and column_scale is not None and are_floats and is_biased_plainly


def _tile(rows: int, groups: int, weight: Tensor) -> tuple[int, int, int, int]:
    """Its rows, columns and depth, and whether the depth is the dense axis of the weights."""
    if is_on_cpu(weight) and rows <= 2 * groups:
        return (1, 16, 512, 1) if weight.stride(1) == 1 else (1, 256, 16, 0)
    return 16 if rows <= 16 * groups else 64, 64, 64, 0


def multiply(x: Tensor, weight: Tensor, terms: Terms, group_list: Tensor, are_ends: bool, dtype: torch.dtype) -> Tensor:
    """Of operands that it `takes`. Rows after the last group are zero."""
    check_indices("group_list", group_list)
    out = x.new_zeros((x.shape[0], weight.shape[2]), dtype=dtype)
    if only_describes(x):
        return out
    (rows, depth), columns, groups = x.shape, weight.shape[2], len(group_list)
    counts = group_list.diff(prepend=group_list.new_zeros(1)) if are_ends else group_list.contiguous()
    check_range("group_list, as the groups' sizes,", counts, 0, rows + 1)
    check_range("group_list, as the end of the groups,", counts.sum(), 0, rows + 1)
    tile, kind = _tile(rows, groups, weight), tl.int32 if x.dtype is torch.int8 else tl.float32
    launch = _multiply_groups[(-(-columns // tile[1]), min(rows, rows // tile[0] + groups))]
    dense = tuple(None if each is None else each.contiguous() for each in terms)
    sizes = rows, columns, depth, groups
    launch(out, x.contiguous(), weight, dense, counts, sizes, weight.stride(), kind, padded(groups), tile)
    return out
