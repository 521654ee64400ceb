"""Moves, comparisons and selections."""

import operator

from lowland.language.dtypes import int1
from lowland.language.elementwise import where
from lowland.language.ptx.floats import flushed
from lowland.language.ptx.registers import FLOATS, INTEGERS, TYPES
from lowland.language.ptx.step import Meaning, Step
from lowland.language.values import tensor

_NUMBERS = FLOATS | INTEGERS
_ORDERS = ["eq", "ne", "lt", "le", "gt", "ge"]
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_UNORDERED = [order + "u" for order in _ORDERS]


def _compare(step: Step) -> tensor:
    kind = _NUMBERS[step.need(_NUMBERS)]
    joiner = step.take("and", "or", "xor")
    a, b, *other = step.sources(kind, kind, *[int1] * bool(joiner))
    if kind.is_floating():
        test = step.need([*_ORDERS, *_UNORDERED, "num", "nan"])
        a, b = map(flushed, (a, b)) if step.take("ftz") else (a, b)
        has_nan = (a != a) | (b != b)
        if test in ("num", "nan"):
            result = has_nan if test == "nan" else ~has_nan
        else:
            result = where(has_nan, test in _UNORDERED, getattr(operator, test[:2])(a, b))
    else:
        test = step.need(_ORDERS if kind.is_int_signed() else [*_ORDERS, *_UNSIGNED_ORDERS])
        result = getattr(operator, _UNSIGNED_ORDERS.get(test, test))(a, b)
    return getattr(operator, f"__{joiner}__")(result, other[0]) if joiner else result


def _set(step: Step) -> tensor:
    kind = _NUMBERS[step.need(_NUMBERS)]
    truth = _compare(step).to(kind)
    return truth if kind.is_floating() else 0 - truth


def _select(step: Step) -> tensor:
    kind = _NUMBERS[step.need(_NUMBERS)]
    a, b, condition = step.sources(kind, kind, int1)
    return where(condition, a, b)


MEANINGS: dict[str, Meaning] = {
    "mov": lambda step: step.sources(TYPES[step.need(TYPES)])[0],
    "setp": _compare,
    "set": _set,
    "selp": _select,
}
