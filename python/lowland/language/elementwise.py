"""Casts, choices and arithmetic that has a name."""

import enum
import math
from typing import Any

from lowland.language import dtypes
from lowland.language.session import current
from lowland.language.values import build, builtin, check_choice, method, tensor, to_tensor


class PropagateNan(enum.Enum):
    NONE = 0
    ALL = 0xFFFF


def nan_suffix(propagate_nan: Any) -> str:
    return "_nan" if propagate_nan and propagate_nan is not PropagateNan.NONE else ""


@method
@builtin
def cast(
    input: Any,
    dtype: dtypes.dtype,
    fp_downcast_rounding: str | None = None,
    bitcast: bool = False,
    overflow_mode: str | None = None,
) -> tensor:
    check_choice("the rounding mode", fp_downcast_rounding, "rtne", "rtz")
    check_choice("the overflow_mode", overflow_mode, "trunc", "saturate")
    input = to_tensor(input)
    operation = (
        "cast_rtz" if fp_downcast_rounding == "rtz" else "cast_saturating" if overflow_mode == "saturate" else "cast"
    )
    handle = current().add("bitcast" if bitcast else operation, input, dtype)
    result = tensor(handle, is_const=dtype.scalar.is_const())
    result.cast_from = None if bitcast else (input, current().stretch)
    return result


@method
def to(input: Any, *args: Any, **kwargs: Any) -> tensor:
    return cast(input, *args, **kwargs)


@builtin
def where(condition: Any, x: Any, y: Any) -> tensor:
    return build("where", condition, x, y)


@builtin
def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return build("add", x, y)


@builtin
def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return build("sub", x, y)


@builtin
def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    return build("mul", x, y)


@builtin
def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return build("minimum" + nan_suffix(propagate_nan), x, y)


@builtin
def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return build("maximum" + nan_suffix(propagate_nan), x, y)


@builtin
def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return build("clamp" + nan_suffix(propagate_nan), x, min, max)


@method
@builtin
def cdiv(x: Any, div: Any) -> Any:
    """x / div, rounded up."""
    if not isinstance(x, tensor) and not isinstance(div, tensor):
        return -(-x // div) if isinstance(x, int) and isinstance(div, int) else math.ceil(x / div)
    if to_tensor(x).dtype.is_floating() or to_tensor(div).dtype.is_floating():
        return cast(build("math", "ceil", (x / div,)), to_tensor(x).dtype)
    return (x + (div - 1)) // div


@builtin
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[tensor, tensor]:
    """Where (i, j) goes when each band of `size_g` rows is walked column by column."""
    position = to_tensor(i * size_j + j)
    band_size = size_g * size_j
    top, within = position // band_size * size_g, position % band_size
    height = minimum(size_i - top, size_g)
    return top + within % height, within // height
