"""Whether a kernel, and each launch of it, would go through on an Ascend chip."""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import Any

from lowland.check.buffer import Buffer
from lowland.check.chips import MOST_PROGRAMS
from lowland.check.findings import calling_line
from lowland.check.language import Reader
from lowland.check.watch import Watch
from lowland.jit.compiled import Target
from lowland.jit.function import JITFunction
from lowland.jit.options import ASCEND_OPTIONS, Options
from lowland.settings import is_switched_on

# Set while the autotuner tries a configuration: Ascend passes over those that overflow, so they are only listed here.
overflows_in_trial: ContextVar[list[str] | None] = ContextVar("overflows_in_trial", default=None)


class Fit:
    def __init__(
        self, watch: Watch, function: JITFunction[Any], descriptions: tuple[Any, ...], options: Options, target: Target
    ) -> None:
        assert watch.chip
        self.watch, self.chip, self.name = watch, watch.chip, function.__name__
        self.reader = Reader(watch, self.chip, self.name)
        self.buffer = Buffer(watch, self.chip, function, descriptions, options, target)
        self.buffer.read(self.reader)

    def check_launch(self, grid: tuple[int, ...], options: dict[str, Any], tensors: list[tuple[str, Any]]) -> None:
        if math.prod(grid) > MOST_PROGRAMS and not is_switched_on("TRITON_ALL_BLOCKS_PARALLEL"):
            message = f"the grid {grid} has {math.prod(grid)} programs, and {self.chip.name} takes {MOST_PROGRAMS}"
            notes = ["use larger blocks, loop inside the kernel, or set TRITON_ALL_BLOCKS_PARALLEL=1"]
            self._report("grid-too-large", message, notes=notes, grid=list(grid), limit=MOST_PROGRAMS)
        for name, value in options.items():
            if name not in ASCEND_OPTIONS and value is not None and (name, value) != ("lowering", "fast"):
                message = f"Triton-Ascend has no launch option {name}, and raises KeyError"
                self._report("unsupported-option", message, subject=name, option=name)
        if on_host := [name for name, tensor in tensors if _is_pageable_host_memory(tensor)]:
            message = f"Ascend's launcher refuses CPU memory: move {', '.join(on_host)} to npu"
            self._report("cpu-tensor", message, arguments=on_host)
        is_simt = options.get("compile_mode") == "simt_only" or bool(options.get("force_simt_only"))
        self.reader.report(is_simt)
        multibuffers = bool(options.get("multibuffer", not self.chip.is_950))
        if is_simt and self.chip.is_950:
            return  # its tiles are in registers
        if (trial := overflows_in_trial.get()) is None:
            self.buffer.report(multibuffers)
        elif self.buffer.overflows(multibuffers):
            trial.append(self.name)

    def check_barrier(self, grid: tuple[int, ...]) -> None:
        cores = self.chip.cube_cores if self.reader.uses_cube else self.chip.vector_cores
        if math.prod(grid) > cores:
            message = (
                f"sync_block_all waits for all {math.prod(grid)} programs, and {self.chip.name} runs {cores} at once"
            )
            self._report("grid-too-large", message, subject="barrier", grid=list(grid), limit=cores)

    def _report(self, kind: str, message: str, **details: Any) -> None:
        self.watch.report(kind, calling_line(), message, kernel=self.name, **details)


def _is_pageable_host_memory(tensor: Any) -> bool:
    if tensor is None or not tensor.data_ptr() or not str(tensor.device).startswith("cpu"):
        return False
    return not (hasattr(tensor, "is_pinned") and tensor.is_pinned())
