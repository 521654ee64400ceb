"""With `--cuda`, the back end `nccl` is `hccl` under another name."""

import dataclasses
import functools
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


def _serve_gloo_groups() -> None:
    """Gloo would copy a group's `cuda` tensors through NVIDIA's driver, so this back end takes them."""
    kind = dist.distributed_c10d.BackendConfig
    original = kind.__init__

    @functools.wraps(original)
    def initialise(config: Any, *arguments: Any, **keywords: Any) -> None:
        original(config, *arguments, **keywords)
        if config.device_backend_map.get("cuda") == dist.Backend.GLOO:
            config.device_backend_map |= {"cpu": dist.Backend.GLOO, "cuda": dist.Backend.NCCL}

    kind.__init__ = initialise  # type: ignore[assignment, method-assign]


def register() -> None:
    c10d = dist.distributed_c10d
    for module in (dist, c10d, torch._C._distributed_c10d):
        vars(module).update(ProcessGroupNCCL=ProcessGroupNCCL)
    for module in (dist, c10d, dist.constants):
        vars(module).update(default_pg_nccl_timeout=_DEFAULT_TIMEOUT)
    vars(c10d).update(_NCCL_AVAILABLE=True)
    # Earlier PyTorches make the class themselves. `register_backend` would give the name another type there.
    dist.Backend._plugins["NCCL"] = dist.Backend._BackendPlugin(ProcessGroupNCCL.create, True)
    _serve_gloo_groups()
    make_rendezvous_interruptible()
