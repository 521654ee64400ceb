"""Compile-time values. Inside the compiler they are plain Python objects; `constexpr` marks one for it from outside."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
COMPARISONS = "eq ne lt le gt ge".split()


@dataclasses.dataclass(frozen=True)
class constexpr_type:
    """The `.type` of a constant."""

    value: Any


class constexpr:
    """As an annotation, makes a parameter or a variable a compile-time constant. As a call, wraps such a constant."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    def __class_getitem__(cls, _: Any) -> Any:
        return cls

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value)

    def __getitem__(self, index: Any) -> Any:
        return self.value[plain(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)


def _lifted(operation: Callable[..., Any], reflected: bool = False) -> Callable[..., constexpr]:
    def apply(*operands: Any) -> constexpr:
        return constexpr(operation(*map(plain, reversed(operands) if reflected else operands)))

    return apply


for _name in [*OPERATORS, *COMPARISONS, "neg", "pos", "invert"]:
    setattr(constexpr, f"__{_name}__", _lifted(getattr(operator, f"__{_name}__")))
for _name in OPERATORS:
    setattr(constexpr, f"__r{_name}__", _lifted(getattr(operator, f"__{_name}__"), reflected=True))


def tuple_like(kind: type, items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple, which is named if `kind` is a named tuple's class."""
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else tuple(items)


def plain(value: Any) -> Any:
    """Unwraps constexprs and NumPy scalars, and makes lists tuples, at any depth."""
    if isinstance(value, constexpr):
        return plain(value.value)
    if isinstance(value, (tuple, list)):
        return tuple_like(type(value), map(plain, value))
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return value.item()
    return value
