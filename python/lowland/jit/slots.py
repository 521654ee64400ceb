"""The values that a launch hands to a kernel: one for each number or tensor, also inside tuples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lowland._core import launcher
from lowland.jit.arguments import DescriptorParts, tensors_in

if TYPE_CHECKING:
    from lowland.jit.function import KernelParam


class Slot(NamedTuple):
    name: str
    parameter: int
    is_tensor: bool
    is_pointer: bool  # a number may be annotated as one


def _slots(description: tuple[Any, ...], name: str, parameter: int, is_pointer: bool) -> Iterator[Slot]:
    kind, detail, *rest = description
    if kind == launcher.TUPLE:
        fields = getattr(detail, "_fields", None)
        for index, item in enumerate(rest[0]):
            part = "" if detail is DescriptorParts else f".{fields[index]}" if fields else f"[{index}]"
            yield from _slots(item, name + part, parameter, is_pointer)
    elif kind != launcher.CONSTANT:
        yield Slot(name, parameter, kind == launcher.TENSOR, is_pointer or kind == launcher.TENSOR)


def slots_of(params: Sequence[KernelParam], descriptions: tuple[Any, ...]) -> list[Slot]:
    return [
        slot
        for param, description in zip(params, descriptions, strict=True)
        for slot in _slots(description, param.name, param.num, bool(param.dtype and param.dtype.is_ptr()))
    ]


def parameters_with(bits: int, slots: Sequence[Slot]) -> tuple[int, ...]:
    """The parameters that hold the slots whose bits are set."""
    return tuple(dict.fromkeys(slot.parameter for index, slot in enumerate(slots) if bits >> index & 1))


def tensors_by_slot(slots: Sequence[Slot], values: tuple[Any, ...]) -> list[Any]:
    """With None for numbers."""
    each = {slot.parameter: tensors_in(values[slot.parameter]) for slot in slots if slot.is_tensor}
    return [next(each[slot.parameter]) if slot.is_tensor else None for slot in slots]
