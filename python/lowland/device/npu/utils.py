"""`torch.npu.utils`: devices and streams under their older names, and what programs ask about CANN."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch

from lowland.device.npu.devices import (
    current_device,
    device,
    device_count,
    device_of,
    get_device_name,
    get_device_properties,
    get_soc_version,
    is_bf16_supported,
    set_device,
    synchronize,
)
from lowland.device.npu.streams import StreamContext, current_stream, default_stream, set_stream, stream

# ruff: noqa: F401  (the names above are offered here too)

# The release of CANN whose interfaces lowland follows. Programs choose their paths by it.
_CANN_VERSION = "9.0.0"
_CANN_PARTS = ("CANN", "RUNTIME", "COMPILER", "HCCL", "TOOLKIT", "OPP", "OPP_KERNEL")


def get_cann_version(module: str = "CANN") -> str:
    """Empty for the driver, and for a part that CANN does not have."""
    return _CANN_VERSION if module in _CANN_PARTS else ""


def _release(version: str) -> tuple[int, ...]:
    """A candidate such as 8.3.RC1 comes before 8.3.0."""
    if not (match := re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", version.strip())):
        raise ValueError(f"{version!r} is not a version of CANN, such as 8.3.RC1 or 9.0.0")
    return tuple(int(part or -1) for part in match.groups())


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    return module in _CANN_PARTS and _release(_CANN_VERSION) >= _release(version)


def _get_device_index(named: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(named, device):
        return named.idx
    named = torch.device(named) if isinstance(named, str) else named
    if isinstance(named, torch.device) and named.type != "npu" and not (allow_cpu and named.type == "cpu"):
        raise ValueError(f"Expected a npu{' or cpu' * allow_cpu} device, but got: {named}")
    return torch._utils._get_device_index(named, optional, allow_cpu)


def _lazy_call(function: Callable[[], object], **ordering: bool) -> None:
    """Nothing that is queued this way needs a started device here, so it runs at once."""
    function()


def is_support_inf_nan() -> bool:
    """An overflow gives an infinity, as on Ascend910B and later. It does not saturate and set a flag."""
    return True


def npu_check_overflow(grad: float | torch.Tensor) -> bool:
    return not (grad.isfinite().all() if isinstance(grad, torch.Tensor) else math.isfinite(grad))


def ipc_collect() -> None:
    """Frees what other processes have finished with. Shared host memory is freed without it."""
    if torch.cuda.is_initialized():
        torch.cuda.ipc_collect()


def set_op_timeout_ms(timeout: int) -> None:
    """Has no effect: nothing here stops an operator for taking long."""
