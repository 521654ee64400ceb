"""Choosing a device and asking about it."""

import dataclasses
import os
from typing import Any

import torch

from lowland.device import backing_device, capacity, memory_limits, register, settings, shim

Device = torch.device | str | int | None


def init() -> None:
    """Choose the back end now, rather than at first use."""
    if not shim.started():
        register()
        from lowland.device import startup

        startup.start()


def is_initialized() -> bool:
    return shim.started()


def _is_in_bad_fork() -> bool:
    return shim.started() and settings.backend() == "cuda" and torch.cuda._is_in_bad_fork()


def is_accelerator() -> bool:
    """Whether the device is registered. See lowland.device.registration."""
    return torch._C._get_privateuse1_backend_name() == "npu"


def device_count() -> int:
    if shim.started():
        return shim.device_count()
    return settings.device_count() if is_accelerator() or shim.label == "cuda" else 0


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return shim.current_device()


def device_index(device: Device) -> int:
    """The index of the npu device that `device` names, or of the current one if it names none."""
    if not shim.started():
        register()
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != shim.label:
            raise ValueError(f"Expected a {shim.label} device, but got: {device}")
        device = device.index
    index = current_device() if device is None else device.__index__()
    if not 0 <= index < device_count():
        raise RuntimeError(
            f"there is no device npu:{index}: {device_count()} are visible (see ASCEND_RT_VISIBLE_DEVICES)"
        )
    return index


def set_device(device: Device) -> None:
    """Make `device` this thread's current one. A negative index does nothing."""
    if isinstance(device, int) and device < 0:
        return
    index = device_index(device)
    init()
    torch._C._accelerator_setDeviceIndex(index)


def _exchange_device(index: int) -> int:
    previous = current_device() if index >= 0 else -1
    set_device(index)
    return previous


class device:
    """A context in which another device is the current one."""

    def __init__(self, device: Device) -> None:
        self.idx = device if isinstance(device, int) and device < 0 else device_index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    """A context in which the device of a tensor or storage is the current one, if that is an npu."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else -1)


def gpu_of(device: Device) -> torch.device | None:
    """The GPU behind `device`, or None on the CPU back end. This is a first use."""
    index = device_index(device)
    init()
    return backing_device(index) if settings.backend() == "cuda" else None


def synchronize(device: Device = None) -> None:
    """Wait for all work on a device."""
    index = device_index(device)
    init()
    torch._C._accelerator_synchronizeDevice(index)


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    """The name is that of the reported chip. The memory is the GPU's, or a share of the host's."""

    name: str
    cube_core_num: int
    vector_core_num: int
    index: int = dataclasses.field(repr=False)

    @property
    def multi_processor_count(self) -> int:
        return self.vector_core_num

    @property
    def total_memory(self) -> int:
        gpu = gpu_of(self.index)
        total = capacity.total_bytes() if gpu is None else torch.cuda.get_device_properties(gpu).total_memory
        return min(total, memory_limits.enforced_bytes() or total)


def get_device_properties(device: Device = None) -> DeviceProperties:
    return DeviceProperties(settings.soc().name, *settings.core_counts(), device_index(device))


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Device = None) -> tuple[int, int] | None:
    """An NPU has none. For programs that ask as they would ask CUDA, TORCH_NPU_DEVICE_CAPABILITY gives the answer."""
    device_index(device)
    if not (asked := os.environ.get("TORCH_NPU_DEVICE_CAPABILITY")):
        return None
    major, _, minor = asked.strip().partition(".")
    if not (major.isdecimal() and minor.isdecimal()):
        raise ValueError(f"TORCH_NPU_DEVICE_CAPABILITY is {asked!r}; expected MAJOR.MINOR, such as 8.0")
    return int(major), int(minor)


def get_device_limit(device: Device = None) -> dict[str, int]:
    properties = get_device_properties(device)
    return {"cube_core_num": properties.cube_core_num, "vector_core_num": properties.vector_core_num}


def get_soc_version() -> int:
    return settings.soc().version


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    if device_index(device) == device_index(peer_device):
        return False
    gpu, peer = gpu_of(device), gpu_of(peer_device)
    return gpu == peer or torch.cuda.can_device_access_peer(gpu, peer)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True
