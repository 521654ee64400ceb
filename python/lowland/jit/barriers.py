"""The counter at which the programs of a launch meet, for Ascend's `sync_block_all`."""

import ctypes
import math
import sys
from typing import Any

from lowland._core import cuda
from lowland.jit.arguments import Memory
from lowland.jit.places import Place

_MOST_ON_A_CPU = 1024  # the runtime's spare threads


def new_counter(grid: tuple[int, ...], place: Place, definition: str) -> Any:
    """It must be kept until the launch has been made."""
    most = cuda.describe(place.ordinal)[2] if place.cuda else _MOST_ON_A_CPU
    if math.prod(grid) > most:
        raise ValueError(
            f"{definition}: sync_block_all needs all {math.prod(grid)} programs to run at once, and at most {most} can"
        )
    if place.cuda:
        torch = sys.modules["torch"]
        return torch.zeros(1, dtype=torch.int64, device=f"cuda:{place.ordinal}")
    zero = ctypes.c_int64()
    return Memory(ctypes.addressof(zero), "int64", "cpu", zero)
