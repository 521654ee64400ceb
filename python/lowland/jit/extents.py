"""What memory an argument owns."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy

from lowland.jit import dlpack
from lowland.jit.arguments import Memory
from lowland.jit.stand_ins import TensorWrapper


class Span(NamedTuple):
    low: int
    size: int

    def holds(self, address: int) -> bool:
        return self.low <= address < self.low + self.size


class Reach(NamedTuple):
    """As in runtime/check/check.h."""

    storage: Span
    view: Span
    axes: tuple[tuple[int, int], ...] = ()
    row_bytes: int = 0


EVERYWHERE = Reach(Span(0, 1 << 62), Span(0, 1 << 62))


def _strided(storage: Span | None, address: int, size: int, shape: Sequence[int], strides: Iterable[int]) -> Reach:
    """`size` and `strides` are in bytes."""
    if 0 in shape:
        return Reach(storage or Span(address, 0), Span(address, 0))
    steps = [(stride, length) for stride, length in zip(strides, shape, strict=True) if stride and length > 1]
    low = address + sum(stride * (length - 1) for stride, length in steps if stride < 0)
    row = extent = size
    axes: list[tuple[int, int]] = []
    is_nested = True
    for stride, length in sorted((abs(stride), length) for stride, length in steps):
        is_nested &= stride >= extent
        if stride == extent and not axes:
            row *= length
        else:
            axes.insert(0, (stride, length))
        extent += stride * (length - 1)
    view = Span(low, extent)
    # Where rows interleave or overlap, the gaps count as part of the view.
    return Reach(storage or view, view, tuple(axes) if is_nested else (), row)


def span_of_storage(storage: Any) -> Span:
    return Span(storage.data_ptr(), storage.nbytes())


def storage_under(value: numpy.ndarray[Any, Any]) -> Span:
    base: Any = value
    while (below := base.obj if isinstance(base, memoryview) else getattr(base, "base", None)) is not None:
        base = below
        value = base if isinstance(base, numpy.ndarray) else value
    if hasattr(base, "untyped_storage"):
        return span_of_storage(base.untyped_storage())
    with contextlib.suppress(TypeError, ValueError, BufferError):
        value = base if isinstance(base, numpy.ndarray) else numpy.frombuffer(base, numpy.uint8)
    return _strided(None, value.ctypes.data, value.itemsize, value.shape, value.strides).view


def reach_of(value: Any) -> Reach | None:
    """None for an object that gives only an address."""
    if isinstance(value, Memory) and type(value.owner).__name__ == "PyCapsule":
        # DLPack describes only the view, so its extent stands for the storage.
        size, shape, strides = dlpack.layout(value.owner)
        return _strided(None, value.address, size, shape, (size * stride for stride in strides))
    if isinstance(value, Memory):
        return reach_of(value.owner)
    if isinstance(value, TensorWrapper):
        return reach_of(value.base)
    if hasattr(value, "untyped_storage"):
        storage, address, size = span_of_storage(value.untyped_storage()), value.data_ptr(), value.element_size()
        reach = _strided(storage, address, size, value.shape, (size * stride for stride in value.stride()))
        # A storage that was resized to less, as sharded training does, leaves its views dangling.
        is_whole = reach.view.low + reach.view.size <= storage.low + storage.size
        return reach if is_whole and storage.low else Reach(storage, storage)
    if hasattr(value, "__array_interface__"):
        values = numpy.asarray(value)
        return _strided(storage_under(values), values.ctypes.data, values.itemsize, values.shape, values.strides)
    if interface := getattr(value, "__cuda_array_interface__", None):
        size, shape = int(interface["typestr"][2:]), interface["shape"]
        strides = interface.get("strides") or [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return _strided(None, interface["data"][0], size, shape, strides)
    return None
