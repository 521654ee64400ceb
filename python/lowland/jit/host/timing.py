"""Timing of calls, on the host's clock or on a GPU's."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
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


_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Work,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Milliseconds that a call of `fn` takes: it runs for `warmup` ms, then is timed for `rep` ms, at least once.

    Gives the `quantiles` if there are any, and otherwise the min, max, mean or median, or all the times. The
    gradients of the tensors in `grad_to_none` are dropped before each timed call.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is {return_mode!r}; expected one of {', '.join(_SUMMARIES)}")
    tensors = list(grad_to_none or ())

    def drop_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    fn()  # compiles, and shows whether a GPU is involved
    on_gpu = gpu_in_use()
    time_for(fn, warmup, on_gpu)
    return summary_of(time_for(fn, rep, on_gpu, drop_gradients), quantiles, return_mode)


def summary_of(times: list[float], quantiles: Sequence[float] | None, return_mode: str) -> Any:
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found = quantiles_of(times, quantiles)
    return found[0] if len(found) == 1 else found
