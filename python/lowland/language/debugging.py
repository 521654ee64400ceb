"""Assertions and printing."""

from typing import Any

from lowland.language.session import current
from lowland.language.values import build, builtin, emit, tensor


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
def expect_zero(x: Any, mask: Any) -> Any:
    """Gives `x`, and asserts that it is zero where the mask is true."""
    if current().debug:
        device_assert(build("eq", x, 0), "expect_zero expected x == 0 where mask is true", mask)
    return x


@builtin
def device_print(prefix: Any, *args: Any, hex: bool = False) -> None:
    if not isinstance(prefix, str):
        raise TypeError(f"the first thing to print must be a string, not {prefix!r}")
    if args and not prefix.endswith(": "):
        prefix = prefix.removesuffix(" ").removesuffix(":") + ": "
    emit("print", " " + prefix.lstrip(" "), bool(hex), args)
