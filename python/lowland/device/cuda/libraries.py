"""NVIDIA's libraries, as far as PyTorch shows them: NVTX, the runtime, the profiler, and cuDNN, which is absent."""

import enum
import functools
import itertools
import threading
import types
from typing import Any

import torch

from lowland.device.cuda import runtime


class _Nvtx(threading.local):
    """No profiler listens. The calls return what they would if one did: the depth of nesting, or a range's number."""

    depth = 0
    _numbers = itertools.count(1)

    def rangePushA(self, message: str) -> int:
        self.depth += 1
        return self.depth - 1

    def rangePop(self) -> int:
        if not self.depth:
            return -1
        self.depth -= 1
        return self.depth

    def rangeStartA(self, message: str, stream: int = 0) -> int:
        return next(self._numbers)

    def markA(self, *arguments: Any) -> None:
        pass

    deviceRangeStart = rangeStartA
    rangeEnd = deviceRangeEnd = markA


class _Error(enum.IntEnum):
    success = 0


_CUDART = types.SimpleNamespace(
    cudaError=_Error,
    cudaMemGetInfo=runtime.memory_info,
    **dict.fromkeys(("cudaProfilerStart", "cudaProfilerStop"), lambda: _Error.success),
)


def _profile_by_events() -> None:
    """PyTorch's way without CUPTI, in which an operator's time on the device is taken beside its time on the CPU."""
    kinds, profiler = torch.profiler.ProfilerActivity, torch.autograd.profiler
    vars(torch.autograd).update(_supported_activities=lambda: {kinds.CPU, kinds.CUDA})
    vars(profiler).update(_supported_activities=lambda: {kinds.CPU})
    original = profiler.profile.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        keywords["use_cpu"] = True
        original(self, *arguments, **keywords)

    profiler.profile.__init__ = initialise  # type: ignore[method-assign]


def install() -> None:
    _profile_by_events()
    vars(torch.cuda.nvtx).update(_nvtx=_Nvtx())
    vars(torch.cuda).update(_cudart=_CUDART)
    vars(torch._C).update(_has_cudnn=False)
    # Without the warning that PyTorch gives for each recurrent network.
    vars(torch.backends.cudnn.m).update(_cudnn=None, is_acceptable=lambda tensor: False)  # type: ignore[attr-defined]
    for kernel in ("flash", "mem_efficient", "cudnn"):
        setattr(torch._C, f"_can_use_{kernel}_attention", lambda parameters, debug: False)
