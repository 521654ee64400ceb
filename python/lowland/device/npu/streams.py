"""Streams and events. With a GPU they are CUDA's. On the CPU all work is done by the time its call returns."""

from __future__ import annotations

from typing import Any

import torch

from lowland.device import shim
from lowland.device.npu.devices import Device, device_index, gpu_of, init, set_device

_CUDA, _NPU = 1, 20  # c10::DeviceType


def backing_stream(stream: torch.Stream) -> torch.cuda.Stream | None:
    """The CUDA stream behind an npu stream, or None on the CPU back end."""
    if (gpu := gpu_of(stream.device)) is None:
        return None
    return torch.cuda.Stream(stream_id=stream.stream_id, device_index=gpu.index, device_type=_CUDA)


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> Stream:
        init()
        if "stream_id" in identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("npu", device_index(device)), priority=priority)

    @property
    def npu_stream(self) -> int:
        """The `CUstream` on the CUDA back end, else the stream's number."""
        gpu_stream = backing_stream(self)
        return self.stream_id if gpu_stream is None else gpu_stream.cuda_stream

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __enter__(self) -> Stream:
        context = StreamContext(self)
        context.__enter__()
        self.__dict__.setdefault("_contexts", []).append(context)
        return self

    def __exit__(self, *exception: object) -> None:
        self.__dict__["_contexts"].pop().__exit__()

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device={self.device} npu_stream={self.npu_stream:#x}>"


class EventType(type):
    def __instancecheck__(cls, value: object) -> bool:
        is_own = torch._C.Event in cls.__bases__  # and not a program's subclass
        plain = is_own and isinstance(value, torch._C.Event) and value.device.type == shim.label
        return plain or super().__instancecheck__(value)


class Event(torch._C.Event, metaclass=EventType):
    """Makes plain `torch.Event` objects, because `elapsed_time` takes no subclass."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
        if interprocess:
            raise NotImplementedError("npu events cannot be shared between processes")
        init()
        return super().__new__(
            torch._C.Event if cls is Event else cls, "npu", enable_timing=enable_timing, blocking=blocking
        )


def _stream(index: int, stream_id: int) -> Stream:
    return Stream(stream_id=stream_id, device_index=index, device_type=_NPU)


def current_stream(device: Device = None) -> Stream:
    index = device_index(device)
    init()
    return _stream(index, torch._C._accelerator_getStream(index).stream_id)


def default_stream(device: Device = None) -> Stream:
    return _stream(device_index(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    """Make `stream` the current one, and its device the current device."""
    if stream is not None:
        set_device(stream.device)
        torch._C._accelerator_setStream(stream)


class StreamContext:
    """A context in which another stream is the current one. With None it does nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._previous: list[Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous = [current_stream(self.stream.device), current_stream()]
            set_stream(self.stream)

    def __exit__(self, *exception: Any) -> None:
        for previous in self._previous:
            set_stream(previous)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    if shim.is_capturing():
        return True
    return shim.started() and gpu_of(None) is not None and torch.cuda.is_current_stream_capturing()
