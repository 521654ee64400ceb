"""`torch.cuda`'s streams and events. All work is done by the time its call returns."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from lowland.device import shim
from lowland.device.npu import streams

_CUDA = 1  # c10::DeviceType


def _index(device: Any) -> int:
    return torch.cuda._get_device_index(device, optional=True)


class Stream(torch.Stream):
    """Its handle is its number."""

    priority = 0

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Stream:
        torch.cuda.init()
        if "stream_id" in identity:
            return super().__new__(cls, **identity)
        stream = super().__new__(cls, torch.device("cuda", _index(device)))
        stream.priority = priority
        return stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.stream_id)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        return super().__new__(cls, stream_id=stream_ptr, device_index=_index(device), device_type=_CUDA)


class Event(torch._C.Event, metaclass=streams.EventType):
    """Makes plain `torch.Event` objects, as the npu's does."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> Any:
        if interprocess:
            raise NotImplementedError("with lowland's --cuda, events cannot be shared between processes")
        torch.cuda.init()
        kind = torch._C.Event if cls is Event else cls
        return super().__new__(kind, "cuda", enable_timing=enable_timing, blocking=blocking)


def _current_handle(index: int) -> int:
    return torch._C._accelerator_getStream(index if index >= 0 else shim.current_device()).stream_id


def install() -> None:
    vars(torch._C).update(
        _cuda_getCurrentRawStream=_current_handle,
        _cuda_getCurrentStream=lambda index: (_current_handle(index), index, _CUDA),
        _cuda_getDefaultStream=lambda index: (0, index, _CUDA),
        _cuda_getStreamFromExternal=lambda handle, index: (handle, index, _CUDA),
        _cuda_setStream=lambda **identity: torch._C._accelerator_setStream(torch.Stream(**identity)),
    )
    for module in (torch.cuda, torch.cuda.streams):
        vars(module).update(Stream=Stream, ExternalStream=ExternalStream, Event=Event)
