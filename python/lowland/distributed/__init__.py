"""The `hccl` back end of torch.distributed, and what torch_npu.distributed adds to it."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lowland.distributed.communicator import synchronize
from lowland.distributed.errors import CollectiveError
from lowland.distributed.interruption import make_rendezvous_interruptible
from lowland.errors import ArgumentError

__all__ = [
    "ArgumentError",
    "CollectiveError",
    "all_gather_into_tensor_uneven",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
    "register",
    "synchronize",
]


def _backend_class() -> Any:
    """Its base is in the shim, which a program that never asks for the device does not load."""
    return importlib.import_module(f"{__name__}.backend").ProcessGroupHCCL


def __getattr__(name: str) -> Any:
    if name == "ProcessGroupHCCL":
        return _backend_class()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _serve_cpu_tensors_by_default() -> None:
    """A group that names no back end serves only the accelerator, which is `npu` even if the program never uses it."""
    config: Any = dist.distributed_c10d.BackendConfig
    initialise = config.__init__

    @functools.wraps(initialise)
    def with_cpu(self: Any, backend: Any, *arguments: Any, **keywords: Any) -> None:
        initialise(self, backend, *arguments, **keywords)
        if backend == dist.Backend.UNDEFINED and self.device_backend_map.get("npu") == "hccl":
            self.device_backend_map.setdefault("cpu", self.device_backend_map["npu"])

    config.__init__ = with_cpu


def register() -> None:
    devices = ["npu", "cpu", "cuda"] if torch.version.cuda else ["npu", "cpu"]
    dist.Backend.register_backend("hccl", lambda *request: _backend_class().create(*request), True, devices)
    for module in (dist, dist.distributed_c10d):
        module.is_hccl_available = is_hccl_available  # type: ignore[attr-defined]
    make_rendezvous_interruptible()
    _serve_cpu_tensors_by_default()


def is_hccl_available() -> bool:
    return "hccl" in dist.Backend.backend_list


def _backend_of(group: Any, tensor: Tensor) -> Any:
    group = group or dist.distributed_c10d._get_default_group()
    backend = group._get_backend(tensor.device)
    if not isinstance(backend, _backend_class()):
        raise ArgumentError(f"uneven parts need an hccl group, not {dist.get_backend(group)}")
    return backend


def all_gather_into_tensor_uneven(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Rank r's `input` becomes the r-th run of `output_split_sizes` rows of `output`."""
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return None
    work = _backend_of(group, input)._all_gather_uneven(output, input, output_split_sizes or [], async_op)
    return work if async_op else None


def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Sequence[int] | None = None,
    op: Any = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Rank r gets the r-th run of `input_split_sizes` rows of the reduction."""
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return None
    options: Any = dist.ReduceScatterOptions()
    options.reduceOp, options.asyncOp = op, async_op
    work = _backend_of(group, input)._reduce_scatter_uneven(output, input, input_split_sizes or [], options)
    return work if async_op else None
