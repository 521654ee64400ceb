"""Memory figures. They count the storages of each logical device, but not a kernel's own temporary buffers."""

from typing import Any

import torch

from lowland.device import capacity, memory_limits, shim
from lowland.device.npu.devices import Device, device_count, device_index, init
from lowland.device.npu.pools import MemPool, NPUPluggableAllocator, emptied_bytes, memory_snapshot, use_mem_pool

# ruff: noqa: F401  (torch_npu has the pools in this module)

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


def host_memory_info(index: int) -> tuple[int, int]:
    """The shim asks this for `mem_get_info` on the CPU back end."""
    used = torch._C._accelerator_getDeviceStats(index)["allocated_bytes"]["all"]["current"] - emptied_bytes(index)
    ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    return capacity.free_bytes(used, ranks), capacity.total_bytes()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """Free and total bytes: of the GPU, or of the device's share of the host's memory."""
    free, total = torch._C._accelerator_getMemoryInfo(device_index(device))
    if size := memory_limits.enforced_bytes():
        return min(free, max(size - memory_allocated(device), 0)), min(total, size)
    return free, total


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError(f"Invalid type for fraction: {type(fraction).__name__}; expected a float")
    init()
    memory_limits.set_fraction(fraction, device_index(device))


def get_per_process_memory_fraction(device: Device = None) -> float:
    init()
    return memory_limits.fraction_of(device_index(device))


def _set_allocator_settings(options: str) -> None:
    if (fraction := memory_limits.fraction_in(options)) is not None:
        for index in range(device_count()):
            set_per_process_memory_fraction(fraction, index)


def empty_cache() -> None:
    if shim.started():
        torch._C._accelerator_emptyCache()
