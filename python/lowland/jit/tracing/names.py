"""What a kernel's names and attributes mean when they are not its own variables."""

import functools
from collections.abc import Callable
from typing import Any

from lowland import language as tl
from lowland._core.launcher import ABSENT
from lowland.jit.tracing.guards import admitted, watch_attribute, watch_name
from lowland.language.constant import constexpr
from lowland.language.extending import Aggregate
from lowland.language.session import Session
from lowland.language.values import Bundle, tensor


def _extreme(on_constants: Callable[..., Any], on_tensors: Callable[..., tensor]) -> Callable[..., Any]:
    def apply(*values: Any, **options: Any) -> Any:
        values = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
        if len(values) < 2 and any(isinstance(value, tensor) for value in values):
            raise TypeError("min() and max() compare two or more values; to reduce a tile use tl.min or tl.max")
        if not any(isinstance(value, tensor) for value in values):
            return on_constants(values)
        return functools.reduce(functools.partial(on_tensors, **options), values)

    return apply


def _conversion(kind: type, dtype: tl.dtype) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        is_run_time = values and isinstance(values[0], tensor) and values[0].constant is None
        return values[0].to(dtype) if is_run_time else kind(*values)

    return apply


def _is_instance(value: Any, kinds: Any) -> bool:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    return isinstance(value, kinds) or (constexpr in kinds and not isinstance(value, (tensor, Bundle, tuple)))


# What calling one of Python's builtins does in a kernel, where that differs.
IN_KERNELS: dict[int, Callable[..., Any]] = {
    id(min): _extreme(min, tl.minimum),
    id(max): _extreme(max, tl.maximum),
    id(int): _conversion(int, tl.int32),
    id(float): _conversion(float, tl.float32),
    id(bool): _conversion(bool, tl.int1),
    id(isinstance): _is_instance,
    id(print): tl.device_print,
    id(range): tl.range,
}


def outer_value(session: Session, function: Any, name: str) -> Any:
    """A global, a variable of an enclosing function, or a builtin. The kernel is compiled again if it changes."""
    value = watch_name(session, function, name)
    if value is ABSENT:
        raise NameError(f"{name} is not defined")
    if hasattr(type(value), "data_ptr"):
        raise NameError(f"Cannot access global variable {name}, a {type(value).__name__}: pass it as an argument")
    return admitted(session, value)


def attribute(session: Session, owner: Any, name: str) -> Any:
    if isinstance(owner, (tensor, Bundle, tl.dtype)) and hasattr(owner, name):
        value = getattr(owner, name)
        is_method = isinstance(owner, Aggregate) and name not in vars(owner) and hasattr(value, "fn")
        return functools.partial(value, owner) if is_method else value
    if not hasattr(owner, name):
        # In Triton every constant is a constexpr and every tuple its own class, which have these.
        if name == "value" or (name == "values" and isinstance(owner, tuple)):
            return owner
        if name == "type":
            return tl.constexpr_type(owner)
        if isinstance(owner, (int, float)):
            return getattr(tl.to_tensor(owner), name)
        if owner is None:
            raise AttributeError(f"None has no attribute {name!r}; was None passed for a tensor?")
    value = getattr(owner, name)
    watch_attribute(session, owner, name, value)
    return admitted(session, value)
