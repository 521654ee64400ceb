"""The calls of Ascend's `acl` module that MemCache's programs make. Each gives 0, or an ACL error code."""

from typing import Any

SUCCESS = 0
INVALID_DEVICE = 107001


def _npu() -> Any:
    import torch

    import lowland.device

    lowland.device.register()
    return torch.get_device_module("npu")


def init(config_path: str | None = None) -> int:
    return SUCCESS


def finalize() -> int:
    return SUCCESS


def get_device_count() -> tuple[int, int]:
    return _npu().device_count(), SUCCESS


def get_device() -> tuple[int, int]:
    return _npu().current_device(), SUCCESS


def set_device(device_id: int) -> int:
    """Choose what `device="npu"` means. Numbers wrap round, so a program written for eight devices runs on one."""
    npu = _npu()
    if device_id < 0 or not npu.device_count():
        return INVALID_DEVICE
    npu.set_device(device_id % npu.device_count())
    return SUCCESS


def reset_device(device_id: int) -> int:
    return INVALID_DEVICE if device_id < 0 else SUCCESS


def synchronize_device() -> int:
    _npu().synchronize()
    return SUCCESS
