"""The class that PyTorch holds for each group. Its calls are in src/torch/backend.cpp."""

import dataclasses
import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

import lowland.device
from lowland.device import shim
from lowland.distributed import settings
from lowland.distributed.communicator import Communicator

lowland.device.register()  # which loads the base class


class ProcessGroupHCCL(shim.Backend):
    """A back end of torch.distributed. Making one waits for the other ranks."""

    Options = settings.Options
    backend_name = "hccl"

    def __init__(self, store: dist.Store, rank: int, size: int, options: settings.Options | None = None) -> None:
        self._options = options = options or settings.Options()
        self._communicator = communicator = Communicator(store, rank, size, options)
        super().__init__(rank, size, self.backend_name, communicator, communicator.host_group)
        communicator.open(self)

    @classmethod
    def create(cls, request: Any, options: settings.Options | None) -> "ProcessGroupHCCL":
        """What PyTorch calls for each new group. Options of another back end's type are ignored."""
        options = dataclasses.replace(
            options if isinstance(options, settings.Options) else settings.Options(),
            global_ranks_in_group=list(request.global_ranks_in_group),
            group_id=request.group_id,
            _timeout=request.timeout,
        )
        return cls(request.store, request.group_rank, request.group_size, options)

    @property
    def options(self) -> settings.Options:
        return self._options

    def get_hccl_comm_name(self, rank: int, init_comm: bool = True) -> str:
        name = self._communicator.name
        return name.publish(self) if init_comm else name.published

    def _set_hccl_comm_name(self, name: str) -> None:
        self._communicator.name.choose(name)

    def _set_default_timeout(self, timeout: Any) -> None:
        self._communicator.set_timeout(timeout.total_seconds())


def _which_are_ours(group: Any) -> list[bool]:
    return [isinstance(group._get_backend(device), ProcessGroupHCCL) for device in group._device_types]


def _keep_from_flight_recorder() -> None:
    """From 2.15 on PyTorch attaches it to every new group, and it asks more of a call's handle than ours tell."""
    c10d: Any = dist.distributed_c10d
    if attach := getattr(c10d, "_maybe_attach_flight_recorder", None):
        c10d._maybe_attach_flight_recorder = lambda group, *rest: any(_which_are_ours(group)) or attach(group, *rest)


def _with_lazy_view(key: Any, resolve: Any, operator: Any, *arguments: Any) -> Any:
    """PyTorch does not know that a collective writes, and would give it a copy of a negated or conjugated view, as it
    still does here for other back ends."""
    group = dist.ProcessGroup.unbox(next(each for each in arguments if isinstance(each, torch.ScriptObject)))
    if not all(_which_are_ours(group)):
        return operator(*tree_map_only(torch.Tensor, resolve, arguments))
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return operator(*arguments)


_WRITERS = """
    _allgather_base_ _reduce_scatter_base_ allgather_ allgather_coalesced_ allgather_into_tensor_coalesced_ allreduce_
    allreduce_coalesced_ alltoall_ alltoall_base_ broadcast_ gather_ recv_ reduce_ reduce_scatter_
    reduce_scatter_tensor_coalesced_ scatter_
""".split()
_Key = torch._C.DispatchKey
_library = torch.library.Library("c10d", "IMPL")
for _name in _WRITERS:
    _operator = getattr(torch.ops.c10d, _name).default
    for _key, _resolve in (_Key.Negative, torch.resolve_neg), (_Key.Conjugate, torch.resolve_conj):
        _library.impl(_name, functools.partial(_with_lazy_view, _key, _resolve, _operator), _key.name)
_keep_from_flight_recorder()
