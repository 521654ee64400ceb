"""Block pointers and tensor descriptors: windows on a strided array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lowland.language.dtypes import block_type, dtype, float32, int8, int32, int64, pointer_type, uint32
from lowland.language.shapes import arange, full, item, reshape
from lowland.language.values import (
    Bundle,
    as_tuple,
    bound_method,
    build,
    builtin,
    check_choice,
    emit,
    method,
    static_ints,
    tensor,
    to_tensor,
    writable,
)


def _integers(values: Any, kind: dtype, role: str, rank: int) -> tuple[tensor, ...]:
    scalars = tuple(map(to_tensor, as_tuple(values)))
    if len(scalars) != rank or not all(scalar.dtype.is_int() and scalar.numel == 1 for scalar in scalars):
        raise ValueError(f"expected {rank} scalar integers as {role}, but got {list(scalars)}")
    return tuple(item(scalar).to(kind) for scalar in scalars)


def along_axis(line: tensor, axis: int, rank: int) -> tensor:
    return reshape(line, tuple(line.numel if each == axis else 1 for each in range(rank)))


class _Window(Bundle):
    def __init__(self, base: Any, shape: Any, strides: Any, block_shape: Any, shape_type: dtype) -> None:
        if not isinstance(base, tensor) or not base.type.is_ptr():
            raise ValueError(f"Expected `base` to be a scalar pointer, but got {base!r}")
        self.block_shape = static_ints(block_shape, "each length of block_shape")
        full(self.block_shape, 0, int8)  # checks its size
        self.base = (
            base.to(pointer_type(int8, const=base.dtype.is_const())) if base.dtype.element_ty.is_bool() else base
        )
        self.shape = _integers(shape, shape_type, "the shape", len(self.block_shape))
        self.strides = _integers(strides, int64, "the strides", len(self.block_shape))

    @property
    def block_type(self) -> block_type:
        return block_type(self.base.dtype.element_ty, self.block_shape)

    def padding(self, option: str) -> float:
        check_choice("the padding option", option, "zero", "nan")
        if option == "nan" and not self.base.dtype.element_ty.is_floating():
            raise ValueError("Padding option `nan` is not supported for integer blocks")
        return math.nan if option == "nan" else 0

    def _positions(self, offsets: tuple[tensor, ...]) -> list[tensor]:
        return [
            start.to(int64) + arange(0, count).to(int64) for start, count in zip(offsets, self.block_shape, strict=True)
        ]

    def _lanes(self, positions: list[tensor], checked_axes: Any) -> tuple[tensor, tensor | None]:
        """The pointers and the mask of the elements that have these positions along the axes."""
        pointers, mask = self.base, None
        for axis, line in enumerate(positions):
            position = along_axis(line, axis, len(positions))
            pointers = pointers + position * self.strides[axis]
            if axis in checked_axes:
                inside = (position >= 0) & (position < self.shape[axis])
                mask = inside if mask is None else mask & inside
        return pointers, mask


class block_pointer(_Window):
    def __init__(self, base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any) -> None:
        super().__init__(base, shape, strides, block_shape, int64)
        self.offsets = _integers(offsets, int64, "the offsets", len(self.block_shape))

    def __repr__(self) -> str:
        return str(self.type)

    def __getattr__(self, name: str) -> Any:
        return bound_method(self, name)

    @property
    def type(self) -> pointer_type:
        return pointer_type(self.block_type)

    dtype = type

    def lanes(self, boundary_check: Any) -> tuple[tensor, tensor | None]:
        axes = () if boundary_check is None else static_ints(boundary_check, "each axis of boundary_check")
        if not all(0 <= axis < len(self.block_shape) for axis in axes):
            raise ValueError(f"boundary_check is {axes}, but the block has rank {len(self.block_shape)}")
        return self._lanes(self._positions(self.offsets), axes)


@builtin
def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> block_pointer:
    if sorted(static_ints(order, "each axis of the order")) != list(range(len(as_tuple(block_shape)))):
        raise ValueError(f"Expected a permutation of the block's axes as the order, but got {order}")
    return block_pointer(base, shape, strides, offsets, block_shape)


@method
@builtin
def advance(base: block_pointer, offsets: Any) -> block_pointer:
    if not isinstance(base, block_pointer):
        raise TypeError(f"advance needs a block pointer, but got {base!r}")
    steps = _integers(offsets, int64, "the offsets", len(base.offsets))
    moved = base.with_parts(base.parts())
    moved.offsets = tuple(offset + step for offset, step in zip(base.offsets, steps, strict=True))
    return moved


vars(advance)["_must_use_result"] = "Note that tl.advance does not have any side effects: assign its result."


def _atomic_method(kind: str) -> Callable[..., None]:
    def apply(self: tensor_descriptor, offsets: Any, value: Any) -> None:
        pointers, mask = self._block(offsets)
        emit("atomic", kind, writable(pointers), mask, value)

    return builtin(apply)


class tensor_descriptor(_Window):
    """Reads outside the array give the padding, and writes there are dropped."""

    def __init__(
        self,
        base: Any,
        shape: Any,
        strides: Any,
        block_shape: Any,
        padding_option: str = "zero",
        rounds_to_tf32: bool = False,
    ) -> None:
        super().__init__(base, shape, strides, block_shape, int32)
        self.padding(padding_option)
        if rounds_to_tf32 and self.dtype is not float32:
            raise ValueError(f"round_f32_to_tf32 is only for float32, not {self.dtype}")
        self.padding_option, self.rounds_to_tf32 = padding_option, rounds_to_tf32

    def __repr__(self) -> str:
        return f"tensor_descriptor<{self.block_type}>"

    @property
    def dtype(self) -> dtype:
        return self.base.dtype.element_ty

    def _block(self, offsets: Any) -> tuple[tensor, tensor | None]:
        rank = len(self.block_shape)
        return self._lanes(self._positions(_integers(offsets, int64, "the offsets", rank)), range(rank))

    def _rows(self, rows: tensor, column: Any) -> tuple[tensor, tensor | None]:
        if len(self.block_shape) != 2 or self.block_shape[0] != 1 or len(rows.shape) != 1:
            raise ValueError("a gather or scatter needs a descriptor whose block is one row, and a 1-D tile of rows")
        columns = self._positions(_integers((0, column), int64, "the offsets", 2))[1]
        return self._lanes([rows.to(int64), columns], (0, 1))

    def _read(self, pointers: tensor, mask: tensor | None) -> tensor:
        values = build("load", pointers, mask, self.padding(self.padding_option))
        if not self.rounds_to_tf32:
            return values
        bits = values.to(uint32, bitcast=True)  # to nearest even, keeping 10 bits of the mantissa
        rounded = (bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13
        return build("where", abs(values) < math.inf, rounded.to(float32, bitcast=True), values)

    @builtin
    def load(self, offsets: Any) -> tensor:
        return self._read(*self._block(offsets))

    @builtin
    def store(self, offsets: Any, value: Any) -> None:
        pointers, mask = self._block(offsets)
        emit("store", writable(pointers), mask, value)

    @builtin
    def gather(self, x_offsets: tensor, y_offset: Any) -> tensor:
        return self._read(*self._rows(x_offsets, y_offset))

    @builtin
    def scatter(self, value: Any, x_offsets: tensor, y_offset: Any) -> None:
        pointers, mask = self._rows(x_offsets, y_offset)
        emit("store", writable(pointers), mask, value)

    atomic_add, atomic_min, atomic_max = _atomic_method("add"), _atomic_method("min"), _atomic_method("max")
    atomic_and, atomic_or, atomic_xor = _atomic_method("and"), _atomic_method("or"), _atomic_method("xor")


@builtin
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    return tensor_descriptor(base, shape, strides, block_shape, padding_option)


@builtin
def load_tensor_descriptor(desc: tensor_descriptor, offsets: Any) -> tensor:
    return desc.load(offsets)


@builtin
def store_tensor_descriptor(desc: tensor_descriptor, offsets: Any, value: Any) -> None:
    desc.store(offsets, value)
