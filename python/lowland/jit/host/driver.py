"""triton.runtime.driver: what libraries ask about the device that the program is using."""

import re
from collections.abc import Callable
from typing import Any

from lowland._core import cuda, runtime
from lowland.device import shim
from lowland.device.settings import core_counts, simulated_gpu, soc
from lowland.jit.ahead import GPUTarget
from lowland.jit.host.timing import do_bench
from lowland.jit.places import default_device, default_place
from lowland.settings import text_of


def _kind() -> str:
    """Asking for the driver is asking for an accelerator, so PyTorch gets to load its devices first."""
    import torch  # noqa: F401

    return default_device().partition(":")[0]


def soc_name() -> str:
    """Triton-Ascend takes chips that the device does not describe, so any name of Ascend's will do."""
    asked = text_of("TRITON_ASCEND_ARCH")
    if asked and not re.fullmatch(r"(?i)ascend\d{3}\w*", asked):
        raise ValueError(f"TRITON_ASCEND_ARCH is {asked!r}; expected a chip's name, such as Ascend910B3")
    return "Ascend" + asked[len("Ascend") :].upper() if asked else soc().name


def _nvidias(processors: int) -> dict[str, int]:
    return {"multiprocessor_count": processors, "max_num_regs": 1 << 16, "warpSize": 32}


class Utils:
    def get_arch(self) -> str:
        return soc_name()

    def get_aicore_num(self) -> int:
        return core_counts()[0]

    def get_aivector_core_num(self) -> int:
        return core_counts()[1]

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        """Ascend's keys are always there. NVIDIA's go once `npu` is in use, as libraries know Ascend by that."""
        if gpu := simulated_gpu():
            return _nvidias(gpu.multiprocessors) | {
                "max_shared_mem": gpu.shared_memory_per_block,
                "sm_clock_rate": 1000 * gpu.clock,
                "mem_clock_rate": 1000 * gpu.memory_clock,
                "mem_bus_width": gpu.memory_bus_bits,
            }
        ascend = {"num_aicore": self.get_aicore_num(), "num_vectorcore": self.get_aivector_core_num()}
        # Tiles that do not fit on a chip go to its memory, so the limits are nominal.
        shared = {"max_shared_mem": 1 if _kind() == "npu" else 227 << 10}
        if shim.started():
            return shared | ascend
        place = default_place()
        processors = cuda.describe(place.ordinal)[2] if place.cuda else runtime.thread_count()
        return shared | ascend | _nvidias(processors)


class Driver:
    utils = Utils()

    def get_current_target(self) -> GPUTarget:
        kind = _kind()
        if kind == "npu":
            return GPUTarget("npu", soc_name(), 0)
        if gpu := simulated_gpu():
            return GPUTarget("cuda", gpu.capability, 32)
        if kind == "cuda":
            return GPUTarget("cuda", cuda.describe(default_place().ordinal)[1], 32)
        return GPUTarget("cpu", 0, 0)

    def get_device_interface(self) -> Any:
        import torch

        return getattr(torch, _kind())

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device(default_device())

    def get_current_device(self) -> int:
        return self.get_active_torch_device().index or 0

    def set_current_device(self, device: Any) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: Any = None) -> int:
        place = default_place()
        return place.stream_of(place.ordinal) if place.stream_of else 0

    def get_benchmarker(self) -> Callable[..., Any]:
        return do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        return torch.empty(64 << 20, dtype=torch.int8, device=default_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()


class DriverConfig:
    def __init__(self) -> None:
        self.active = self.default = Driver()

    @property
    def driver(self) -> "DriverConfig":
        """Programs reach this object both as the module triton.runtime.driver and as the name inside it."""
        return self

    def set_active(self, driver: Any) -> None:
        self.active = driver

    def reset_active(self) -> None:
        self.active = self.default


driver = DriverConfig()


def is_950() -> bool:
    """triton.tools.get_ascend_devices.is_compile_on_910_95"""
    return soc_name().startswith(("Ascend950", "Ascend910_95"))


def current_target() -> GPUTarget:
    return driver.active.get_current_target()


def is_cuda() -> bool:
    return current_target().backend == "cuda"


def is_hip() -> bool:
    return False


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and int(current_target().arch) >= 10 * major + minor
