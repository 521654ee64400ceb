"""The matrix product under every operator that multiplies: of floats or 8-bit codes, scaled, in float32."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.distributed.arithmetic import decode
from lowland.distributed.errors import ArgumentError
from lowland.distributed.staging import backing
from lowland.jit import jit

tl: Any = lowland.language

FLOATS = ("float16", "bfloat16", "float32")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "hifloat8")
_FEW_ROWS, _ROW_TILE = 2, (16, 512)


@jit
def _multiply_codes(
    out: Any,
    left: Any,
    right: Any,
    sizes: Any,
    right_strides: Any,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    rows, columns, depth = sizes
    across = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = (tl.program_id(0) % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.int32)
    for start in range(0, depth, STEP):
        along = start + tl.arange(0, STEP).to(tl.int64)
        factors = tl.load(left + row * depth + along[None, :], (row < rows) & (along[None, :] < depth), 0)
        at = along[:, None] * right_strides[0] + column * right_strides[1]
        total = tl.dot(factors, tl.load(right + at, (along[:, None] < depth) & (column < columns), 0), total)
    tl.store(out + row * columns + column, total, (row < rows) & (column < columns))


@jit
def _multiply_row_of_codes(
    out: Any, left: Any, right: Any, sizes: Any, strides: Any, BY_COLUMN: tl.constexpr, TILE: tl.constexpr
) -> None:
    """For decoding, where `dot` would spend its time arranging the weights. A tile's last axis is the dense one."""
    _, columns, depth = sizes
    row, axis = tl.program_id(1).to(tl.int64), 1 if BY_COLUMN else 0
    column = tl.program_id(0).to(tl.int64) * TILE[1 - axis] + tl.arange(0, TILE[1 - axis])
    total = tl.zeros(column.shape, tl.int32)
    for start in range(0, depth, TILE[axis]):
        along = tl.expand_dims(start + tl.arange(0, TILE[axis]).to(tl.int64), 1 - axis)
        across = tl.expand_dims(column, axis)
        codes = tl.load(right + along * strides[0] + across * strides[1], (along < depth) & (across < columns), 0)
        total += tl.sum(codes.to(tl.int32) * tl.load(left + row * depth + along, along < depth, 0).to(tl.int32), axis)
    tl.store(out + row * columns + column, total, column < columns)


def integer_product(left: Tensor, right: Tensor) -> Tensor:
    """Of two int8 matrices, in int32."""
    (rows, depth), columns = left.shape, right.shape[1]
    out = left.new_empty((rows, columns), dtype=torch.int32)
    operands = out, left.contiguous(), right, (rows, columns, depth), right.stride()
    if rows <= _FEW_ROWS:
        by_column = right.stride(0) == 1
        _multiply_row_of_codes[(-(-columns // _ROW_TILE[not by_column]), rows)](*operands, by_column, _ROW_TILE)
        return out
    tile_rows, tile_columns = 16 if rows <= 16 else 128, 64
    launch = _multiply_codes[(-(-rows // tile_rows) * -(-columns // tile_columns),)]
    launch(*operands, tile_rows, tile_columns, 64)
    return out


def check_is_quantised(kind: str) -> None:
    if kind in FLOATS:
        raise ArgumentError(f"scales of the product apply to 8-bit operands, and x1 is {kind}")


def vector(tensor: Tensor, length: int, role: str) -> Tensor:
    """A float32 vector of `length` values, or of one for all."""
    if tensor.numel() not in (1, length) or sum(extent != 1 for extent in tensor.shape) > 1:
        raise ArgumentError(f"{role} has shape {list(tensor.shape)}; expected {length} values, or one")
    flat = backing(tensor).reshape(-1)
    if flat.dtype in (torch.int64, torch.uint64):  # Ascend's packed scale: a float32 in the low half
        return flat.view(torch.int64).to(torch.int32).view(torch.float32)
    return flat.float()


def restore_weights(weights: Tensor, scale: Tensor, offset: Tensor | None, group_size: int) -> Tensor:
    depth, width = weights.shape

    def for_each_weight(tensor: Tensor, role: str) -> Tensor:
        if group_size <= 0:
            return vector(tensor, width, role)
        expected = [-(-depth // group_size), width]
        if list(tensor.shape) != expected:
            raise ArgumentError(f"{role} has shape {list(tensor.shape)}; expected {expected}")
        return backing(tensor).repeat_interleave(group_size, dim=0)[:depth]

    if offset is not None:
        weights += for_each_weight(offset, "antiquant_offset")
    return weights.mul_(for_each_weight(scale, "antiquant_scale"))


def _multiply(left: Tensor, left_kind: str, right: Tensor, right_kind: str) -> Tensor:
    if left_kind == right_kind == "int8":
        return integer_product(left, right)
    if left_kind in FLOAT8 and right_kind in FLOAT8:
        return decode(left, left_kind) @ decode(right, right_kind)
    if left_kind != right_kind or left_kind not in FLOATS:
        raise ArgumentError(f"cannot multiply x1 of {left_kind} by x2 of {right_kind}")
    if left.is_cuda and left_kind != "float32":
        return torch.mm(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()


def scaled_product(
    left: Tensor,
    left_kind: str,
    right: Tensor,
    right_kind: str,
    bias: Tensor | None,
    row_scale: Tensor | None,
    column_scale: Tensor | None,
) -> Tensor:
    """An integer bias is added before the scales, and a floating one after."""
    if left_kind == "int8" and column_scale is None:
        raise ArgumentError("int8 operands need a scale for x2 (dequant_scale or x2_scale)")
    if bias is not None and bias.shape != right.shape[1:]:
        raise ArgumentError(f"bias has shape {list(bias.shape)}; expected [{right.shape[1]}]")
    with torch.autocast(left.device.type, enabled=False):
        product = _multiply(left, left_kind, right, right_kind)
    if bias is not None and not bias.is_floating_point():
        product += backing(bias)
    product = product.float()
    if column_scale is not None:
        check_is_quantised(left_kind)
        product *= vector(column_scale, right.shape[1], "the scale of x2")
    if row_scale is not None:
        check_is_quantised(left_kind)
        product *= vector(row_scale, len(left), "the scale of x1")[:, None]
    if bias is not None and bias.is_floating_point():
        product += backing(bias)
    return product
