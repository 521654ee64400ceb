"""With `--cuda`, the back end `nccl` is `hccl` under another name."""

import dataclasses
import types
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from lowland.distributed import settings
from lowland.distributed.backend import ProcessGroupHCCL
from lowland.distributed.interruption import make_rendezvous_interruptible

_DEFAULT_TIMEOUT = timedelta(minutes=10)


@dataclasses.dataclass
class Options(settings.Options):
    """`config` tunes NCCL, and has no effect."""

    config: Any = dataclasses.field(default_factory=types.SimpleNamespace)


class ProcessGroupNCCL(ProcessGroupHCCL):
    Options = Options
    backend_name = "nccl"


def register() -> None:
    c10d = dist.distributed_c10d
    for module in (dist, c10d, torch._C._distributed_c10d):
        vars(module).update(ProcessGroupNCCL=ProcessGroupNCCL)
    for module in (dist, c10d, dist.constants):
        vars(module).update(default_pg_nccl_timeout=_DEFAULT_TIMEOUT)
    vars(c10d).update(_NCCL_AVAILABLE=True)
    # Earlier PyTorches make the class themselves. `register_backend` would give the name another type there.
    dist.Backend._plugins["NCCL"] = dist.Backend._BackendPlugin(ProcessGroupNCCL.create, True)
    make_rendezvous_interruptible()
