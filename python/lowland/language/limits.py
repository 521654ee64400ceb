"""How large a kernel may be. Each is far above what real kernels need, and is reached within seconds."""

from collections.abc import Sized
from typing import Any, TypeVar

MOST_OPERATIONS = 100_000  # once loops are unrolled and calls inlined
MOST_STEPS = 500_000  # statements and expressions that are evaluated on the way
MOST_TRIPS = 100_000  # of one unrolled loop, and items of one tuple
MOST_CONSTANT_BITS = 100_000
MOST_WATCHED_ITEMS = 100_000
DEEPEST_CALLS = 40
DEEPEST_SYNTAX = 1000  # through all the calls
DEEPEST_REGIONS = 200  # run-time branches and loops
DEEPEST_LOOPS = 32

Items = TypeVar("Items")


class LimitError(ValueError):
    def __init__(self, what: str, limit: int, advice: str) -> None:
        super().__init__(f"{what.format(f'{limit:,}')}, which is the limit; {advice}")


def too_many_items() -> LimitError:
    return LimitError("this unrolls into over {} items", MOST_TRIPS, "loop with `range`, which is not unrolled")


def check_length(items: Items) -> Items:
    if isinstance(items, range):
        if items[MOST_TRIPS:]:  # its len() may overflow
            raise too_many_items()
    elif isinstance(items, Sized) and len(items) > MOST_TRIPS:
        raise too_many_items()
    return items


def check_growth(symbol: str, left: Any, right: Any) -> None:
    """Before an operation on constants that Python might take for ever over."""
    if symbol == "*" and isinstance(left, int) and isinstance(right, (tuple, str)):
        left, right = right, left
    if not isinstance(right, int):
        return
    if symbol == "*" and isinstance(left, (tuple, str)) and len(left) * right > MOST_TRIPS:
        raise too_many_items()
    if isinstance(left, int) and left:
        size = left.bit_length()
        bits = {"*": size + right.bit_length(), "<<": size + right, "**": (size - 1) * right}[symbol]
        if bits > MOST_CONSTANT_BITS:
            raise LimitError("this integer has over {} bits", MOST_CONSTANT_BITS, "a kernel computes with 64")
