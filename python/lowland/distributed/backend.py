"""What PyTorch and torch_npu ask of a group besides moving data: its names, options, timeout and end."""

from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist

from lowland.distributed import settings
from lowland.distributed.communicator import Communicator
from lowland.distributed.names import CommName
from lowland.distributed.work import Work

# PyTorch's stubs overload each method by argument style; one signature here serves them all.
_ProcessGroup: Any = dist.ProcessGroup


class Backend(_ProcessGroup):
    """PyTorch's own methods would look for all this in a C++ back end. Here the group is its own."""

    Options = settings.Options
    supports_splitting = False
    supports_coalescing = False

    def __init__(self, store: dist.Store, rank: int, size: int, options: settings.Options | None = None) -> None:
        super().__init__(rank, size)
        settings.check_variables()
        self.options = options = options or settings.Options()
        self._store, self._rank, self._size = store, rank, size
        self._name, self._description = options.group_id, ""
        labels = options.global_ranks_in_group or list(range(size))
        self._communicator = Communicator(
            store, rank, labels, settings.join_timeout(options), settings.call_timeout(options)
        )
        self._comm_name = CommName(self._communicator, f"group_name_{options.group_id}")
        self._coalesced: list[Work] | None = None

    def get_hccl_comm_name(self, rank: int, init_comm: bool = True) -> str:
        return self._comm_name.publish() if init_comm else self._comm_name.published

    def _set_hccl_comm_name(self, name: str) -> None:
        self._comm_name.choose(name)

    def set_timeout(self, timeout: timedelta) -> None:
        self._communicator.set_timeout(timeout.total_seconds())

    def shutdown(self) -> None:
        self._comm_name.withdraw()
        self._communicator.close(self._communicator.timeout)

    def abort(self) -> None:
        self._comm_name.withdraw()
        self._communicator.close(0)

    def _record(self, work: Work) -> Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> Work:
        works, self._coalesced = self._coalesced or [], None
        return Work(works, [])

    def _get_backend(self, device: torch.device) -> Self:
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("npu"), torch.device("cpu")]

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "hccl"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    get_backend = _get_backend
    _get_backend_name = getBackendName
    _set_default_timeout = set_timeout
    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)
