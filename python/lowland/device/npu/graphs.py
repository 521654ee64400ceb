"""Graphs: capture work once, and replay it without the Python that made it.

The shim lists what the capturing thread does on the device, and runs none of it. With a GPU, each run of that list that
CUDA can hold then becomes one CUDA graph.
"""

from __future__ import annotations

import functools
import itertools
import json
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

import torch

from lowland.device import shim
from lowland.device.npu import streams
from lowland.device.npu.devices import gpu_of, init, synchronize

PoolHandle = tuple[int, int]
# Captures an operator's call again, with these keywords changed.
Update = Callable[[Mapping[str, Any]], None]

_ERROR_MODES = "global", "thread_local", "relaxed"
_pool_numbers = itertools.count(1)
_pools: weakref.WeakValueDictionary[PoolHandle, _Pool] = weakref.WeakValueDictionary()

# The operators of the graph that is being captured with `auto_dispatch_capture`.
updatable_calls: ContextVar[list[Update] | None] = ContextVar("updatable_calls", default=None)


class _Pool:
    """It lasts while a graph uses it."""

    def __init__(self, handle: PoolHandle) -> None:
        self.handle, self.memory = handle, shim.new_pool()
        self._first_graph: torch.cuda.CUDAGraph | None = None  # CUDA's pool would end with its last graph

    def as_cuda_graph(self, run: Callable[[], None]) -> Callable[[], None]:
        """CUDA's own pool holds only the scratch memory of PyTorch's kernels."""
        graph, first = torch.cuda.CUDAGraph(), self._first_graph
        with torch.cuda.stream(_capture_stream(gpu_of(None))):
            # Relaxed, since a library may set itself up at its first call.
            graph.capture_begin(first.pool() if first else None, capture_error_mode="relaxed")
            try:
                run()
            finally:
                graph.capture_end()
        self._first_graph = first or graph
        return graph.replay


def graph_pool_handle() -> PoolHandle:
    """Graphs that are captured with one handle share their memory, so they must not be replayed at the same time."""
    return 0, next(_pool_numbers)


class NPUGraph:
    auto_dispatch_capture = False
    _graph: object | None = None
    _pool: _Pool | None = None
    _updates: list[Update] | None = None

    def capture_begin(self, pool: PoolHandle | None = None, capture_error_mode: str = "global") -> None:
        """Only this thread's work is captured, on whichever stream, so the modes do not differ."""
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(f"capture_error_mode is {capture_error_mode!r}; expected {', '.join(_ERROR_MODES)}")
        if self._graph is not None:
            raise RuntimeError("this graph has been captured already. Call reset(), or make another")
        init()
        handle = graph_pool_handle() if pool is None else (pool[0], pool[1])
        chosen = _pools.setdefault(handle, _Pool(handle))
        shim.begin_capture(chosen.memory, None)
        torch.clear_autocast_cache()  # or replays would use an earlier cast of a weight, however the weight changes
        self._pool, self._updates = chosen, [] if self.auto_dispatch_capture else None
        updatable_calls.set(self._updates)

    def capture_end(self) -> None:
        if self._pool is None or self._graph is not None:
            raise RuntimeError("this graph's capture has not begun")
        updatable_calls.set(None)
        torch.clear_autocast_cache()  # its casts have no values until a replay
        graph = shim.end_capture(False)
        if gpu_of(None) is not None:
            shim.join_nodes(graph, self._pool.as_cuda_graph)
        self._graph = graph

    def replay(self) -> None:
        """At an ExternalEvent that is not set, it returns, and goes on when the event is recorded."""
        shim.replay(self._captured())

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Gives the attention operators new lengths: one mapping for all, or one for each. A replay waits for this."""
        self._captured()
        if self._updates is None:
            raise RuntimeError("update() needs a graph that was captured with auto_dispatch_capture=True")
        changes = list(cpu_update_input) * (len(self._updates) if len(cpu_update_input) == 1 else 1)
        if len(changes) != len(self._updates):
            raise RuntimeError(f"the graph has {len(self._updates)} operators to update, not {len(changes)}")
        with streams.stream(_update_stream(shim.current_device())):
            for update, change in zip(self._updates, changes, strict=True):
                update(change)

    def reset(self) -> None:
        if self._graph is not None:
            shim.abandon_replays(self._graph)
        self._graph = self._pool = self._updates = None

    def pool(self) -> PoolHandle:
        if self._pool is None:
            raise RuntimeError("the graph has not been captured")
        return self._pool.handle

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Every generator may be used in a graph, registered or not."""

    def super_kernel_optimize(self, optimize_options: Any = None, debug_options: Any = None) -> None:
        """Merges a card's kernels into one. It changes no result, and does nothing here."""
        self._captured()

    def debug_dump(self, debug_path: str) -> None:
        """Writes the names of the graph's nodes, as a JSON list."""
        Path(debug_path).write_text(json.dumps(shim.node_names(self._captured()), indent=1))

    def __del__(self) -> None:
        NPUGraph.reset(self)

    def _captured(self) -> object:
        if self._graph is None:
            raise RuntimeError("the graph has not been captured")
        return self._graph


@functools.cache
def _capture_stream(gpu: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)


@functools.cache
def _update_stream(index: int) -> torch.Stream:
    return torch.Stream(torch.device(shim.label, index))


class graph:
    """A context that captures its body's work on the device."""

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: PoolHandle | None = None,
        stream: torch.Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        self.npu_graph, self._pool, self._mode = npu_graph, pool, capture_error_mode
        self._stream: AbstractContextManager[None] = streams.stream(stream)
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        synchronize()
        self.npu_graph.capture_begin(self._pool, capture_error_mode=self._mode)
        self._stream.__enter__()

    def __exit__(self, kind: type[BaseException] | None, *exception: Any) -> None:
        self._stream.__exit__(None, None, None)
        try:
            self.npu_graph.capture_end()
        except RuntimeError:
            if kind is None:
                raise
        finally:
            if kind is not None:  # a part of the work must not pass for the whole
                self.npu_graph.reset()


class ExternalEvent:
    """A flag that a stream or a graph can wait for before it is recorded. It stays set until `reset`."""

    def __init__(self) -> None:
        init()
        self._event = shim.new_external_event()

    def record(self, stream: torch.Stream | None = None) -> None:
        self._use("record", stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        self._use("wait", stream)

    def reset(self, stream: torch.Stream | None = None) -> None:
        self._use("reset", stream)

    def _use(self, action: Literal["record", "wait", "reset"], stream: torch.Stream | None) -> None:
        shim.use_external_event(self._event, action, stream)


def graph_task_group_begin(stream: torch.Stream) -> None:
    """What is captured from here to the group's end can be captured again later, with other arguments."""
    shim.begin_task_group()


def graph_task_group_end(stream: torch.Stream) -> object:
    return shim.end_task_group()


def graph_task_update_begin(stream: torch.Stream, handle: object) -> None:
    """What follows, up to the update's end, does not run: it takes the place of the group's work."""
    shim.begin_capture(None, handle)


def graph_task_update_end(stream: torch.Stream) -> None:
    shim.end_capture(True)


def super_kernel_scope_begin(scope_name: str | None = None) -> None:
    """Marks kernels for `NPUGraph.super_kernel_optimize`, which does nothing here."""


def super_kernel_scope_end(scope_name: str | None = None) -> None:
    """See `super_kernel_scope_begin`."""


def weak_ref_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, without keeping later captures of its pool from using it."""
    return shim.weak_tensor(tensor)
