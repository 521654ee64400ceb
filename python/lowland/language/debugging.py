"""Assertions, printing, and hints that change no result."""

from typing import Any

from lowland.language.session import current
from lowland.language.values import build, builtin, emit, static_ints, tensor


class StaticAssertionError(Exception):
    """The compiler reports it as a CompileTimeAssertionFailure."""


@builtin
def static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise StaticAssertionError(msg or "static assertion failed")


@builtin
def static_print(*values: Any, **options: Any) -> None:
    print(*values, **options)


def check_at_run_time(condition: Any, message: str) -> None:
    current().add("assert", condition, message=message)


@builtin
def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """Checked only with `debug=True` or TRITON_DEBUG=1."""
    if current().debug:
        cond = cond if isinstance(cond, tensor) else bool(cond)
        check_at_run_time(cond if mask is None else build("logical_or", cond, ~build("truth", mask)), str(msg))


@builtin
def device_print(prefix: Any, *args: Any, hex: bool = False) -> None:
    if not isinstance(prefix, str):
        raise TypeError(f"the first thing to print must be a string, not {prefix!r}")
    if args and not prefix.endswith(": "):
        prefix = prefix.removesuffix(" ").removesuffix(":") + ": "
    emit("print", " " + prefix.lstrip(" "), bool(hex), args)


@builtin
def assume(cond: Any) -> None:
    """A promise that the compiler has no use for."""


@builtin
def multiple_of(input: Any, values: Any) -> Any:
    static_ints(values, "a hint's value")
    return input


max_contiguous = max_constancy = multiple_of


def inline_asm_elementwise(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError("inline assembly is not supported: write the operation with tl or libdevice functions")


def dependent_launch_hint() -> None:
    """CUDA's gdc_wait and gdc_launch_dependents. Kernels here never overlap the one before them."""


def num_warps() -> int:
    """The launch's option, whatever the back end makes of it."""
    return current().num_warps


def num_threads() -> int:
    return 32 * num_warps()
