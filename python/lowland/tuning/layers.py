"""Sees through a stack of decorators."""

from collections.abc import Iterator
from typing import Any

from lowland.jit import JITFunction


def layers(kernel: Any) -> Iterator[Any]:
    """The kernel and each thing that it wraps, down to the plain Python function."""
    while kernel is not None:
        yield kernel
        kernel = getattr(kernel, "fn", None)


def jit_function_in(kernel: Any) -> JITFunction:
    for layer in layers(kernel):
        if isinstance(layer, JITFunction):
            return layer
    raise TypeError(f"{kernel!r} is not a kernel; put @triton.jit directly above the function")
