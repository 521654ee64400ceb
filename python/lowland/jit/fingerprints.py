"""What a Python value holds now, in a form that can be compared with what it holds later."""

import collections
import enum
import functools
import types
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from lowland import language as tl
from lowland.language.limits import MOST_WATCHED_ITEMS

# Nothing in these changes.
ATOMS = (type(None), type(...), int, float, complex, str, bytes, range, slice, enum.Enum, tl.dtype)
SEQUENCES: tuple[type[Any], ...] = (
    tuple,
    list,
    collections.deque,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_BYTES_AN_ITEM = 64


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    yield from getattr(value, "__dict__", {}).items()
    for kind in type(value).__mro__[:-1]:
        for name, member in vars(kind).items():
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(kind) and hasattr(value, name):
                yield name, getattr(value, name)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


class _Walk:
    def __init__(self) -> None:
        self.items = 0
        self.open: list[int] = []

    def count(self, items: int) -> None:
        self.items += items
        if self.items > MOST_WATCHED_ITEMS:
            raise ValueError(
                f"the kernel depends on an object that holds over {MOST_WATCHED_ITEMS:,} items, too many to check for "
                "changes at each launch: pass what it needs of it as an argument"
            )

    def of(self, value: Any) -> Any:
        self.count(1)
        if isinstance(value, (float, slice)):
            return type(value), repr(value)  # so that a NaN equals itself, and -0.0 differs from 0.0
        if isinstance(value, (*ATOMS, type, types.ModuleType)):
            return type(value), value
        if id(value) in self.open:
            return self.open.index(id(value))
        self.open.append(id(value))
        inside = self.inside(value)
        self.open.pop()
        return type(value), inside

    def inside(self, value: Any) -> Hashable:
        if isinstance(value, SEQUENCES):
            return tuple(map(self.of, value))
        if isinstance(value, (set, frozenset)):
            return frozenset(map(self.of, value))
        if isinstance(value, Mapping):
            return tuple((self.of(key), self.of(item)) for key, item in value.items())
        if isinstance(value, tl.tensor):
            return value.handle
        if hasattr(type(value), "data_ptr") and hasattr(value, "tolist"):
            self.count(value.numel())
            return value.dtype, repr(value.tolist())
        if hasattr(type(value), "tobytes") or isinstance(value, bytearray):
            if getattr(getattr(value, "dtype", None), "hasobject", False):
                return self.of(value.tolist())
            data = bytes(value) if isinstance(value, bytearray) else value.tobytes()
            self.count(len(data) // _BYTES_AN_ITEM)
            return getattr(value, "dtype", None), getattr(value, "shape", None), data
        if isinstance(value, types.FunctionType):
            return value.__code__, self.of((value.__defaults__, tuple(map(_contents, value.__closure__ or ()))))
        if isinstance(value, types.MethodType):
            return self.of((value.__func__, value.__self__))
        if isinstance(value, functools.partial):
            return self.of((value.func, value.args, value.keywords))
        if hasattr(type(value), "cache_key"):  # a kernel's helper, which is watched where it is called
            return self.of(value.fn)
        fields = () if type(value).__module__ == "logging" else tuple(_fields(value))
        if fields or (hasattr(value, "__dict__") and type(value).__eq__ is object.__eq__ and not callable(value)):
            return self.of(fields)
        return value if isinstance(value, Hashable) else repr(value)


def fingerprint(value: Any) -> Hashable:
    return _Walk().of(value)
