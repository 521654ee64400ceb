"""Timing of calls, on the host's clock or on a GPU's."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from lowland._core import cpu, cuda, runtime
from lowland.device.settings import simulated_gpu

Work = Callable[[], Any]

_EVICTION_BYTES = 256 << 20  # more than any GPU's L2 cache
_GPU_CALLS_A_WAIT = 8


def describe_hardware(gpu: int | None) -> str:
    """What a timing depends on: the GPU with this ordinal, or else the processor's vectors and threads."""
    return f"{cpu.isa()}, {runtime.thread_count()} threads" if gpu is None else cuda.describe(gpu)[0]


def gpu_in_use() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.cuda.is_initialized() and not simulated_gpu()


def _host_times(work: Work, calls: int, prepare: Work | None) -> list[float]:
    times = []
    for _ in range(calls):
        if prepare:
            prepare()
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def _gpu_times(work: Work, calls: int, prepare: Work | None, cold: bool) -> list[float]:
    import torch

    evicter = torch.empty(_EVICTION_BYTES // 4 if cold else 0, dtype=torch.int32, device="cuda")
    spans = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(calls)]
    for start, end in spans:
        if prepare:
            prepare()
        evicter.zero_()  # this also keeps the GPU busy while the host queues the work
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in spans]


def time_calls(work: Work, calls: int, on_gpu: bool, prepare: Work | None = None, cold: bool = True) -> list[float]:
    """Milliseconds for each call. `prepare` runs untimed before each; `cold` empties a GPU's L2 cache there too."""
    return _gpu_times(work, calls, prepare, cold) if on_gpu else _host_times(work, calls, prepare)


def time_for(work: Work, milliseconds: float, on_gpu: bool, prepare: Work | None = None) -> list[float]:
    """Milliseconds for each of as many calls as fit in the time given: one, if it is slow."""
    deadline = time.perf_counter() + milliseconds / 1e3
    times = time_calls(work, 1, on_gpu, prepare)
    while time.perf_counter() < deadline:
        batched = on_gpu and times[-1] * _GPU_CALLS_A_WAIT < milliseconds
        times += time_calls(work, _GPU_CALLS_A_WAIT if batched else 1, on_gpu, prepare)
    return times


def quantiles_of(times: Sequence[float], fractions: Sequence[float]) -> list[float]:
    """Interpolated linearly, as NumPy does."""
    if not all(0 <= fraction <= 1 for fraction in fractions):
        raise ValueError(f"quantiles must be in the range [0, 1], not {fractions}")
    ordered = sorted(times)
    found = []
    for fraction in fractions:
        below, weight = divmod(fraction * (len(ordered) - 1), 1)
        low, high = ordered[int(below)], ordered[int(below) + (weight > 0)]
        found.append(low + (high - low) * weight)
    return found
