"""Runs an FX graph as an NPUGraph, once it has been called twice with the same sizes and numbers."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from lowland.device import shim
from lowland.device.npu.graphs import NPUGraph, graph, graph_pool_handle

_MOST_SIGNATURES = 4096
_INPUT_TYPES = Tensor, int, float, str, type(None)


@dataclasses.dataclass
class _Entry:
    addresses: list[int]  # of the tensors, when they were last seen
    moving: set[int] = dataclasses.field(default_factory=set)  # the places of those whose address has changed
    graph: NPUGraph | None = None
    copies: dict[int, Tensor] = dataclasses.field(default_factory=dict)  # on which the graph works in their place
    outputs: Any = None
    can_replay: bool = True


def _is_device_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu


def _signature_of(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.item() if value.is_cpu else (value.shape, value.stride(), value.dtype, value.device)


def _storages(tensors: Sequence[Tensor]) -> list[int]:
    return [each.untyped_storage().data_ptr() for each in tensors if each.numel()]


class Replaying:
    """A graph works on inputs that stay where they are, such as weights, and on copies of the others."""

    def __init__(self, function: Callable[..., Any], capture_limit: int) -> None:
        self._function, self._captures_left, self._pool = function, capture_limit, graph_pool_handle()
        self._entries: dict[tuple[Any, ...], _Entry] = {}
        self._in_use = threading.Lock()  # the graphs share their memory, so they serve one thread at a time

    def __call__(self, *inputs: Any) -> Any:
        if not all(isinstance(each, _INPUT_TYPES) for each in inputs) or not self._in_use.acquire(blocking=False):
            return self._function(*inputs)
        try:
            return self._run(inputs)
        finally:
            self._in_use.release()

    def _run(self, inputs: tuple[Any, ...]) -> Any:
        tensors = list(filter(_is_device_tensor, inputs))
        if shim.is_capturing() or not all(map(shim.has_memory, tensors)):
            return self._function(*inputs)
        signature = tuple(map(_signature_of, inputs))
        addresses = [each.data_ptr() for each in tensors]
        if (entry := self._entries.get(signature)) is None:
            if len(self._entries) < _MOST_SIGNATURES:
                self._entries[signature] = _Entry(addresses)
            return self._function(*inputs)  # which also compiles and tunes its kernels

        moved = {place for place, address in enumerate(addresses) if address != entry.addresses[place]}
        entry.addresses = addresses
        if not moved <= entry.moving:
            entry.moving, entry.graph = entry.moving | moved, None
        if entry.moving and len(set(storages := _storages(tensors))) < len(storages):  # copies would not be aliases
            return self._function(*inputs)
        if entry.graph is None and entry.can_replay and self._captures_left > 0:
            self._capture(entry, inputs, tensors)
        if entry.graph is None:
            return self._function(*inputs)
        with torch.inference_mode():  # an input may be an inference tensor, or have a history that a copy would keep
            for place, copy in entry.copies.items():
                copy.copy_(tensors[place])
            entry.graph.replay()
            for place, copy in entry.copies.items():
                tensors[place].data.copy_(copy)  # the graph may have written to it
        return tree_map_only(Tensor, torch.clone, entry.outputs)

    def _capture(self, entry: _Entry, inputs: Sequence[Any], tensors: list[Tensor]) -> None:
        self._captures_left -= 1
        with torch.inference_mode(False):
            entry.copies = {place: torch.empty_like(tensors[place]) for place in entry.moving}
        given = [entry.copies.get(place, tensor) for place, tensor in enumerate(tensors)]
        captured, following = NPUGraph(), iter(given)
        entry.can_replay = all(copy.stride() == tensors[place].stride() for place, copy in entry.copies.items())
        if not entry.can_replay:
            return
        try:
            with graph(captured, self._pool):
                outputs = self._function(*(next(following) if _is_device_tensor(each) else each for each in inputs))
        except RuntimeError:  # it reads a value on the host; any other error comes again when it is run
            entry.can_replay = False
            return
        # The caller gets copies of the outputs, which would not be aliases of each other or of an input.
        made = _storages([each for each in tree_leaves(outputs) if isinstance(each, Tensor)])
        entry.can_replay = len(set(made) - set(_storages(given))) == len(made)
        if entry.can_replay:
            entry.graph, entry.outputs = captured, tree_map_only(Tensor, shim.weak_tensor, outputs)
