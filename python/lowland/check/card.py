"""Where Ascend's compiler departs from a kernel's source, so that a card would not give what lowland does."""

from __future__ import annotations

from typing import Any

from lowland import language as tl
from lowland.check.findings import WARNING, Line, is_ours
from lowland.check.watch import Watch
from lowland.language.session import Session
from lowland.language.values import build

# On a card these give int1 whatever they are given. Other operations keep a loaded bool's int8.
_GIVE_BITS = frozenset("eq ne lt le gt ge logical_and logical_or truth not invert cast bitcast".split())
_KEEP_THE_TILE = frozenset(["reshape", "broadcast_to", "permute"])
_LARGEST_INT8 = 127


def _has_dtype(value: Any, *dtypes: tl.dtype) -> bool:
    return isinstance(value, tl.tensor) and value.dtype in dtypes


class Card:
    """Is shown each operation as it is built. A card loads a bool as int8, and knows it for a bool only at first."""

    def __init__(self, watch: Watch, kernel: str) -> None:
        self.watch, self.kernel = watch, kernel
        self._loaded: set[int] = set()
        self._bytes: set[int] = set()  # values and variables that are bools here, and int8 on a card
        self._positions: set[int] = set()  # ranges from 0, in any shape
        self._folds: dict[int, tuple[Any, ...]] = {}

    def built(self, session: Session, operation: str, operands: tuple[Any, ...], result: int, is_new: bool) -> None:
        if is_new:  # its number may have been another's before a rewind
            for marked in (self._loaded, self._bytes, self._positions):
                marked.discard(result)
        message = self._difference(session, operation, operands)
        if message and not is_ours(session.source.filename):
            place = Line(session.source.filename, session.source.line_of(session.node))
            self.watch.report(
                "differs-on-ascend",
                place,
                message,
                severity=WARNING,
                kernel=self.kernel,
                subject=operation,
                operation=operation,
            )
        self._follow(session, operation, operands, result)

    def _follow(self, session: Session, operation: str, operands: tuple[Any, ...], result: int) -> None:
        handles = [getattr(operand, "handle", 0) for operand in operands]
        if operation == "load" or operation == "load_volatile":
            if operands[0].dtype.element_ty is tl.int1:
                self._loaded.add(result)
                self._bytes.add(result)
        elif operation == "set" and handles[1] in self._bytes:
            self._bytes.add(handles[0])
        elif operation == "fold":
            self._folds[result] = operands
        elif (operation == "arange" and operands[0] == 0) or (
            operation in _KEEP_THE_TILE | {"cast"} and handles[0] in self._positions
        ):
            self._positions.add(result)
        elif result and operation not in _GIVE_BITS and self._bytes.intersection(handles[operation == "where" :]):
            if operation not in ("if", "for") and tl.tensor(result).dtype is tl.int1:
                self._bytes.add(result)

    def _difference(self, session: Session, operation: str, operands: tuple[Any, ...]) -> str | None:
        first = operands[0] if operands else None
        handle = getattr(first, "handle", 0)
        is_loaded, is_byte = handle in self._loaded, handle in self._bytes
        if operation == "sum":
            return self._difference_of_sum(*operands)
        if operation in ("not", "invert") and is_byte and not is_loaded:
            return "on Ascend this bool has become int8, and inverting its bits leaves it true; write `== 0`"
        if operation == "not" and isinstance(first, tl.tensor) and not first.dtype.is_bool():
            return f"on Ascend `not` inverts the bits of an integer, and refuses a float; write `== 0` for this {first}"
        if operation in ("neg", "mod") and is_loaded:
            effect = "refuses unary minus on" if operation == "neg" else "gives false for `%` of"
            return f"Ascend {effect} a loaded bool; cast it with .to(tl.int32)"
        if operation in ("add", "sub", "shl") and all(_has_dtype(each, tl.int1) for each in operands):
            has_byte = any(each.handle in self._bytes for each in operands)
            if has_byte != bool(session.dialect.counts_bools):
                return f"Ascend computes with these bools in {'int8' if has_byte else 'one bit'}; cast one of them"
        if operation == "result" and operands[1] == 0 and handle in self._folds and build("is_arg_reduce", first):
            if self._folds[handle][0][1].handle not in self._positions:
                return (
                    "Ascend replaces this function with its own, which gives the position along the axis, not an index"
                )
        return None

    def _difference_of_sum(self, tile: Any, axis: int, asked: tl.dtype | None) -> str | None:
        is_byte = tile.handle in self._bytes
        if is_byte and tile.shape[axis] > _LARGEST_INT8:
            return "Ascend counts loaded bools in int8, which wraps; cast them with .to(tl.int32)"
        if asked is not None and asked is not tile.dtype and not tile.dtype.is_bool():
            return f"Ascend ignores `dtype` and sums in {tile.dtype}; cast the tile with .to({asked!r}) first"
        if asked is None and _has_dtype(tile, tl.int8, tl.uint8, tl.int16, tl.uint16):
            return f"Ascend sums in {tile.dtype}, which wraps; cast the tile with .to(tl.int32)"
        return None
