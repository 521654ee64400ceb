"""The `hccl` back end of torch.distributed, and what torch_npu.distributed adds to it."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

from lowland.distributed.communicator import synchronize
from lowland.distributed.errors import CollectiveError
from lowland.distributed.interruption import make_rendezvous_interruptible
from lowland.distributed.process_group import ProcessGroupHCCL, create_process_group
from lowland.errors import ArgumentError

__all__ = [
    "ArgumentError",
    "CollectiveError",
    "ProcessGroupHCCL",
    "all_gather_into_tensor_uneven",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
    "register",
    "synchronize",
]


def register() -> None:
    dist.Backend.register_backend("hccl", create_process_group, extended_api=True, devices=["npu", "cpu"])
    make_rendezvous_interruptible()
    _keep_from_flight_recorder()


def _keep_from_flight_recorder() -> None:
    """From 2.15 on PyTorch attaches it to every new group, and it needs a back end written in C++."""
    c10d: Any = dist.distributed_c10d
    if attach := getattr(c10d, "_maybe_attach_flight_recorder", None):
        c10d._maybe_attach_flight_recorder = lambda group, *others: (
            None if isinstance(group, ProcessGroupHCCL) else attach(group, *others)
        )


def is_hccl_available() -> bool:
    return "hccl" in dist.Backend.backend_list


def _call(group: Any, method: str, arguments: Sequence[Any], options: Any, async_op: bool) -> dist.Work | None:
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return None
    group = group or dist.distributed_c10d._get_default_group()
    if not isinstance(group, ProcessGroupHCCL):
        raise ArgumentError(f"{method} needs an hccl group, not {dist.get_backend(group)}")
    options.asyncOp = async_op
    work = getattr(group, method)(*arguments, options)
    return work if async_op else None


def all_gather_into_tensor_uneven(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Rank r's `input` becomes the r-th run of `output_split_sizes` rows of `output`."""
    options = dist.distributed_c10d.AllgatherOptions()
    return _call(group, "all_gather_into_tensor_uneven", (output, input, output_split_sizes), options, async_op)


def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Sequence[int] | None = None,
    op: Any = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Rank r gets the r-th run of `input_split_sizes` rows of the reduction."""
    options = dist.ReduceScatterOptions()
    options.reduceOp = op
    return _call(group, "reduce_scatter_tensor_uneven", (output, input, input_split_sizes), options, async_op)
