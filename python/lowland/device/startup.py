"""What happens at the device's first use."""

import threading
from typing import Any

import torch
from torch.autograd import Variable

from lowland._core import device as native
from lowland.device import autocast, operators, overrides, sharing
from lowland.device.npu import memory, random
from lowland.device.settings import backend, counts_offsets, device_count

_lock = threading.RLock()
_starting = False


class _Engine(torch._C._ImperativeEngine):
    """Runs the backward pass on the caller's thread and stream, as for CPU tensors."""

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return native.run_backward(super().run_backward, arguments, **keywords)


def _set_up() -> None:
    count = device_count()
    if count == 0:
        raise RuntimeError("no npu device is visible: ASCEND_RT_VISIBLE_DEVICES must list ids in ascending order")
    on_gpu = backend() == "cuda"
    if on_gpu:
        torch.cuda.init()
    native.prepare(count, torch.cuda.device_count() if on_gpu else 0, counts_offsets())
    random.create_default_generators(count)
    # What is above may fail and be tried again. What follows can be done only once.
    operators.register("CUDA" if on_gpu else "CPU")
    autocast.register()
    sharing.register()
    memory.serve_accelerator()
    Variable._execution_engine = _Engine()
    native.start()
    torch.get_device_module.cache_clear()
    torch.npu._initialized = True  # type: ignore[attr-defined]
    torch.empty(0, device="cpu").pin_memory()  # is_pinned() answers only for an accelerator that has pinned something
    overrides.restore()


def start() -> None:
    global _starting
    with _lock:
        if native.started() or _starting:  # setting up uses the device, which calls this again
            return
        _starting = True
        try:
            # First use may come under a tracer or a default device, which must not see our tensors.
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                _set_up()
        finally:
            _starting = False
