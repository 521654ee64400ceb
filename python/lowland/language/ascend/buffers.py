"""triton.extension.buffer.language: tiles that can be written in place, in one of the chip's memories."""

from __future__ import annotations

import enum
import functools
import math
import operator
from typing import Any

from lowland.language.ascend import cores, layouts
from lowland.language.debugging import check_at_run_time
from lowland.language.dtypes import dtype
from lowland.language.session import Handle
from lowland.language.shapes import zeros
from lowland.language.values import Bundle, as_tuple, build, builtin, emit, static_ints, tensor

address_space = enum.Enum("address_space", "Zero GM L1 L0A L0B L0C UB SSBUF FixBUF BiasBUF")
_ALIGNMENT_BYTES = 32


class _Memory:
    """What `alloc` made. Views share it."""

    def __init__(self, first: tensor) -> None:
        self.variable: Handle = emit("var", first)
        self.shape, self.dtype = first.shape, first.dtype
        emit("set", self.variable, first)


class buffer(Bundle):
    """A window on a memory, which at first is all of it."""

    def __init__(self, memory: _Memory, space: address_space | None, offsets: Any, shape: tuple[int, ...]) -> None:
        if space is not None and not isinstance(space, address_space):
            raise TypeError(f"expected one of ascend_address_space, but got {space!r}")
        self.memory, self.space, self.offsets, self.shape = memory, space, offsets, shape

    def __repr__(self) -> str:
        return f"buffer<{self.dtype}{list(self.shape)}, {self.space.name if self.space else 'no space'}>"

    @property
    def dtype(self) -> dtype:
        return self.memory.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def subview(self, offsets: Any, sizes: Any, strides: Any) -> buffer:
        return subview(self, offsets, sizes, strides)

    def to_tensor(self, writable: bool = True, target_shape: Any = None) -> tensor:
        return to_tensor(self, writable, target_shape)

    def write(self, tile: tensor) -> None:
        if (tile.shape, tile.dtype) != (self.shape, self.dtype):
            raise TypeError(f"{tile} cannot be put in {self}: they must have the same shape and type")
        if self.shape != self.memory.shape:
            if self.space is address_space.L1:
                cores.refuse_two_vector_cores("each write a part of one buffer in L1")
            tile = build("insert", build("get", self.memory.variable), tile, self.offsets, (1,) * len(self.shape))
        emit("set", self.memory.variable, tile)


def checked(value: Any, role: str, *spaces: address_space) -> buffer:
    if not isinstance(value, buffer):
        raise TypeError(f"{role} must be a buffer, not {value!r}")
    if spaces and value.space not in spaces:
        raise TypeError(f"{role}'s AddressSpace must be {' or '.join(each.name for each in spaces)}: it is {value}")
    return value


@builtin
def alloc(etype: dtype, shape: Any, _address_space: address_space | None = None, is_mem_unique: bool = False) -> buffer:
    """It starts as zeros."""
    if etype.is_bool():
        raise TypeError("Unsupported alloc int1 type: use int8")
    return to_buffer(zeros(shape, etype), _address_space)


@builtin
def to_buffer(tensor: Any, space: address_space | None = None, bind_buffer: buffer | None = None) -> buffer:
    """A new buffer that holds the tile; or `bind_buffer`, which now does."""
    if not getattr(tensor, "shape", ()):
        raise TypeError("scalar type cannot be converted to buffer")
    if bind_buffer is None:
        return buffer(_Memory(tensor), space, (0,) * len(tensor.shape), tensor.shape)
    checked(bind_buffer, "bind_buffer").write(tensor)
    return bind_buffer


@builtin
def to_tensor(memref: buffer, writable: bool = True, target_shape: Any = None) -> tensor:
    """What the buffer holds now. A `target_shape` converts between a matrix and its fractal layout."""
    tile = build("get", checked(memref, "memref").memory.variable)
    if memref.shape != tile.shape:
        tile = build("slice", tile, memref.offsets, memref.shape, (1,) * len(memref.shape))
    return layouts.converted(tile, static_ints(target_shape, "each length of a shape")) if target_shape else tile


def _check_alignment(memory: _Memory, offsets: tuple[Any, ...], sizes: tuple[int, ...]) -> None:
    steps = [math.prod(memory.shape[axis + 1 :]) * memory.dtype.itemsize for axis in range(len(sizes))]
    starts = [] if any(isinstance(each, tensor) for each in offsets) else [sum(map(operator.mul, offsets, steps))]
    if any(each % _ALIGNMENT_BYTES for each in starts + (steps[-2:-1] if sizes[1:] and sizes[1] > 1 else [])):
        raise TypeError(f"the start of a subview and of its rows should be {_ALIGNMENT_BYTES}-bytes aligned")


@builtin
def subview(src: buffer, offsets: Any, sizes: Any, strides: Any) -> buffer:
    offsets, sizes = as_tuple(offsets), static_ints(sizes, "each size")
    if not len(checked(src, "src").shape) == len(offsets) == len(sizes) == len(as_tuple(strides)):
        raise ValueError(f"a subview of {src} needs {len(src.shape)} offsets, sizes and strides")
    if set(static_ints(strides, "each stride")) != {1}:
        raise TypeError("all strides should be 1 in a subview")
    fits = [(at >= 0) & (at + size <= whole) for at, size, whole in zip(offsets, sizes, src.shape, strict=True)]
    outside = f"this subview of shape {list(sizes)} is not inside {src}"
    if any(each is False for each in fits) or not all(0 < a <= b for a, b in zip(sizes, src.shape, strict=True)):
        raise ValueError(outside)
    if any(isinstance(each, tensor) for each in fits):
        check_at_run_time(functools.reduce(operator.and_, fits), outside)
    offsets = tuple(map(operator.add, src.offsets, offsets))
    _check_alignment(src.memory, offsets, sizes)
    return buffer(src.memory, src.space, offsets, sizes)
