"""tl.math"""

from collections.abc import Callable
from typing import Any

from lowland.language.dtypes import float32
from lowland.language.elementwise import cdiv
from lowland.language.values import build, builtin, method, tensor, to_tensor

__all__ = [
    "abs",
    "cdiv",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "sqrt_rn",
    "tanh",
    "umulhi",
]


def maths_function(name: str, ir_name: str = "") -> Callable[[Any], tensor]:
    def apply(x: Any) -> tensor:
        return build("math", ir_name or name, (x,))

    apply.__name__ = apply.__qualname__ = name
    return builtin(apply)


exp, exp2, log, log2 = (method(maths_function(name)) for name in ("exp", "exp2", "log", "log2"))
sin, cos, tanh, erf = (method(maths_function(name)) for name in ("sin", "cos", "tanh", "erf"))
sqrt, rsqrt, floor = (method(maths_function(name)) for name in ("sqrt", "rsqrt", "floor"))
sqrt_rn = method(maths_function("sqrt_rn", "sqrt"))


@method
@builtin
def ceil(x: Any) -> tensor:
    x = to_tensor(x)
    return x if x.dtype.is_int() and not x.dtype.is_bool() else build("math", "ceil", (x,))


@method
@builtin
def abs(x: Any) -> tensor:
    return build("abs", x)


@builtin
def fdiv(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    if ieee_rounding and approx:
        raise ValueError("approx and ieee_rounding cannot both be True")
    return build("fdiv", x, y)


@builtin
def div_rn(x: Any, y: Any) -> tensor:
    """Triton takes only fp32. libdevice has it too, so a narrower float is given back as it came."""
    quotient = fdiv(x, y)
    return quotient.to(build("promote", x, y).dtype) if isinstance(x, tensor) and x.dtype.is_floating() else quotient


@builtin
def fma(x: Any, y: Any, z: Any) -> tensor:
    return build("fma", x, y, z)


@builtin
def umulhi(x: Any, y: Any) -> tensor:
    return build("umulhi", x, y)


def widened(x: Any) -> tensor:
    """A float narrower than fp32 as fp32; anything else as it is."""
    x = to_tensor(x)
    return x.to(float32) if x.dtype.is_floating() and x.dtype.primitive_bitwidth < 32 else x


@method
@builtin
def sigmoid(x: Any) -> tensor:
    """Gives fp32 for the half types, as every division does."""
    return 1 / (1 + exp(0 - widened(x)))
