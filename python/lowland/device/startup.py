"""What happens at the device's first use."""

import threading
from collections.abc import Callable

import torch

from lowland.device import memory_limits, operators, sharing, shim
from lowland.device.settings import backend, device_count

_lock = threading.Lock()
_waiting: list[Callable[[], None]] = []


def when_started(function: Callable[[], None]) -> None:
    with _lock:
        function() if shim.started() else _waiting.append(function)


def start() -> None:
    # First use may come under a tracer or a default device, which must not see our tensors.
    with _lock, torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if shim.started():
            return
        count = device_count()
        if count == 0 and shim.label == "cuda":
            raise RuntimeError("No CUDA GPUs are available: CUDA_VISIBLE_DEVICES shows none")
        if count == 0:
            raise RuntimeError("no npu device is visible: ASCEND_RT_VISIBLE_DEVICES must list ids in ascending order")
        on_gpu = backend() == "cuda"
        fraction = memory_limits.asked_fraction()
        if on_gpu:
            torch.cuda.init()
        # What is above may fail and be tried again. What follows can be done only once.
        operators.start(backend())
        sharing.register()
        for function in _waiting:
            function()
        shim.start(count, torch.cuda.device_count() if on_gpu else 0)
    if shim.label == "npu":  # torch.cuda sets its own flags
        torch.npu._initialized = True  # type: ignore[attr-defined]
        # PyTorch has one in C++ too, and skips synchronising until a call such as this has set it.
        torch._C._accelerator_getDeviceIndex()
    if fraction is not None:
        for index in range(count):
            memory_limits.set_fraction(fraction, index)
