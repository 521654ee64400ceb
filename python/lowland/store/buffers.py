"""Tensors, arrays and buffers as the addresses and sizes that C takes."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from lowland._core.cuda import wait_for_stream
from lowland._core.store import start_of
from lowland.device.settings import simulated_gpu


def _check_memory(tensor: Any) -> None:
    """A view of a fake or freed tensor still has an offset, and so an address."""
    try:
        storage = tensor.untyped_storage()
        room = storage.nbytes() if storage.device.type != "meta" and storage.data_ptr() else 0
    except RuntimeError:  # a wrapper has none
        room = 0
    if not (count := tensor.numel()):
        return
    if not tensor.is_contiguous():
        count = 1 + sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
    if (tensor.storage_offset() + count) * tensor.element_size() > room:
        raise TypeError("a tensor has elements but no memory for them: it is fake, wraps another, or has been freed")


class Pieces:
    """The memory of a batch of values, each one object or a list of them. It stays alive as long as this does.

    What is not contiguous goes through a contiguous copy, in row-major order.
    """

    def __init__(self, values: Iterable[Any], *, writable: bool) -> None:
        self.starts: list[list[int]] = []
        self.sizes: list[list[int]] = []
        self._writable = writable
        self._owners: list[object] = []
        self._afterwards: list[tuple[int, Callable[[], object]]] = []
        self._devices: set[Any] = set()
        plain = getattr(sys.modules.get("torch"), "Tensor", None)
        for value in values:
            starts, sizes = [], []
            for piece in value or [b""] if isinstance(value, (list, tuple)) else [value]:
                start, size = self._add_plain_tensor(piece) if type(piece) is plain else self._add(piece)
                starts.append(start)
                sizes.append(size)
            self.starts.append(starts)
            self.sizes.append(sizes)
        for device in self._devices:  # the store copies on a stream of its own
            stream = getattr(sys.modules["torch"], device.type).current_stream(device)
            if device.type == "cuda" and not simulated_gpu() and not wait_for_stream(device.index, stream.cuda_stream):
                raise KeyboardInterrupt
            stream.synchronize()

    def finish(self, filled: list[bool]) -> None:
        """After a get: complete the values that were filled."""
        for index, action in self._afterwards:
            if filled[index]:
                action()

    def _add(self, piece: Any) -> tuple[int, int]:
        torch = sys.modules.get("torch")
        if torch and isinstance(piece, torch.Tensor):
            return self._add_tensor(piece)
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(piece, numpy.ndarray):
            return self._add_array(piece)
        try:
            view = memoryview(piece)
        except TypeError:
            if not hasattr(piece, "__dlpack__"):
                raise TypeError(f"a value is a tensor, an array or a buffer, not {type(piece).__name__}") from None
            import torch as imported

            return self._add_tensor(imported.from_dlpack(piece))
        if not view.c_contiguous or "O" in view.format:
            import numpy as np

            return self._add_array(np.asarray(view))
        if self._writable and view.readonly and view.nbytes:
            raise TypeError(f"cannot get into a read-only {type(piece).__name__}")
        self._owners.append(view)
        return start_of(view), view.nbytes

    def _add_array(self, array: Any) -> tuple[int, int]:
        if array.dtype.hasobject:
            raise TypeError("an array of Python objects has no bytes to store")
        if self._writable and not array.flags.writeable:
            raise TypeError("cannot get into a read-only array")
        dense = array if array.flags.c_contiguous else array.copy(order="C")
        if self._writable and dense is not array:
            self._afterwards.append((len(self.starts), partial(array.__setitem__, ..., dense)))
        self._owners.append(dense)
        return dense.__array_interface__["data"][0], dense.nbytes

    def _add_plain_tensor(self, tensor: Any) -> tuple[int, int]:
        """The usual case of `_add_tensor`, in the fewest calls, since a value often has over a hundred pieces."""
        try:
            storage, start, size = tensor.untyped_storage(), tensor.data_ptr(), tensor.nbytes
            first = storage.data_ptr()
            whole = first and start + size <= first + storage.nbytes()
        except RuntimeError:
            whole = False
        if not whole or tensor.is_nested or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            return self._add_tensor(tensor)
        self._keep(tensor, self._writable)
        return start, size

    def _keep(self, tensor: Any, changes: bool) -> None:
        if changes:  # so that autograd notices, as it does any change in place
            self._afterwards.append(
                (len(self.starts), partial(sys.modules["torch"].autograd.graph.increment_version, tensor))
            )
        if not tensor.is_cpu:
            self._devices.add(tensor.device)
        self._owners.append(tensor)

    def _add_tensor(self, tensor: Any) -> tuple[int, int]:
        torch = sys.modules["torch"]
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
            raise TypeError("only a dense tensor with data can be stored")
        _check_memory(tensor)
        dense = tensor
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
            _check_memory(dense)  # a tracer's mode makes fake copies of real tensors
            if self._writable:
                self._afterwards.append((len(self.starts), partial(tensor.detach().copy_, dense)))
        self._keep(dense, self._writable and dense is tensor)
        return dense.data_ptr(), dense.nbytes
