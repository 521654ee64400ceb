from collections.abc import Callable
from typing import Any, TypeVar

import torch

_T = TypeVar("_T")

label: str  # the type of the device's tensors: "npu", or with --cuda "cuda". Names here say npu for either
storage_test: object  # for `launcher.test_storages`

def load(retry: bool = True) -> None:
    """Builds the shim if need be. Without `retry`, a build that has failed before fails at once."""

def install(
    as_cuda: bool, device_count: int, start: Callable[[], None], wait_for_collectives: Callable[[], None], /
) -> None:
    """Gives PyTorch the device's guard, allocators, hooks and fallback. `start` is called at the first use."""

def start(device_count: int, gpu_count: int, /) -> None:
    """Opens so many devices, backed by so many GPUs, or by the CPU if none."""

def started() -> bool: ...
def device_count() -> int: ...
def current_device() -> int: ...
def prepare_autograd_engine() -> None:
    """Before a backward pass: keeps the engine from starting a thread for each npu device."""

def default_generator(index: int, /) -> torch.Generator: ...
def is_npu(value: object, /) -> bool:
    """Whether it is a tensor on npu, and not a tracer's that only claims to be."""

def has_memory(tensor: torch.Tensor, /) -> bool:
    """Whether it is dense, and all its elements are in memory of its own, on whichever device."""

def is_host_array(tensor: torch.Tensor, /) -> bool:
    """Whether it also is contiguous, in host memory and not lazily negated."""

def holding_memory(backing: torch.Tensor, /) -> torch.Tensor:
    """An alias that keeps the npu's host memory even if that is freed. Any other memory is not held."""

def as_backing(value: _T, /) -> _T: ...
def as_npu(tensor: torch.Tensor, index: int, is_result: bool, /) -> torch.Tensor:
    """With `is_result`, memory that the npu's allocator did not make, and that no other tensor holds, is moved."""

def call_allocating(function: Callable[..., _T], /, *arguments: Any, **keywords: Any) -> _T:
    """The CPU tensors that the function makes get the memory of npu tensors."""

def follow(tensor: torch.Tensor, /) -> None:
    """Updates an npu tensor whose memory has been moved through its backing tensor."""

def resize_storage(storage: torch.UntypedStorage, size: int, /) -> None: ...
def abort_work(work: torch.distributed.Work, /) -> None:
    """Makes a wait for Gloo's send or receive return False. PyTorch does not offer this to Python."""

def route(name: str, foreign_arguments: int, /) -> None:
    """Runs an operator whole on the backing device. A bit for each argument says that it may be on another device."""

def divert(name: str, substitute: str, dtypes: int, /) -> None:
    """Calls go to the substitute if the first argument has one of the dtypes, unless `accumulate` is false."""

def widen(name: str, dtypes: int, is_normalisation: bool, /) -> None:
    """Such calls run in float32, and their results are rounded once."""

def number_of(dtype: torch.dtype, /) -> int:
    """Its bit in a set of dtypes."""

def autocast(name: str, rule: int, /) -> None: ...
