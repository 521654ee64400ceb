"""LoRA: each token times the matrix of its own adapter. A negative index is a token without one."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import (
    check_axes,
    check_floats,
    check_indices,
    check_range,
    check_shape,
    padded,
    prepare_to_write,
)
from lowland.ops.declaration import operator
from lowland.tracers import only_describes

tl: Any = lowland.language

_WIDEST_STEP, _TILE_ELEMENTS = 256, 4096


@jit
def _adapt(
    y: Any,
    x: Any,
    weight: Any,
    adapters: Any,
    sizes: Any,
    strides: Any,
    scale: Any,
    ADD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    count, columns, depth = sizes
    token, column = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64) * TILE[0] + tl.arange(0, TILE[0])
    adapter = tl.load(adapters + token).to(tl.int64)
    if (adapter < 0) | (adapter >= count):
        return
    total, is_column = tl.zeros((TILE[0],), tl.float32), column < columns
    for start in range(0, depth, TILE[1]):
        along = start + tl.arange(0, TILE[1])[None, :]
        tile = tl.load(
            weight + (adapter * columns + column[:, None]) * depth + along, is_column[:, None] & (along < depth), 0
        )
        total += tl.sum(tile.to(tl.float32) * tl.load(x + token * depth + along, along < depth, 0).to(tl.float32), 1)
    at = y + token * strides[0] + column * strides[1]
    tl.store(at, total * scale + tl.load(at, is_column) if ADD else total * scale, is_column)


def _multiply(x: Tensor, weight: Tensor, adapters: Tensor, y: Tensor, scale: float, columns: slice | None) -> None:
    """With `columns`, the product is added to those of `y`."""
    check_floats(x=x, weight=weight, y=y)
    check_axes("x", x, 2)
    check_axes("y", y, 2)
    check_axes("weight", weight, 3, 4)
    if columns and not 0 <= columns.start <= columns.stop <= y.shape[1]:
        raise ArgumentError(f"the slice from {columns.start} to {columns.stop} is not in y's {y.shape[1]} columns")
    target = y[:, columns] if columns else y
    check_shape("y", y, x.shape[0], y.shape[1])
    check_shape("weight", weight, len(weight), *[1] * (weight.dim() - 3), target.shape[1], x.shape[1])
    check_indices("indices", adapters)
    check_shape("indices", adapters, x.shape[0])
    if only_describes(x):
        return
    check_range("indices", adapters, -(2**31), len(weight))
    prepare_to_write("y", y)
    sizes, step = (len(weight), *weight.shape[-2:]), min(padded(x.shape[1]), _WIDEST_STEP)
    tile = min(padded(sizes[1]), _TILE_ELEMENTS // step), step
    inputs = x.contiguous(), weight.contiguous(), adapters.contiguous()
    _adapt[(len(x), -(-sizes[1] // tile[0]))](target, *inputs, sizes, y.stride(), float(scale), bool(columns), tile)


def _of_each_token(x: Tensor, lora_indices: Tensor, seq_len: Tensor) -> Tensor:
    """Tokens after the last sequence have no adapter."""
    check_axes("x", x, 2)
    check_indices("lora_indices", lora_indices, 1)
    check_indices("seq_len", seq_len)
    check_shape("seq_len", seq_len, lora_indices.shape[0])
    if not x.is_meta:
        check_range("seq_len", seq_len, 0, 2**31)
    sequence = torch.searchsorted(seq_len.cumsum(0), torch.arange(x.shape[0], device=x.device), right=True)
    return torch.nn.functional.pad(lora_indices, (0, 1), value=-1).index_select(0, sequence)


_writing_y = operator(namespace="_C_ascend", writes="y", refuses_gradient=True, opaque=True)


@_writing_y
def bgmv_shrink(x: Tensor, weight: Tensor, indices: Tensor, y: Tensor, scale: float) -> None:
    """`y[t] = scale * weight[indices[t]] @ x[t]`."""
    _multiply(x, weight, indices, y, scale, None)


@_writing_y
def bgmv_expand(x: Tensor, weight: Tensor, indices: Tensor, y: Tensor, slice_offset: int, slice_size: int) -> None:
    """Adds `weight[indices[t]] @ x[t]` to a slice of `y[t]`."""
    _multiply(x, weight, indices, y, 1, slice(slice_offset, slice_offset + slice_size))


@_writing_y
def sgmv_shrink(x: Tensor, weight: Tensor, lora_indices: Tensor, seq_len: Tensor, y: Tensor, scale: float) -> None:
    """`bgmv_shrink` with an index for each sequence."""
    _multiply(x, weight, _of_each_token(x, lora_indices, seq_len), y, scale, None)


@_writing_y
def sgmv_expand(
    x: Tensor, weight: Tensor, lora_indices: Tensor, seq_len: Tensor, y: Tensor, slice_offset: int, slice_size: int
) -> None:
    """`bgmv_expand` with an index for each sequence."""
    columns = slice(slice_offset, slice_offset + slice_size)
    _multiply(x, weight, _of_each_token(x, lora_indices, seq_len), y, 1, columns)
