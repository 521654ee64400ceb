"""triton.tools.ragged_tma: one descriptor for all the slices of an axis, each with bounds of its own.

The ragged axis is given the length `_END`, and a slice is addressed as its last rows, so that the descriptor's own
bound cuts the slice off. Two more axes in front move the address back to where the slice really is.
"""

from collections.abc import Sequence
from typing import Any

from lowland.jit.stand_ins import TensorDescriptor
from lowland.language import reshape, tensor, tensor_descriptor
from lowland.language.values import builtin

_END = 1 << 30


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    shape, strides = list(T.shape), list(T.stride())
    if len(block_shape) != len(shape):
        raise ValueError(f"the block {list(block_shape)} and the tensor {shape} differ in rank")
    if shape[ragged_dim] > _END:
        raise ValueError(f"the ragged axis has {shape[ragged_dim]:,} rows; at most {_END:,} are supported")
    shape[ragged_dim], step = _END, strides[ragged_dim]
    return TensorDescriptor(T, [_END + 1, _END + 1, *shape], [-step, step, *strides], [1, 1, *block_shape])


@builtin
def to_ragged_indices(slice_off: Any, slice_size: Any, row: Any) -> tuple[Any, Any, Any]:
    """The offsets along the two added axes, and along the ragged one."""
    return _END, slice_off + slice_size, _END - slice_size + row


def _offsets(slice_off: Any, slice_size: Any, coords: Sequence[Any], ragged_dim: int) -> list[Any]:
    offsets = list(coords)
    back, forward, offsets[ragged_dim] = to_ragged_indices(slice_off, slice_size, coords[ragged_dim])
    return [back, forward, *offsets]


@builtin
def load_ragged(TMA: tensor_descriptor, slice_off: Any, slice_size: Any, coords: Any, ragged_dim: int = 0) -> tensor:
    return reshape(TMA.load(_offsets(slice_off, slice_size, coords, ragged_dim)), TMA.block_shape[2:])


@builtin
def store_ragged(
    TMA: tensor_descriptor, slice_off: Any, slice_size: Any, coords: Any, data: tensor, ragged_dim: int = 0
) -> None:
    TMA.store(_offsets(slice_off, slice_size, coords, ragged_dim), data[None, None])


@builtin
def atomic_add_ragged(
    TMA: tensor_descriptor, slice_off: Any, slice_size: Any, coords: Any, data: tensor, ragged_dim: int = 0
) -> None:
    TMA.atomic_add(_offsets(slice_off, slice_size, coords, ragged_dim), data[None, None])
