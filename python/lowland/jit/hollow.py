"""Tensors that have elements but no memory: fake ones, a tracer's wrappers, and those whose storage was freed."""

import re
from collections.abc import Iterator
from typing import Any

from lowland.jit.arguments import tensors_in
from lowland.jit.sharing import parameters_with

_LIVE_SLOT = re.compile(r"= param \S+ (\d+),")


def used_parameters(optimised: str, descriptions: tuple[Any, ...]) -> Iterator[int]:
    """Programs pass any tensor at hand where the kernel needs none, and the passes have removed those."""
    return parameters_with(sum({1 << int(slot) for slot in _LIVE_SLOT.findall(optimised)}), descriptions)


def holds_hollow_tensor(argument: Any) -> bool:
    return any(each.numel() and not each.data_ptr() for each in tensors_in(argument))
