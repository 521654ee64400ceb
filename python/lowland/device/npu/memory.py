"""Memory figures. They count the storages of each logical device, but not a kernel's own temporary buffers."""

from pathlib import Path
from typing import Any

import torch

from lowland._core import device as native
from lowland.device.npu.devices import Device, device_index, gpu_of, host_memory_bytes


def _tally(current: int, peak: int, allocated: int) -> dict[str, dict[str, int]]:
    return {"all": {"current": current, "peak": peak, "allocated": allocated, "freed": allocated - current}}


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    index = device_index(device)
    in_bytes, in_blocks = native.memory(index) if native.started() else ((0, 0, 0), (0, 0, 0))
    stats: dict[str, Any] = {"num_alloc_retries": 0, "num_ooms": 0}
    stats |= {
        name: _tally(*in_bytes) for name in ("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes")
    }
    stats |= {name: _tally(*in_blocks) for name in ("allocation", "active")}
    if native.started() and (gpu := gpu_of(index)) is not None:
        pool = torch.cuda.memory_stats_as_nested_dict(gpu)  # which the logical devices on this GPU share
        stats |= {name: pool[name] for name in ("reserved_bytes", "num_alloc_retries", "num_ooms")}
    return stats


def _flatten(stats: Any, name: str) -> dict[str, int]:
    if not isinstance(stats, dict):
        return {name[1:]: stats}
    return {flat: value for key in sorted(stats) for flat, value in _flatten(stats[key], f"{name}.{key}").items()}


def memory_stats(device: Device = None) -> dict[str, int]:
    return _flatten(memory_stats_as_nested_dict(device), "")


def memory_allocated(device: Device = None) -> int:
    return memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]["current"]


def max_memory_allocated(device: Device = None) -> int:
    return memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]["peak"]


def memory_reserved(device: Device = None) -> int:
    return memory_stats_as_nested_dict(device)["reserved_bytes"]["all"]["current"]


def max_memory_reserved(device: Device = None) -> int:
    return memory_stats_as_nested_dict(device)["reserved_bytes"]["all"]["peak"]


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    stats = memory_stats_as_nested_dict(device)
    lines = [f"{f'npu:{device_index(device)}':16}" + "".join(f"{column:>16}" for column in _tally(0, 0, 0)["all"])]
    for name in ("allocated_bytes", "reserved_bytes", "allocation"):
        lines.append(f"{name:16}" + "".join(f"{stats[name]['all'][column]:16}" for column in _tally(0, 0, 0)["all"]))
    return "\n".join(lines)


def reset_peak_memory_stats(device: Device = None) -> None:
    if (gpu := gpu_of(device)) is not None:
        torch.cuda.reset_peak_memory_stats(gpu)
    native.reset_memory(device_index(device), True)


def reset_accumulated_memory_stats(device: Device = None) -> None:
    if (gpu := gpu_of(device)) is not None:
        torch.cuda.reset_accumulated_memory_stats(gpu)
    native.reset_memory(device_index(device), False)


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The back end's free and total bytes."""
    if (gpu := gpu_of(device)) is not None:
        return torch.cuda.mem_get_info(gpu)
    kibibytes = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]
    return 1024 * int(kibibytes), host_memory_bytes()


def empty_cache() -> None:
    if native.started() and gpu_of(None) is not None:
        torch.cuda.empty_cache()


def _empty_host_cache() -> None:
    if gpu_of(None) is not None:
        torch._C._host_emptyCache()


def serve_accelerator() -> None:
    """Answer for `torch.accelerator`, whose own code expects one of PyTorch's caching allocators."""
    answers = {
        "isAllocatorInitialized": native.started,
        "emptyCache": empty_cache,
        "emptyHostCache": _empty_host_cache,
        "getDeviceStats": memory_stats_as_nested_dict,
        "getMemoryInfo": mem_get_info,
        "resetAccumulatedStats": reset_accumulated_memory_stats,
        "resetPeakStats": reset_peak_memory_stats,
    }
    for name, answer in answers.items():
        setattr(torch._C, f"_accelerator_{name}", answer)
