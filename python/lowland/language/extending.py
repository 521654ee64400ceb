"""What libraries extend the language with: aggregates, and builtins of their own."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from lowland.language.constant import constexpr, plain
from lowland.language.session import current
from lowland.language.values import COMPILER_KEYWORDS, Bundle, build, tensor, to_tensor


def must_use_result(target: Any, note: Any = True) -> Any:
    """Makes it an error to call `target` and drop the result."""
    if isinstance(target, str):
        return lambda function: must_use_result(function, target)
    target._must_use_result = note
    return target


class Semantic:
    """The `_semantic` argument of a library's builtin. There is no MLIR builder behind it."""

    to_tensor = staticmethod(to_tensor)

    def cast(self, value: tensor, dtype: Any) -> tensor:
        return value.to(dtype)

    def binary_op_type_checking_impl(self, left: Any, right: Any) -> tuple[tensor, tensor]:
        left, right = plain((left, right))
        return build("promote", left, right), build("promote", right, left)

    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(
            f"`_semantic.{name}` is internal to Triton's own compiler; call tl's functions instead"
        )


def library_builtin(function: Callable[..., Any]) -> Callable[..., Any]:
    """tl.core.builtin: the function runs while the kernel compiles, and gets its constants wrapped in constexpr."""
    wanted = [name for name in COMPILER_KEYWORDS if name in inspect.signature(function).parameters]

    def wrapped(value: Any) -> Any:
        return constexpr(value) if isinstance(value, (int, float, str)) else value

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        current()
        keywords = {name: wrapped(value) for name, value in kwargs.items() if name not in COMPILER_KEYWORDS}
        return function(*map(wrapped, args), **keywords, **dict.fromkeys(wanted, Semantic()))

    return call


class Aggregate(Bundle):
    """The base of the classes that `aggregate` makes."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, plain(value))


def aggregate(cls: type) -> type:
    """Makes instances of a class, whose attributes are tensors and constants, values in kernels."""

    def fill_fields(self: Any, *args: Any, **kwargs: Any) -> None:
        fields = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in cls.__annotations__]
        for name, value in inspect.Signature(fields).bind(*args, **kwargs).arguments.items():
            setattr(self, name, value)

    start = library_builtin(vars(cls).get("__init__", fill_fields))
    return type(
        cls.__name__, (Aggregate, cls), {"__init__": start, "__module__": cls.__module__, "__doc__": cls.__doc__}
    )
