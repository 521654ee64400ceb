from collections.abc import Callable
from typing import Any, Literal, TypeVar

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
def report_host_memory(free_and_total: Callable[[int], tuple[int, int]], /) -> None:
    """On the CPU back end, PyTorch's questions about a device's memory go to this function."""

class Pooling:
    """A context in which this thread's new storages on a device are the tensors of `take(bytes, index)`."""

    def __init__(self, index: int, take: Callable[[int, int], torch.Tensor], /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def device_count() -> int: ...
def current_device() -> int: ...
def prepare_autograd_engine() -> None:
    """Before a backward pass: keeps the engine from starting a thread for each npu device."""

def default_generator(index: int, /) -> torch.Generator: ...
def is_npu(value: object, /) -> bool:
    """Whether it is a tensor on npu, and not a tracer's that only claims to be."""

def has_memory(tensor: torch.Tensor, /) -> bool:
    """Whether it is dense, and all its elements are in memory of its own, on whichever device."""

def holding_memory(backing: torch.Tensor, /) -> torch.Tensor:
    """An alias that keeps the npu's host memory even if that is freed. Any other memory is not held."""

def as_backing(value: _T, /) -> _T:
    """While this thread captures a graph, an npu tensor is returned as it is."""

def as_npu(tensor: torch.Tensor, index: int, is_result: bool, /) -> torch.Tensor:
    """With `is_result`, memory that the npu's allocator did not make, and that no other tensor holds, is moved."""

def call_allocating(function: Callable[..., _T], /, *arguments: Any, **keywords: Any) -> _T:
    """The CPU tensors that the function makes get the memory of npu tensors."""

def call_signature(output: torch.Tensor, /, *arguments: object) -> bytes | None:
    """Equal for two calls that differ only in their tensors' memory. None if autograd or a tracer is following."""

def follow(tensor: torch.Tensor, /) -> None:
    """Updates an npu tensor whose memory has been moved through its backing tensor."""

def resize_storage(storage: torch.UntypedStorage, size: int, /) -> None: ...
def abort_work(work: torch.distributed.Work, /) -> None:
    """Makes a wait for Gloo's send or receive return False. PyTorch does not offer this to Python."""

def limit_memory(index: int, size: int, /) -> None:
    """From now on, an allocation that takes the device's tensors past so many bytes raises torch.OutOfMemoryError."""

def route(name: str, foreign_arguments: int, /) -> None:
    """Runs an operator whole on the backing device. A bit for each argument says that it may be on another device."""

def divert(name: str, substitute: str, dtypes: int, /) -> None:
    """Calls go to the substitute if the first argument has one of the dtypes, unless `accumulate` is false."""

def divert_few_rows(name: str, substitute: str, /) -> None:
    """Such calls of a product go there on the CPU: see `has_few_rows` in src/torch/fallback.cpp."""

def widen(name: str, dtypes: int, is_normalisation: bool, /) -> None:
    """Such calls run in float32, and their results are rounded once."""

def number_of(dtype: torch.dtype, /) -> int:
    """Its bit in a set of dtypes."""

def autocast(name: str, rule: int, /) -> None: ...

# ---- Graphs. Pools, graphs, task groups and events are capsules.

launch_recorder: object  # for `launcher.set_recorder`

def is_capturing() -> bool:
    """Whether this thread is capturing a graph, or the update of a task group."""

def new_pool() -> object: ...
def begin_capture(pool: object | None, updated_group: object | None, /) -> None: ...
def end_capture(is_update: bool, /) -> object:
    """Returns the graph, unless it is an update."""

def begin_task_group() -> None: ...
def end_task_group() -> object: ...
def capture_mark() -> int: ...
def undo_for_host_read(mark: int, /) -> bool:
    """If the capture has refused to read a value since the mark, takes back all that it has listed since."""

def capture_python_call(function: Callable[[], object], /) -> None: ...
def capture_range_check(
    integers: torch.Tensor, least: int, most: int, explain: Callable[[], object], may_wait: bool, /
) -> None:
    """A replay calls `explain` if a value is outside the range. A GPU that may not wait fails an assertion."""

def join_nodes(graph: object, join: Callable[[Callable[[], None]], Callable[[], None]], /) -> None:
    """Gives `join` each run of nodes that a CUDA graph can hold, and puts what it returns in the run's place."""

def replay(graph: object, /) -> None: ...
def abandon_replays(graph: object, /) -> None:
    """Drops those that wait for an event."""

def node_names(graph: object, /) -> list[str]: ...
def new_external_event() -> object: ...
def use_external_event(
    event: object, action: Literal["record", "wait", "reset"], stream: torch.Stream | None, /
) -> None: ...
def weak_tensor(tensor: torch.Tensor, /) -> torch.Tensor:
    """An alias that does not keep later captures from taking the memory, if it is a pool's."""

# ---- torch.distributed

Backend: Any  # a c10d.Backend: (rank, size, name, communicator, the C library's group if all ranks share a host)
