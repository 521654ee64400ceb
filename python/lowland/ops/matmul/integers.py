"""The exact product of two int8 matrices."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.jit import jit
from lowland.tracers import only_describes

tl: Any = lowland.language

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
    if only_describes(left):
        return out
    operands = out, left.contiguous(), right, (rows, columns, depth), right.stride()
    if rows <= _FEW_ROWS:
        by_column = right.stride(0) == 1
        _multiply_row_of_codes[(-(-columns // _ROW_TILE[not by_column]), rows)](*operands, by_column, _ROW_TILE)
        return out
    tile_rows, tile_columns = 16 if rows <= 16 else 128, 64
    launch = _multiply_codes[(-(-rows // tile_rows) * -(-columns // tile_columns),)]
    launch(*operands, tile_rows, tile_columns, 64)
    return out
