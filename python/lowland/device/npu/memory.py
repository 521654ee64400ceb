"""Memory figures. They count the storages of each logical device, but not a kernel's own temporary buffers."""

from typing import Any

import torch

from lowland.device import shim
from lowland.device.npu.devices import Device, device_index

_COLUMNS = "current", "peak", "allocated", "freed"


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    return torch._C._accelerator_getDeviceStats(device_index(device))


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
    lines = [f"{f'npu:{device_index(device)}':16}" + "".join(f"{column:>16}" for column in _COLUMNS)]
    for name in ("allocated_bytes", "reserved_bytes", "allocation"):
        lines.append(f"{name:16}" + "".join(f"{stats[name]['all'][column]:16}" for column in _COLUMNS))
    return "\n".join(lines)


def reset_peak_memory_stats(device: Device = None) -> None:
    torch._C._accelerator_resetPeakStats(device_index(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    torch._C._accelerator_resetAccumulatedStats(device_index(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The back end's free and total bytes."""
    return torch._C._accelerator_getMemoryInfo(device_index(device))


def empty_cache() -> None:
    if shim.started():
        torch._C._accelerator_emptyCache()


class NPUPluggableAllocator:
    def __init__(self, *arguments: Any) -> None:
        raise NotImplementedError("memory pools are not built in lowland")


MemPool = use_mem_pool = NPUPluggableAllocator
