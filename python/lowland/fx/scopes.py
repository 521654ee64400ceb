"""Scopes that place a graph's operators on a card's cores and streams. They change no result, and do nothing here."""

import contextlib
from typing import Any

from torch import Tensor


def limit_core_num(op_aicore_num: int, op_vectorcore_num: int, stream: Any = None) -> Any:
    return contextlib.nullcontext()


def npu_stream_switch(stream_tag: str, stream_priority: int = 0, enable_inner_parallel: bool = True) -> Any:
    return contextlib.nullcontext()


def super_kernel(scope: str, options: str = "") -> Any:
    return contextlib.nullcontext()


def npu_wait_tensor(self: Tensor, dependency: Tensor) -> Tensor:
    return self
