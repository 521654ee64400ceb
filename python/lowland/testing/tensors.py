"""Random test inputs, as a CPU tensor and its copy on the device."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowland.device.formats import Format
from lowland.ops.tensors import npu_format_cast


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', '0')}"


def set_npu_device() -> str:
    torch.get_device_module("npu").set_device(get_npu_device())
    return get_npu_device()


def freeze_rng_state() -> AbstractContextManager[None]:
    """A context that puts the CPU's generator back as it was."""
    return torch.random.fork_rng(devices=[], device_type="npu")


def _with_copy(values: np.ndarray, npu_format: int, device: Any) -> tuple[Tensor, Tensor]:
    on_cpu = torch.from_numpy(values)
    copy = on_cpu.to(device or get_npu_device(), copy=True)
    return on_cpu, copy if npu_format == Format.UNDEFINED else npu_format_cast(copy, npu_format)


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: Any = None
) -> tuple[Tensor, Tensor]:
    """`item` is a NumPy dtype, a storage format or -1, and a shape. Values are uniform, then cast."""
    dtype, npu_format, shape = item[:3]
    return _with_copy(np.random.uniform(minValue, maxValue, shape).astype(dtype), npu_format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: Any = None,
) -> tuple[Tensor, Tensor]:
    """float16, float32 or bool as asked; int32 for every other dtype."""
    values: np.ndarray
    if dtype in (torch.float16, torch.float32):
        values = np.random.uniform(min_value, max_value, shape).astype(
            np.float16 if dtype == torch.float16 else np.float32
        )
    else:
        low, high, kind = (0, 1, np.bool_) if dtype == torch.bool else (min_value, max_value, np.int32)
        values, npu_format = np.random.randint(low, high + 1, shape).astype(kind), Format.UNDEFINED
    if no_zero:
        values[values == 0] = 1
    return _with_copy(values, npu_format, device)
