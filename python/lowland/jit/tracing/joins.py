"""Carries the values of names across branches and loops, in IR variables."""

from collections.abc import Iterator
from typing import Any

from lowland.language.constant import tuple_like
from lowland.language.session import Handle, Restart, current
from lowland.language.shapes import full
from lowland.language.values import Bundle, build, emit, tensor, to_tensor


class Undefined:
    """Stands for a name that has no one value here. Only reading it is an error."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def _parts(value: Any) -> tuple[Any, ...] | None:
    return value if isinstance(value, tuple) else value.parts() if isinstance(value, Bundle) else None


def leaves_of(value: Any) -> list[Any]:
    parts = _parts(value)
    return [value] if parts is None else [leaf for part in parts for leaf in leaves_of(part)]


def with_leaves(model: Any, leaves: Iterator[Any]) -> Any:
    parts = _parts(model)
    if parts is None:
        return next(leaves)
    new_parts = tuple(with_leaves(part, leaves) for part in parts)
    return model.with_parts(new_parts) if isinstance(model, Bundle) else tuple_like(type(model), new_parts)


def _structure(value: Any) -> Any:
    parts = _parts(value)
    kind = tuple if isinstance(value, tuple) else type(value)
    static = getattr(value, "block_shape", None) if isinstance(value, Bundle) else None
    return None if parts is None else (kind, static, [_structure(part) for part in parts])


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, tensor) and isinstance(right, tensor):
        return left.handle == right.handle
    return left is right or (type(left) is type(right) and bool(left == right))


def _fits(value: Any, model: tensor) -> bool:
    if isinstance(value, tensor):
        return value.type is model.type
    if model.dtype.is_int():
        return isinstance(value, int) and model.dtype.get_int_min_value() <= value <= model.dtype.get_int_max_value()
    return _is_number(value) and model.dtype.is_floating()


def _widens_to(value: Any, model: Any) -> bool:
    """On Ascend a loaded bool is an int8 and a sum keeps a narrow type, so its kernels join types that differ here."""
    if not (isinstance(value, tensor) and isinstance(model, tensor) and current().dialect.joins_narrow_integers):
        return False
    if value.shape != model.shape or not value.dtype.is_int() or not model.dtype.is_int():
        return False
    return value.dtype.primitive_bitwidth < model.dtype.primitive_bitwidth <= 32


def _shown(value: Any) -> str:
    return str(value.type) if isinstance(value, tensor) else repr(value)


class _Cell:
    """One leaf. It has a variable unless it is a constant that must stay one."""

    def __init__(self, first: Any, numbers_vary: bool) -> None:
        self.first = self.expected = first
        self.varies = False
        self.variable: Handle | None = None
        if isinstance(first, tensor) or (numbers_vary and _is_number(first)):
            self.model = to_tensor(first)
            self.variable = emit("var", self.model)
            emit("set", self.variable, self.model)

    def take(self, value: Any) -> bool:
        self.varies |= not _same(value, self.expected)
        if self.variable is None:
            return not self.varies
        if _widens_to(value, self.model):
            value = value.to(self.model.dtype)
        if _fits(value, self.model):
            emit("set", self.variable, value)
        return _fits(value, self.model)

    def read(self) -> Any:
        if self.variable is None:
            return self.first
        return tensor(build("get", self.variable).handle, is_const=self.model.dtype.is_const())


class _Carrier:
    """One name."""

    def __init__(self, value: Any, numbers_vary: bool) -> None:
        self.model = value
        self.cells = [_Cell(leaf, numbers_vary) for leaf in leaves_of(value)]

    def take(self, value: Any) -> bool:
        if _structure(value) != _structure(self.model):
            return False
        return all(cell.take(leaf) for cell, leaf in zip(self.cells, leaves_of(value), strict=True))

    def result(self, mark: int) -> Any:
        def is_at_hand(cell: _Cell) -> bool:
            return not cell.varies and (not isinstance(cell.first, tensor) or cell.first.handle < mark)

        return with_leaves(self.model, (cell.first if is_at_hand(cell) else cell.read() for cell in self.cells))


class Join:
    """Where forward paths meet: after an `if`, or after a function that returns from several places."""

    def __init__(self) -> None:
        self.mark = current().builder.mark()
        self.carriers: dict[str, _Carrier | Undefined] = {}
        self.first_arrival = 0  # the builder's mark then

    @property
    def is_reached(self) -> bool:
        return self.first_arrival > 0

    def rewind(self, mark: int) -> None:
        """The builder has forgotten what it built from this mark on, perhaps with the variables."""
        if self.first_arrival >= mark:
            self.carriers, self.first_arrival = {}, 0

    def arrive(self, values: dict[str, Any]) -> None:
        """Every path gives the same names."""
        self.first_arrival = self.first_arrival or current().builder.mark()
        for name, value in values.items():
            carrier = self.carriers.get(name)
            if isinstance(value, Undefined):
                self.carriers[name] = value
            elif carrier is None:
                self.carriers[name] = _Carrier(value, numbers_vary=True)
            elif isinstance(carrier, _Carrier) and not carrier.take(value):
                shown = f"{_shown(carrier.model)} on one path and {_shown(value)} on another"
                self.carriers[name] = Undefined(f"Mismatched type for {name}: it is {shown}")

    def results(self) -> dict[str, Any]:
        return {
            name: each if isinstance(each, Undefined) else each.result(self.mark)
            for name, each in self.carriers.items()
        }


class CarriesMore(Restart):
    """A loop changed a name in a way that its variables cannot hold."""

    def __init__(self, loop: "LoopState", name: str, value: Any) -> None:
        self.loop, self.name, self.value = loop, name, value


class LoopState:
    """What one iteration hands to the next. Constants stay constants until the body is seen to change them."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.mark = current().builder.mark()
        self.carriers = {name: _Carrier(value, numbers_vary=False) for name, value in values.items()}

    def at_top(self) -> dict[str, Any]:
        values = {}
        for name, carrier in self.carriers.items():
            for cell in carrier.cells:
                cell.expected = cell.read()
            values[name] = with_leaves(carrier.model, (cell.expected for cell in carrier.cells))
        return values

    def hand_on(self, scope: dict[str, Any]) -> None:
        for name, carrier in self.carriers.items():
            if not carrier.take(scope[name]):
                raise CarriesMore(self, name, scope[name])

    def results(self) -> dict[str, Any]:
        return {name: carrier.result(self.mark) for name, carrier in self.carriers.items()}


def widened_entry(name: str, before: Any, after: Any) -> Any:
    """What a loop must start with so that it can carry `after`: its numbers as tensors, or failing that, nothing."""
    if isinstance(after, Undefined):
        return after
    if _structure(before) == _structure(after):
        leaves = leaves_of(before)
        for index, (old, new) in enumerate(zip(leaves, leaves_of(after), strict=True)):
            if _is_number(old) and not _same(old, new) and (_is_number(new) or isinstance(new, tensor)):
                model = new if isinstance(new, tensor) else to_tensor(old)
                leaves[index] = full(model.shape, old, model.dtype) if _fits(old, model) else to_tensor(old)
            elif _widens_to(old, new):
                leaves[index] = old.to(new.dtype)
        if any(new is not old for new, old in zip(leaves, leaves_of(before), strict=True)):
            return with_leaves(before, iter(leaves))
    return Undefined(
        f"Loop-carried variable {name} has initial type {_shown(before)} but is re-assigned to {_shown(after)} "
        "in the loop; give it that type before the loop"
    )
