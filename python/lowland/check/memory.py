"""Which allocations of this process are alive."""

from __future__ import annotations

import array
import contextlib
import ctypes
import gc
import itertools
import mmap
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy

from lowland.jit.extents import Span, span_of_storage, storage_under

_BUFFERS = (numpy.ndarray, mmap.mmap, bytearray, array.array, ctypes.Array)


def _span_of(owner: Any) -> Span:
    if hasattr(owner, "nbytes") and hasattr(owner, "data_ptr"):
        return span_of_storage(owner)
    try:
        return storage_under(owner if isinstance(owner, numpy.ndarray) else numpy.frombuffer(owner, numpy.uint8))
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
