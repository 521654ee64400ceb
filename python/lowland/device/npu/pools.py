"""Memory pools, whose tensors get their memory from an allocator of the program's. Only the CPU back end has them."""

import contextlib
import ctypes
import mmap
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from lowland.device import settings, shim
from lowland.device.npu.devices import Device, device_index, init

_SPARE_BYTES = 4096  # as for any other tensor, since kernels overrun

# Allocators written in Python, by the name that their C function would have. They are in no library.
WITHOUT_LIBRARY: dict[str, Callable[..., Any]] = {}


class Allocator(NamedTuple):
    allocate: Callable[[int, int, None], int | None]  # of the size, the device and the stream
    free: Callable[[int, int, int, None], None]  # of the address and those


class NPUPluggableAllocator:
    """Two functions of a shared library: `void *(size_t, int, stream)` and `void (void *, size_t, int, stream)`."""

    def __init__(self, path_to_so_file: str | None, alloc_fn_name: str, free_fn_name: str) -> None:
        if path_to_so_file is None and alloc_fn_name in WITHOUT_LIBRARY:
            self._allocator = Allocator(WITHOUT_LIBRARY[alloc_fn_name], WITHOUT_LIBRARY[free_fn_name])
            return
        library, arguments = ctypes.CDLL(path_to_so_file), (ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
        allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *arguments)((alloc_fn_name, library))
        self._allocator = Allocator(
            allocate, ctypes.CFUNCTYPE(None, ctypes.c_void_p, *arguments)((free_fn_name, library))
        )

    def allocator(self) -> Allocator:
        return self._allocator


class _Segment(NamedTuple):
    device: int
    size: int
    requested: int


_segments: dict[int, _Segment] = {}  # by address, of all pools
_emptied: dict[int, int] = {}  # the bytes that have gone back to the system, by their segment's address
_mappings: dict[int, mmap.mmap] = {}


def map_pages(size: int, device: int, stream: None = None) -> int:
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_byte.from_buffer(pages))
    _mappings[address] = pages
    return address


def unmap_pages(address: int, size: int, device: int, stream: None = None) -> None:
    _mappings.pop(address).close()


def set_resident(address: int, is_resident: bool) -> None:
    """Pages that go back to the system keep their addresses, and read as zeros."""
    if address not in _mappings:
        raise ValueError(f"no pool has memory at {address:#x}")
    if is_resident:
        _emptied.pop(address, None)
    else:
        _mappings[address].madvise(mmap.MADV_DONTNEED)
        _emptied[address] = _segments[address].requested


def emptied_bytes(device: int) -> int:
    return sum(size for address, size in _emptied.copy().items() if _segments[address].device == device)


def _described(address: int, segment: _Segment) -> dict[str, Any]:
    block = {"address": address, "size": segment.size, "requested_size": segment.requested, "state": "active_allocated"}
    sizes = dict.fromkeys(("total_size", "allocated_size", "active_size"), segment.size)
    return {"device": segment.device, "address": address, **sizes, "blocks": [block]}


def memory_snapshot() -> list[dict[str, Any]]:
    """The segments of all pools."""
    return [_described(*each) for each in _segments.copy().items()]


class MemPool:
    """Every storage is a segment of its own, which goes back to the allocator as soon as it is freed."""

    def __init__(self, allocator: Allocator | None = None) -> None:
        if settings.backend() != "cpu":
            raise NotImplementedError("memory pools, which sleep mode needs, are not built for the CUDA back end")
        self.allocator, self._addresses = allocator or Allocator(map_pages, unmap_pages), set[int]()

    def snapshot(self) -> list[dict[str, Any]]:
        return [each for each in memory_snapshot() if each["address"] in self._addresses]

    def _take(self, requested: int, device: int) -> torch.Tensor:
        size = -(-(requested + _SPARE_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
        try:
            address = self.allocator.allocate(size, device, None)
        except (OSError, OverflowError):
            address = None
        if not address:
            raise torch.OutOfMemoryError(f"NPU out of memory. The pool's allocator did not give {size} bytes")
        _segments[address] = _Segment(device, size, requested)
        self._addresses.add(address)
        memory = (ctypes.c_byte * requested).from_address(address)
        weakref.finalize(memory, self._give_back, address, size, device).atexit = False
        return torch.frombuffer(memory, dtype=torch.uint8)

    def _give_back(self, address: int, size: int, device: int) -> None:
        self._addresses.remove(address)
        _emptied.pop(address, None)
        del _segments[address]
        self.allocator.free(address, size, device, None)


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: Device = None) -> Iterator[None]:
    """This thread's new tensors on the device take their memory from the pool."""
    index = device_index(device)
    init()
    with shim.Pooling(index, pool._take):
        yield
