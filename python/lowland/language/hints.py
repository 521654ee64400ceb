"""What steers a GPU's compiler or scheduler, and changes no result."""

from typing import Any

from lowland.language.session import current
from lowland.language.values import builtin, static_ints


@builtin
def assume(cond: Any) -> None:
    """A promise that the compiler has no use for."""


@builtin
def multiple_of(input: Any, values: Any) -> Any:
    static_ints(values, "a hint's value")
    return input


@builtin
def max_contiguous(input: Any, values: Any) -> Any:
    return multiple_of(input, values)


max_constancy = max_contiguous


def dependent_launch_hint() -> None:
    """CUDA's gdc_wait and gdc_launch_dependents. A kernel here touches no memory until the one before it ends."""


def num_warps() -> int:
    """The launch's option, whatever the back end makes of it."""
    return current().num_warps


def num_threads() -> int:
    return 32 * num_warps()
