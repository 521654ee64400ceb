"""Slices of tiles, and gathers and scatters in memory."""

from typing import Any

from lowland.language.blocks import along_axis
from lowland.language.dtypes import int64
from lowland.language.memory import load, store
from lowland.language.shapes import arange, checked_axis, item, ravel
from lowland.language.values import as_tuple, build, builtin, method, static_int, static_ints, tensor, to_tensor


@method
@builtin
def extract_slice(ful: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    return build("slice", ful, as_tuple(offsets), static_ints(sizes, "each size"), static_ints(strides, "each stride"))


@method
@builtin
def insert_slice(ful: tensor, sub: tensor, offsets: Any, sizes: Any, strides: Any) -> tensor:
    """A new tile: `ful` with one window replaced."""
    if static_ints(sizes, "each size") != sub.shape:
        raise ValueError(f"the sizes are {sizes}, but the tile to insert has shape {sub.shape}")
    return build("insert", ful, sub, as_tuple(offsets), static_ints(strides, "each stride"))


@method
@builtin
def get_element(src: tensor, indice: Any) -> tensor:
    ones = (1,) * len(src.shape)
    return item(extract_slice(src, indice, ones, ones))


def _check_ranks(rank: int, **lists: Any) -> None:
    for name, values in lists.items():
        if len(values) != rank:
            raise ValueError(f"{name} has {len(values)} items; expected {rank}")


def _wide(index: Any) -> tensor:
    index = to_tensor(index)
    if not index.dtype.is_int():
        raise TypeError(f"index must be an integer tensor, not {index.dtype}")
    return index.to(int64)


def _addressed(
    base: Any, shape: tuple[int, ...], dim: int, chosen: tensor, strides: Any, starts: Any, ends: Any
) -> tuple[tensor, Any]:
    """Pointers and a mask. Coordinates are `chosen` along `dim`, and run from `starts` to `ends` along the others."""
    _check_ranks(len(shape), strides=strides, start_offset=starts, end_offset=ends)
    mask: Any = True
    for axis, length in enumerate(shape):
        coordinate = chosen if axis == dim else along_axis(_wide(arange(0, length)), axis, len(shape)) + starts[axis]
        base = base + coordinate * strides[axis]
        if axis != dim:
            mask = mask & (coordinate < ends[axis])
    return base, mask


def _elementwise(
    base: Any, index: tensor, boundary: Any, dim: Any, strides: Any, ends: Any, starts: Any
) -> tuple[tensor, Any]:
    rank, index = len(index.shape), _wide(index)
    dim = checked_axis(dim, rank)
    _check_ranks(rank, start_offset=starts)
    pointers, mask = _addressed(base, index.shape, dim, index + starts[dim], strides, starts, ends)
    position = along_axis(_wide(arange(0, index.shape[dim])), dim, rank) + starts[dim]
    return pointers, mask & (position < ends[dim]) & (index >= 0) & (index < boundary)


@method
@builtin
def gather_out_to_ub(
    src: tensor,
    index: tensor,
    index_boundary: int,
    dim: int,
    src_stride: Any,
    end_offset: Any,
    start_offset: Any,
    other: Any = None,
) -> tensor:
    return load(*_elementwise(src, index, index_boundary, dim, src_stride, end_offset, start_offset), other)


@method
@builtin
def scatter_ub_to_out(
    ptr: tensor,
    value: Any,
    index: tensor,
    index_boundary: int,
    dim: int,
    dst_stride: Any,
    end_offset: Any,
    start_offset: Any,
) -> None:
    pointers, mask = _elementwise(ptr, index, index_boundary, dim, dst_stride, end_offset, start_offset)
    store(pointers, value, mask)


@method
@builtin
def index_put(
    ptr: tensor,
    index: tensor,
    value: tensor,
    dim: int,
    index_boundary: int,
    end_offset: Any,
    start_offset: Any,
    dst_stride: Any,
) -> None:
    dim = checked_axis(dim, len(value.shape))
    if index.numel != value.shape[dim]:
        raise ValueError(f"index has {index.numel} elements, but the value has {value.shape[dim]} along axis {dim}")
    chosen = along_axis(_wide(ravel(index)), dim, len(value.shape))
    pointers, mask = _addressed(ptr, value.shape, dim, chosen, dst_stride, start_offset, end_offset)
    store(pointers, value, mask & (chosen >= 0) & (chosen < index_boundary))


@method
@builtin
def index_select_simd(src: tensor, dim: int, index: tensor, src_shape: Any, src_offset: Any, read_shape: Any) -> tensor:
    rank = len(src_shape)
    dim = checked_axis(dim, rank)
    _check_ranks(rank, src_offset=src_offset, read_shape=read_shape)
    shape = tuple(index.numel if axis == dim else static_int(read_shape[axis], "read_shape") for axis in range(rank))
    strides = [_wide(1)]
    for length in reversed(src_shape[1:]):
        strides.insert(0, strides[0] * _wide(length))
    chosen = along_axis(_wide(ravel(index)), dim, rank)
    return load(*_addressed(src, shape, dim, chosen, strides, src_offset, src_shape))
