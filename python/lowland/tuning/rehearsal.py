"""Lets a tuner launch a kernel many times and leave the caller's memory as it was.

The compiler says which arguments a kernel writes. Trials run on copies of their storages, so threads and processes that
use other parts of those are not disturbed either.
"""

from __future__ import annotations

import contextlib
import os
import struct
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from lowland.jit import CompiledKernel, JITFunction
from lowland.jit.places import Place
from lowland.jit.slots import tensors_by_slot

# A copy lies in its page as the original does, with a page to spare on each side, as kernels that stray expect.
_PAGE_BYTES = 4096


class CannotRehearse(Exception):
    """Its message completes "the kernel ..."."""


class _Stretch(NamedTuple):
    low: int
    size: int
    ordinal: int | None  # of the GPU that holds it


def _bytes_of(stretch: _Stretch) -> Any:
    interface = {"shape": (stretch.size,), "typestr": "|u1", "data": (stretch.low, False), "version": 3}
    if stretch.ordinal is None:
        import numpy

        return numpy.asarray(types.SimpleNamespace(__array_interface__=interface))
    import torch

    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=f"cuda:{stretch.ordinal}")


class _Copy:
    def __init__(self, stretch: _Stretch, place: Place) -> None:
        import numpy

        size, self.original = stretch.size + 3 * _PAGE_BYTES, _bytes_of(stretch)
        too_large = CannotRehearse(f"writes to a storage of {stretch.size:,} bytes, and there is no room for a copy")
        if place.cuda:
            import torch

            try:
                room: Any = torch.empty(size, dtype=torch.uint8, device=f"cuda:{place.ordinal}")
            except torch.OutOfMemoryError:
                raise too_large from None
            self.original, start = torch.as_tensor(self.original), room.data_ptr()
        elif 4 * size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise too_large
        else:
            room = numpy.empty(size, numpy.uint8)
            start = room.ctypes.data
        skipped = _PAGE_BYTES + (stretch.low - start) % _PAGE_BYTES
        self.bytes, self.shift = room[skipped : skipped + stretch.size], start + skipped - stretch.low
        self.is_read = self.is_fresh = False

    def refresh(self) -> None:
        if not self.is_fresh:
            self.bytes[...] = self.original
            self.is_fresh = True


def _stretch_under(tensor: Any, place: Place) -> _Stretch | None:
    """The whole storage, since a kernel may take a view's address and go beyond it. None if that is not known."""
    from lowland.jit.extents import reach_of

    reach = None if tensor is None else reach_of(tensor)
    on_gpu = place.cuda and tensor is not None and not str(tensor.device).startswith("cpu")
    return reach and _Stretch(*reach.storage, place.ordinal if on_gpu else None)


def _merged(stretches: list[_Stretch]) -> list[_Stretch]:
    merged: list[_Stretch] = []
    for low, size, ordinal in sorted(stretches, key=lambda stretch: stretch.low):
        if merged and low < merged[-1].low + merged[-1].size:
            merged[-1] = merged[-1]._replace(size=max(merged[-1].size, low + size - merged[-1].low))
        elif size:
            merged.append(_Stretch(low, size, ordinal))
    return merged


class Rehearsal:
    """With `in_place`, for those who look at a trial's results, trials get the real memory and `undo` puts it back.

    With `is_trusted`, the caller's own settings see to whatever cannot be copied.
    """

    def __init__(self, in_place: bool, is_trusted: bool) -> None:
        self.in_place, self.is_trusted = in_place, is_trusted
        self._thread = threading.get_ident()
        self._copies: dict[_Stretch, _Copy] = {}
        self._last: tuple[Any, bytes, bytes] | None = None

    @contextlib.contextmanager
    def of(self, function: JITFunction[Any]) -> Iterator[None]:
        outer, function._rehearsal = function._rehearsal, self._slots_for
        try:
            yield
        finally:
            function._rehearsal = outer

    @property
    def has_run(self) -> bool:
        return self._last is not None

    def prepare(self) -> None:
        """Does the next trial's copying now, outside the time that is measured."""
        for copy in self._copies.values():
            if copy.is_read and not self.in_place:
                copy.refresh()

    def expire(self) -> None:
        """A hook has changed the arguments."""
        for copy in () if self.in_place else self._copies.values():
            copy.is_fresh = False

    def undo(self) -> None:
        for copy in self._copies.values() if self.in_place else ():
            if copy.is_fresh:
                copy.original[...] = copy.bytes
                copy.is_fresh = False

    def _slots_for(self, kernel: CompiledKernel, values: tuple[Any, ...], words: bytes, place: Place) -> bytes:
        if threading.get_ident() != self._thread:
            return words
        if not self._last or self._last[:2] != (kernel, words):
            self._last = kernel, words, self._plan(kernel, values, words, place)
        for copy in self._copies.values():
            if self.in_place or copy.is_read:
                copy.refresh()
            copy.is_fresh = self.in_place
        return self._last[2]

    def _plan(self, kernel: CompiledKernel, values: tuple[Any, ...], words: bytes, place: Place) -> bytes:
        uses, given = kernel.uses, struct.unpack(f"{len(kernel.slots)}Q", words)
        addresses = list(given)
        if uses.writes_elsewhere and not self.is_trusted:
            raise CannotRehearse("writes through addresses that it loads or computes")
        pointers = [
            (slot, address, _stretch_under(tensor, place))
            for slot, address, tensor in zip(
                kernel.slots, addresses, tensors_by_slot(kernel.slots, values), strict=True
            )
            if slot.is_pointer and address
        ]
        written = [(slot, stretch) for slot, _, stretch in pointers if slot.parameter in uses.written]
        for slot, stretch in written:
            if stretch is None and not self.is_trusted:
                raise CannotRehearse(f"writes to `{slot.name}`, which gives an address but no size")
        needed = _merged([stretch for _, stretch in written if stretch])
        self._copies = {each: copy for each, copy in self._copies.items() if each in needed or self._holds_undo(copy)}
        for stretch in needed:
            try:
                copy = self._copies[stretch] = self._copies.get(stretch) or _Copy(stretch, place)
            except CannotRehearse:
                if self.is_trusted:
                    continue
                raise
            inside = range(stretch.low, stretch.low + stretch.size)
            copy.is_read = any(address in inside and slot.parameter in uses.read for slot, address, _ in pointers)
            for index, slot in enumerate(kernel.slots):
                if slot.is_pointer and not self.in_place and given[index] in inside:
                    addresses[index] += copy.shift
        return struct.pack(f"{len(addresses)}Q", *addresses)

    def _holds_undo(self, copy: _Copy) -> bool:
        return self.in_place and copy.is_fresh
