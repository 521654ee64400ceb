"""`torch_npu.profiler`: PyTorch's profiler, which also sees kernel launches and writes Ascend's result folder."""

import collections
import csv
import enum
import math
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerAction as ProfilerAction

from lowland.device import backend
from lowland.jit import hooks

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = enum.Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
AiCMetrics = enum.Enum(
    "AiCMetrics",
    "PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB ResourceConflictRatio L2Cache MemoryAccess "
    "AiCoreNone",
)
ExportType = enum.Enum("ExportType", "Db Text")
HostSystem = enum.Enum("HostSystem", "CPU MEM DISK NETWORK OSRT NUMA")

_COLUMNS = "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Block Num", "Input Shapes"


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def supported_profiler_level() -> set[ProfilerLevel]:
    return set(ProfilerLevel)


def supported_ai_core_metrics() -> set[AiCMetrics]:
    return set(AiCMetrics)


def supported_export_type() -> set[ExportType]:
    return {ExportType.Text}


class _ExperimentalConfig:
    """Chooses among the counters of Ascend hardware. There are none here, so it changes nothing."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        vars(self).update(settings)


def schedule(wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0, **more: int) -> Any:
    return torch.profiler.schedule(
        wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first, **more
    )


def _is_operator(event: Any) -> bool:
    return event.name.startswith(("aten::", "npu::"))


def _computes(event: Any) -> bool:
    """Allocations and views launch nothing on a device, unless they turn into a copy."""
    space, _, name = event.name.partition("::")
    operator = getattr(getattr(torch.ops, space), name, None)
    is_view = operator and any(getattr(operator, each).is_view for each in operator.overloads())
    return any(map(_computes, filter(_is_operator, event.cpu_children))) if is_view else "empty" not in name


def _is_outermost(event: Any) -> bool:
    parent = event.cpu_parent
    return parent is None or (not _is_operator(parent) and _is_outermost(parent))


class profile(torch.profiler.profile):
    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        **options: Any,
    ) -> None:
        wants_device = activities is None or any(each.name != "CPU" for each in activities)
        self._on_gpu = wants_device and backend() == "cuda"
        self._grids: dict[str, collections.deque[int]] = {}
        self._entries: dict[str, str] = {}  # kernels' names, by the symbols that a GPU reports
        kinds = torch.profiler.ProfilerActivity
        super().__init__(activities=[kinds.CPU, kinds.CUDA] if self._on_gpu else [kinds.CPU], **options)

    def start_trace(self) -> None:
        super().start_trace()
        self._grids = collections.defaultdict(collections.deque)
        hooks.set_observing(self._launching, True)

    def stop_trace(self) -> None:
        hooks.set_observing(self._launching, False)
        super().stop_trace()

    def _launching(self, kernel: Any, grid: tuple[int, int, int], arguments: tuple[Any, ...]) -> Callable[[], Any]:
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        span = torch._C._profiler._RecordFunctionFast(kernel.name, tensors, {"grid": str(grid)})
        self._grids[kernel.name].append(math.prod(grid))
        self._entries[f"kernel_{kernel.function.__name__}"] = kernel.name
        span.__enter__()
        return lambda: span.__exit__(None, None, None)

    def _kernel_rows(self) -> Iterator[tuple[Any, ...]]:
        """What the device did: a GPU's kernels; on the CPU, launches and the operators that the program called."""
        grids = {name: iter(sizes) for name, sizes in self._grids.items()}
        for event in sorted(self.events() or (), key=lambda event: event.time_range.start):
            if self._on_gpu:
                if event.device_type == torch.autograd.DeviceType.CPU or event.is_user_annotation:
                    continue
            elif event.name not in grids and not (_is_operator(event) and _is_outermost(event) and _computes(event)):
                continue
            name = self._entries.get(event.name, event.name)
            blocks = next(grids.get(name, iter(())), "")
            shapes = ";".join(",".join(map(str, shape)) for shape in event.input_shapes or ())
            times = f"{event.time_range.start:.3f}", f"{event.time_range.elapsed_us():.3f}"
            yield name, name.rpartition("::")[2], "GPU" if self._on_gpu else "CPU", *times, blocks, shapes


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str] | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[profile], None]:
    """Writes trace_view.json and kernel_details.csv to dir_name/WORKER_TIME_ascend_pt/ASCEND_PROFILER_OUTPUT."""
    root = Path(dir_name or os.environ.get("ASCEND_WORK_PATH", ".")).absolute()

    def write(profiler: profile) -> None:
        worker = f"{worker_name or socket.gethostname()}_{os.getpid()}"
        folder = root / f"{worker}_{datetime.now():%Y%m%d%H%M%S%f}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
        folder.mkdir(parents=True)
        profiler.export_chrome_trace(str(folder / "trace_view.json"))
        with open(folder / "kernel_details.csv", "w", newline="") as table:
            csv.writer(table).writerows([_COLUMNS, *profiler._kernel_rows()])

    return write
