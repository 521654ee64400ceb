"""Process groups for tests that already run as one process a rank."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist


class Skip(NamedTuple):
    """How a rank's process tells its parent that the test is skipped."""

    exit_code: int
    message: str


TEST_SKIPS = {
    "multi-npu": Skip(75, "needs several npu devices"),
    **{f"multi-npu-{count}": Skip(75, f"needs {count} npu devices") for count in range(1, 9)},
    "hccl": Skip(76, "needs hccl"),
    "known_issues": Skip(77, "has a known fault"),
}


def init_pg(backend: str = "hccl", world_size: int = 1, rank: int = 0, file_name: str = "file://") -> None:
    if backend not in ("hccl", "gloo"):
        raise RuntimeError(f"backend is {backend!r}; expected 'hccl' or 'gloo'")
    if backend == "hccl":
        torch.get_device_module("npu").set_device(rank)
    dist.init_process_group(backend, init_method=f"file://{file_name}", world_size=world_size, rank=rank)


def with_comms(test: Callable[..., None]) -> Callable[..., None]:
    """For a test case with `world_size`, `rank`, `file_name` and `destroy_pg`."""

    @functools.wraps(test)
    def in_group(self: Any, *arguments: Any, **keywords: Any) -> None:
        npu = torch.get_device_module("npu")
        init_pg("hccl" if npu.device_count() >= self.world_size else "gloo", self.world_size, self.rank, self.file_name)
        npu.manual_seed(0)
        test(self, *arguments, **keywords)
        self.destroy_pg()

    return in_group
