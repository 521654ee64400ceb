"""triton.set_allocator. Triton asks it for the memory of descriptors that kernels make, which need none here."""

from contextvars import ContextVar
from typing import Any


class NullAllocator:
    """What a program passes to `set_allocator` to take its own away."""


_NONE = NullAllocator()
current: ContextVar[Any] = ContextVar("allocator", default=_NONE)


def set_allocator(allocator: Any) -> None:
    current.set(allocator)


def is_set() -> bool:
    return not isinstance(current.get(), NullAllocator)
