"""Run-time values, and the way from the language's functions into the builder."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from lowland.language import dtypes
from lowland.language.constant import plain
from lowland.language.session import Handle, current

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_methods: dict[str, Callable[..., Any]] = {}


def _operator(operation: str, reflected: bool = False) -> Callable[[tensor, Any], Any]:
    def apply(self: tensor, other: Any) -> Any:
        if isinstance(other, Bundle):  # an aggregate may define the operator
            return NotImplemented
        return build(operation, plain(other), self) if reflected else build(operation, self, plain(other))

    return apply


class tensor:
    """A scalar or a tile whose elements are known when the kernel runs."""

    def __init__(self, handle: int, type: Any = None, is_const: bool = False) -> None:
        session = current()
        code, depth, shape, constant = session.builder.describe(handle)
        element = dtypes.BY_CODE[code]
        for level in range(depth):
            element = dtypes.pointer_type(element, const=is_const and level == depth - 1)
        self.handle = handle
        self.dtype: dtypes.dtype = element
        self.shape = shape
        # The number that a scalar was folded to, or None. Upstream never takes a tensor for a constant.
        self.constant = None if session.dialect.refuses_for else constant
        self.cast_from: tuple[tensor, int] | None = None  # and in which stretch of code

    @property
    def type(self) -> dtypes.dtype:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> tensor:
        return self.trans()

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __getattr__(self, name: str) -> Any:
        return bound_method(self, name)

    def _known(self) -> bool | int | float:
        if self.constant is None:
            raise TypeError(
                f"expected a compile-time constant, but got a run-time {self.type}; "
                "annotate the parameter or variable that it comes from with tl.constexpr"
            )
        return self.constant

    def __bool__(self) -> bool:
        return bool(self._known())

    def __float__(self) -> float:
        return float(self._known())

    def __index__(self) -> int:
        known = self._known()
        if isinstance(known, float):
            raise TypeError(f"expected an integer, but got {known}")
        return int(known)

    def __getitem__(self, index: Any) -> tensor:
        index = plain(index)
        parts = list(index) if isinstance(index, tuple) else [index]
        remaining, shape = list(self.shape), []
        for place, part in enumerate(parts):
            if part is None:
                shape.append(1)
            elif part is Ellipsis:
                kept = len(remaining) - sum(later is not None for later in parts[place + 1 :])
                shape += [remaining.pop(0) for _ in range(kept)]
            elif isinstance(part, slice) and part.start is part.stop is part.step is None:
                shape += [remaining.pop(0)] if remaining else []
            else:
                raise ValueError(f"unsupported tensor index: {part}; a tensor takes only `:` and None")
        return build("reshape", self, (*shape, *remaining))

    __iter__ = None
    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", reflected=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    logical_and, logical_or = _operator("logical_and"), _operator("logical_or")

    def __neg__(self) -> tensor:
        return build("neg", self)

    def __pos__(self) -> tensor:
        return self

    def __invert__(self) -> tensor:
        return build("invert", self)

    def __abs__(self) -> tensor:
        return build("abs", self)

    def __pow__(self, exponent: Any) -> tensor:
        if self.constant is None:
            raise NotImplementedError("** needs constants; multiply, or use libdevice.pow")
        return to_tensor(self.constant ** static(exponent))

    def __rpow__(self, base: Any) -> tensor:
        return to_tensor(base) ** self


class Alternatives(tuple[Any, ...]):
    """Results that can be stored as their first. In Triton-Ascend 3.2, `x = f()` binds only the first of several."""

    _fields = ()  # so that `tuple_like` keeps the class


class Bundle:
    """A value made of others, which loops and branches carry one by one. Its attributes are its parts."""

    def parts(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    def with_parts(self, parts: tuple[Any, ...]) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(zip(vars(self), parts, strict=True))
        return copy


def build(operation: str, *operands: Any) -> tensor:
    """Adds an operation that has a value. A pointer that comes from a constant pointer is one too."""
    is_const = any(isinstance(operand, tensor) and operand.dtype.is_const() for operand in operands)
    return tensor(current().add(operation, *operands), is_const=is_const and operation != "load")


def emit(operation: str, *operands: Any) -> Handle:
    """Adds a statement, a variable or a region."""
    return Handle(current().add(operation, *operands))


def builtin(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Marks a function of the language. It gets plain values, even from a library's own builtins."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        keywords = {name: plain(value) for name, value in kwargs.items() if name not in COMPILER_KEYWORDS}
        return function(*plain(args), **keywords)

    return call


COMPILER_KEYWORDS = ("_semantic", "_builder", "_generator")


def method(function: Function) -> Function:
    """Makes `function(x, ...)` callable as `x.function(...)` too."""
    _methods[function.__name__] = function
    return function


@builtin
def to_tensor(x: Any) -> tensor:
    if isinstance(x, Alternatives):
        return x[0]
    return x if isinstance(x, tensor) else build("value", x)


def static(value: Any) -> Any:
    """The constant that `value` is, or was folded to."""
    return value._known() if isinstance(value, tensor) else value


def static_int(value: Any, role: str) -> int:
    try:
        return int(operator.index(value))
    except TypeError:
        given = f"a run-time {value.type}" if isinstance(value, tensor) else repr(value)
        raise TypeError(f"{role} must be a constant integer (a tl.constexpr), but is {given}") from None


def static_ints(values: Any, role: str) -> tuple[int, ...]:
    return tuple(static_int(value, role) for value in as_tuple(values))


def as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def check_choice(role: str, value: Any, *choices: str) -> None:
    if value and value not in choices:
        raise ValueError(f"{role} {value!r} is not supported; expected one of {', '.join(choices)}")


def bound_method(value: Any, name: str) -> Callable[..., Any]:
    if name not in _methods:
        raise AttributeError(f"a {type(value).__name__} has no attribute {name!r}")
    return functools.partial(_methods[name], value)


def writable(pointer: Any) -> Any:
    if isinstance(pointer, tensor) and pointer.dtype.is_const():
        raise ValueError("Cannot store to a constant pointer (one annotated tl.const, or a read-only array)")
    return pointer
