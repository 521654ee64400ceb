"""What memory an argument owns, and which allocations of this process are alive."""

from __future__ import annotations

import array
import contextlib
import ctypes
import gc
import itertools
import mmap
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from lowland.jit import dlpack
from lowland.jit.arguments import Memory
from lowland.jit.stand_ins import TensorWrapper

_BUFFERS = (numpy.ndarray, mmap.mmap, bytearray, array.array, ctypes.Array)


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


def _span_of_storage(storage: Any) -> Span:
    return Span(storage.data_ptr(), storage.nbytes())


def _storage_under(value: numpy.ndarray[Any, Any]) -> Span:
    base: Any = value
    while (below := base.obj if isinstance(base, memoryview) else getattr(base, "base", None)) is not None:
        base = below
        value = base if isinstance(base, numpy.ndarray) else value
    if hasattr(base, "untyped_storage"):
        return _span_of_storage(base.untyped_storage())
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
        storage, address, size = _span_of_storage(value.untyped_storage()), value.data_ptr(), value.element_size()
        reach = _strided(storage, address, size, value.shape, (size * stride for stride in value.stride()))
        # A storage that was resized to less, as sharded training does, leaves its views dangling.
        is_whole = reach.view.low + reach.view.size <= storage.low + storage.size
        return reach if is_whole and storage.low else Reach(storage, storage)
    if hasattr(value, "__array_interface__"):
        values = numpy.asarray(value)
        return _strided(_storage_under(values), values.ctypes.data, values.itemsize, values.shape, values.strides)
    return None


def _span_of(owner: Any) -> Span:
    if hasattr(owner, "nbytes") and hasattr(owner, "data_ptr"):
        return _span_of_storage(owner)
    try:
        return _storage_under(owner if isinstance(owner, numpy.ndarray) else numpy.frombuffer(owner, numpy.uint8))
    except ValueError:  # a closed mapping
        return Span(0, 0)


def _instances(objects: Iterable[Any], kinds: tuple[type, ...]) -> list[Any]:
    """By type alone: `isinstance` would run code in proxies and lazy modules."""
    objects = list(objects)
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, kinds)}
    return list(itertools.compress(objects, map(wanted.__contains__, map(type, objects))))


def _storages_among(objects: list[Any]) -> Iterator[Any]:
    if torch := sys.modules.get("torch"):
        for each in _instances(objects, (torch.Tensor, torch.UntypedStorage)):
            # Sparse, traced and wrapped tensors have no storage to show.
            with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():
                storage = each if isinstance(each, torch.UntypedStorage) else torch.Tensor.untyped_storage(each)
                if storage.device.type in ("cpu", "npu") and storage.data_ptr():
                    yield storage


def _all_objects() -> list[Any]:
    if not gc.get_freeze_count():
        return gc.get_objects()
    gc.unfreeze()
    objects = gc.get_objects()
    gc.freeze()
    return objects


def _buffers_among(objects: list[Any]) -> list[Any]:
    """The collector does not list arrays, nor containers that hold nothing else, nor the frames that are running."""
    held = gc.get_referents(*objects)
    for frame in sys._current_frames().values():
        while frame:
            held += frame.f_locals.values()
            frame = frame.f_back  # type: ignore[assignment]
    found = _instances(objects, _BUFFERS)
    while held:
        found += _instances(held, _BUFFERS)
        held = gc.get_referents(*itertools.filterfalse(gc.is_tracked, _instances(held, (dict, tuple))))
    return found


# Whatever earlier searches found, by id.
_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Allocations:
    """One launch's search for the memory behind integers. It looks in the cheapest places first."""

    def __init__(self, arguments: Iterable[Span], is_thorough: bool) -> None:
        self._spans = set(arguments)
        self._held: list[Any] = []  # so that no other thread frees them during the launch
        self._stages = self._search(is_thorough)
        self._has_given_all = False

    @staticmethod
    def _search(is_thorough: bool) -> Iterator[Iterable[Any]]:
        yield list(_owners.values())
        yield _storages_among(gc.get_objects(0) + gc.get_objects(1))
        objects = _all_objects()
        yield _storages_among(objects)
        if is_thorough:  # this takes about a second
            yield _buffers_among(objects)

    def _widen(self) -> bool:
        owners = next(self._stages, None)
        for owner in owners or ():
            self._held.append(owner)
            self._spans.add(_span_of(owner))
            with contextlib.suppress(TypeError):  # a bytearray cannot be referred to weakly
                _owners[id(owner)] = owner
        return owners is not None

    def _merged(self) -> list[Span]:
        merged: list[Span] = []
        for span in sorted(span for span in self._spans if span.size):
            if merged and merged[-1].holds(span.low):
                last = merged.pop()
                span = Span(last.low, max(last.size, span.low + span.size - last.low))
            merged.append(span)
        return merged

    def around(self, address: int) -> Span | None:
        while not (found := next((span for span in self._merged() if span.holds(address)), None)) and self._widen():
            pass
        return found

    def __call__(self, address: int) -> bytes | None:
        """For the run time: more allocations than it has, or None once there are no more."""
        if self._has_given_all:
            return None
        self._has_given_all = not self.around(address)
        return array.array("Q", itertools.chain(*self._merged())).tobytes()
