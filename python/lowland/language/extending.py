"""What libraries extend the language with: aggregates, and builtins of their own."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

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

    _declared: ClassVar[dict[str, Any]] = {}  # each field's default, or Parameter.empty; those of the bases first

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, plain(value))


def aggregate(cls: type) -> type:
    """Makes instances of a class, whose attributes are tensors and constants, values in kernels."""
    declared: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        declared |= vars(base).get("_declared", {})
    for name in inspect.get_annotations(cls):
        declared[name] = vars(cls).get(name, declared.get(name, inspect.Parameter.empty))
    fields = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in declared])

    def fill_fields(self: Any, *args: Any, **kwargs: Any) -> None:
        for name, value in (declared | fields.bind_partial(*args, **kwargs).arguments).items():
            if value is inspect.Parameter.empty:
                raise TypeError(f"{cls.__name__}() is missing a required argument: {name!r}")
            setattr(self, name, value)

    start = library_builtin(vars(cls).get("__init__", fill_fields))
    members = {"__init__": start, "__module__": cls.__module__, "__doc__": cls.__doc__, "_declared": declared}
    for name, member in vars(cls).items():
        if name.startswith("__") and name != "__init__" and hasattr(member, "walker"):  # Python binds no helper
            members[name] = functools.partialmethod(member)
    return type(cls.__name__, (cls,) if issubclass(cls, Aggregate) else (Aggregate, cls), members)


def aggregate_replace(instance: Any, **changes: Any) -> Any:
    """A new aggregate, with these fields changed."""
    if not isinstance(instance, Aggregate):
        raise TypeError(f"aggregate_replace() expects an aggregate instance, got {instance!r}")
    for name in changes:
        if name not in instance._declared:
            raise TypeError(f"{type(instance).__name__} has no field {name!r}")
    return type(instance)(**{name: getattr(instance, name) for name in instance._declared} | changes)
