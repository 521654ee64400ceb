"""Devices, their properties and their memory."""

import dataclasses
import functools
import uuid
from typing import Any, NoReturn

import torch

from lowland.device import capacity, memory_limits, settings, shim, startup
from lowland.device.npu import pools

_NOT_SIMULATED = """
    cudaCachingAllocator_raw_alloc getCurrentBlasHandle getCurrentSolverHandle jiterator_compile_and_launch_kernel
    memorySnapshot record_memory_history record_memory_history_legacy
"""
_WITHOUT_EFFECT = """
    clearCublasWorkspaces cudaCachingAllocator_enable emptyCache ipc_collect resetAccumulatedHostMemoryStats
    resetPeakHostMemoryStats sleep
"""


@dataclasses.dataclass(frozen=True)
class _CudaDeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    L2_cache_size: int
    clock_rate: int
    memory_clock_rate: int
    memory_bus_width: int
    gcnArchName: str
    uuid: uuid.UUID
    pci_bus_id: int
    pci_device_id: int = 0
    pci_domain_id: int = 0
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 1 << 16
    shared_memory_per_block: int = 48 << 10
    warp_size: int = 32


def _gpu() -> settings.Gpu:
    gpu = settings.simulated_gpu()
    assert gpu
    return gpu


@functools.cache
def _properties(index: int) -> _CudaDeviceProperties:
    """Programs size their buffers by the total memory, so it is no more than a share of the host's."""
    gpu = _gpu()
    return _CudaDeviceProperties(
        gpu.name,
        *divmod(gpu.capability, 10),
        total_memory=min(gpu.memory, capacity.total_bytes()),
        multi_processor_count=gpu.multiprocessors,
        max_threads_per_multi_processor=gpu.threads_per_multiprocessor,
        shared_memory_per_block_optin=gpu.shared_memory_per_block,
        shared_memory_per_multiprocessor=gpu.shared_memory_per_multiprocessor,
        L2_cache_size=gpu.level_2_cache,
        clock_rate=1000 * gpu.clock,
        memory_clock_rate=1000 * gpu.memory_clock,
        memory_bus_width=gpu.memory_bus_bits,
        gcnArchName=gpu.name,
        uuid=uuid.uuid5(uuid.NAMESPACE_OID, f"{gpu.name} {index}"),
        pci_bus_id=index + 1,
    )


def memory_info(index: int) -> tuple[int, int]:
    """Free and total bytes."""
    total = torch.cuda.get_device_properties(index).total_memory
    unused = max(total - torch.cuda.memory_allocated(index), 0)
    return min(torch._C._accelerator_getMemoryInfo(index)[0], unused), total


def _device_count() -> int:
    return shim.device_count() if shim.started() else settings.device_count()


def _init() -> None:
    startup.start()
    torch.cuda.default_generators = tuple(map(shim.default_generator, range(_device_count())))  # type: ignore[assignment]


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = shim.current_device()
    torch._C._accelerator_setDeviceIndex(index)
    return previous


def _maybe_exchange_device(index: int) -> int:
    """Dynamo tells the two apart by identity."""
    return _exchange_device(index)


def _refuse(name: str, *arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError(f"{name} needs a real GPU: lowland's --cuda does not simulate it")


def _set_sync_debug_mode(mode: int) -> None:
    if mode:
        _refuse("torch.cuda.set_sync_debug_mode")


def install() -> None:
    functions: dict[str, Any] = {
        "init": _init,
        "isInBadFork": lambda: False,
        "hasPrimaryContext": lambda index: shim.started(),
        "getArchFlags": lambda: f"sm_{_gpu().capability}",
        "getDeviceCount": _device_count,
        "getDevice": lambda: shim.current_device(),
        "setDevice": torch._C._accelerator_setDeviceIndex,
        "exchangeDevice": _exchange_device,
        "maybeExchangeDevice": _maybe_exchange_device,
        "canDeviceAccessPeer": lambda index, peer: index != peer,
        "synchronize": lambda: torch._C._accelerator_synchronizeDevice(shim.current_device()),
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": _set_sync_debug_mode,
        "memoryStats": torch._C._accelerator_getDeviceStats,
        "hostMemoryStats": dict,
        "resetPeakMemoryStats": torch._C._accelerator_resetPeakStats,
        "resetAccumulatedMemoryStats": torch._C._accelerator_resetAccumulatedStats,
        "getAllocatorBackend": lambda: "native",
        "cudaCachingAllocator_is_enabled": lambda: True,
        "isHistoryEnabled": lambda: False,
        "getMemoryFraction": memory_limits.fraction_of,
        "setMemoryFraction": memory_limits.set_fraction,
        **dict.fromkeys(_WITHOUT_EFFECT.split(), lambda *arguments: None),
        **{name: functools.partial(_refuse, f"torch._C._cuda_{name}") for name in _NOT_SIMULATED.split()},
    }
    vars(torch._C).update({f"_cuda_{name}": function for name, function in functions.items()})
    vars(torch._C).update(
        _CudaDeviceProperties=_CudaDeviceProperties,
        # Inductor imports these two, for a way of capturing graphs that is switched off.
        _cuda_CUDAAllocator_AllocatorState=object,
        _set_cached_tensors_enabled=lambda enabled: None,
    )
    for module in (torch.cuda, torch.cuda.memory):
        vars(module).update(MemPool=pools.MemPool, use_mem_pool=pools.use_mem_pool)
    # torch.cuda has taken its own copies of these, or would ask the driver.
    vars(torch.cuda).update(
        _CudaDeviceProperties=_CudaDeviceProperties,
        _get_device_properties=_properties,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_maybe_exchange_device,
        _device_count_nvml=_device_count,
    )
