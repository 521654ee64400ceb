"""Tensors that have elements but no memory: fake ones, a tracer's wrappers, and those whose storage was freed."""

from typing import Any

from lowland.jit.arguments import tensors_in


def holds_hollow_tensor(argument: Any) -> bool:
    return any(each.numel() and not each.data_ptr() for each in tensors_in(argument))
