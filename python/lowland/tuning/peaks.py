"""A GPU's peak rates by Triton's rules of thumb, which libraries use to rank configurations."""

import subprocess
from collections.abc import Iterable
from typing import Any

from lowland.language.dtypes import named_dtype


def _properties(device: Any) -> Any:
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError("peak rates are known only for NVIDIA GPUs, and PyTorch has none")
    return torch.cuda.get_device_properties(device)


def get_dram_gbps(device: Any = None) -> float:
    gpu = _properties(device)
    return 2 * gpu.memory_clock_rate * gpu.memory_bus_width / 8e6  # two transfers a clock; kHz and bits


def _tflops(operations_at_32_bits: int, dtype: Any, clock_rate: float, device: Any) -> float:
    element = named_dtype(str(dtype))
    if element is None or element.primitive_bitwidth not in (8, 16, 32):
        raise RuntimeError(f"no peak rate is known for {dtype}")
    quarters = 4 * _properties(device).multi_processor_count
    return quarters * operations_at_32_bits * 32 / element.primitive_bitwidth * clock_rate / 1e9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: Any = None) -> float:
    """At a clock in kHz."""
    return _tflops(256 if _properties(device).major >= 8 else 128, dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: Any = None) -> float:
    return _tflops(32, dtype, clock_rate, device)


def nvsmi(attrs: Iterable[str]) -> list[int]:
    """These whole-number fields of nvidia-smi, for the first GPU."""
    command = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits", f"--query-gpu={','.join(attrs)}"]
    return list(map(int, subprocess.check_output(command, text=True).split(",")))
