"""Puts what the run time found into words."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowland.check.findings import ERROR, WARNING, Line
from lowland.check.watch import Watch
from lowland.jit.extents import Reach, Span


class Fault(NamedTuple):
    """A Finding of runtime/check/check.h."""

    kind: str
    site: int
    seen_at: int
    access: str
    element_bytes: int
    shape: tuple[int, ...]
    program: int
    lane: int
    lane_count: int
    slot: int
    address: int
    storage: tuple[int, int]
    drift: int
    is_nan: bool
    other_site: int
    other_program: int
    other_access: str


class Argument(NamedTuple):
    name: str
    address: int
    reach: Reach | None


def _unravelled(number: int, lengths: Sequence[int]) -> list[int]:
    """With the first axis fastest."""
    index = []
    for length in lengths:
        number, position = divmod(number, length)
        index.append(position)
    return index


def _who(program: list[int], lane: list[int] | None) -> str:
    return f"program {tuple(program)}" + (f", lane {lane}" if lane else "")


def _owner(fault: Fault, arguments: list[Argument]) -> Argument | None:
    """The argument that the pointer came from, or for a race the one that the address lies in."""
    if fault.slot >= 0:
        return arguments[fault.slot]
    inside = [
        each for each in arguments if each.reach and fault.kind == "race" and each.reach.storage.holds(fault.address)
    ]
    return max(inside, key=lambda each: bool(each.reach and each.reach.view.holds(fault.address)), default=None)


def _position(fault: Fault, owner: Argument | None) -> tuple[str, dict[str, Any]]:
    """Offsets and sizes count the elements that the kernel accessed, from where its pointer started."""
    size, storage = fault.element_bytes, Span(*fault.storage)
    if owner and owner.reach:
        start, storage, view = owner.address, owner.reach.storage, owner.reach.view
    elif storage.size:
        start, view = storage.low, storage
    else:
        return f"address {fault.address:#x}", {"argument": None, "address": fault.address}
    offset = ((fault.address - start + 2**63) % 2**64 - 2**63) // size
    details = {
        "argument": owner and owner.name,
        "address": fault.address,
        "offset": offset,
        "size": view.size // size,
        "storage_offsets": [(storage.low - start) // size, (storage.low + storage.size - start) // size],
    }
    return (f"{owner.name}[{offset}]" if owner else f"element {offset} of the allocation at {start:#x}"), details


def _memory_problem(fault: Fault, owner: Argument | None, details: dict[str, Any]) -> str:
    if fault.kind == "wild-pointer":
        return "which is in no live tensor or array"
    if fault.kind == "wrapped-offset":
        details["exact_offset"] = details.get("offset", 0) + fault.drift // fault.element_bytes
        return f"whose offset wrapped and should be {details['exact_offset']}; compute it in tl.int64"
    name, (first, end) = owner.name if owner else "it", details["storage_offsets"]
    has_gaps = bool(owner and owner.reach and owner.reach.axes)
    extent = f"{name} {'spans' if has_gaps else 'has'} {details['size']} element{'s' * (details['size'] != 1)}"
    if fault.kind == "outside-view":
        return f"which is not part of the view: {extent}{', with gaps' * has_gaps}, of a storage of {end - first}"
    return f"but {extent}" + (
        f", and its storage holds offsets {first} to {end - 1}" if end - first != details["size"] else ""
    )


_VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}
_CAUSES = {
    "division-by-zero": "integer division by zero",
    "wide-remainder": "Ascend's int64 `%` is right only within ±2^24, and this dividend is larger",
}


def report_fault(
    watch: Watch,
    kernel: str,
    fault: Fault,
    line_of: Callable[[int], Line],
    grid: tuple[int, int, int],
    arguments: list[Argument],
) -> None:
    place, program = line_of(fault.site), _unravelled(fault.program, grid)
    lane = _unravelled(fault.lane, fault.shape[::-1])[::-1]
    if not fault.element_bytes:
        message = _CAUSES.get(fault.kind) or f"this operation makes {'a NaN' if fault.is_nan else 'an infinity'}"
        use = line_of(fault.seen_at)
        notes = [f"{_who(program, lane)} uses the result at {use}"]
        watch.report(
            fault.kind,
            place,
            message,
            kernel=kernel,
            subject=fault.is_nan,
            notes=notes,
            program=program,
            lane=lane,
            used_at=use._asdict(),
        )
        return
    owner = _owner(fault, arguments)
    target, details = _position(fault, owner)
    if fault.kind == "race":
        sides = [
            {"access": fault.access, **place._asdict(), "program": program, "lane": lane},
            {
                "access": fault.other_access,
                **line_of(fault.other_site)._asdict(),
                "program": _unravelled(fault.other_program, grid),
                "lane": None,
            },
        ]
        _report_race(watch, kernel, target, details, sides)
        return
    message = f"{fault.access} of {target}, {_memory_problem(fault, owner, details)}"
    others = f" and {fault.lane_count - 1} more of that tile" if fault.lane_count > 1 else ""
    watch.report(
        fault.kind,
        place,
        message,
        severity=WARNING if fault.kind == "outside-view" else ERROR,
        kernel=kernel,
        subject=(fault.access, details["argument"]),
        notes=[_who(program, lane) + others],
        access=fault.access,
        program=program,
        lane=lane,
        lane_count=fault.lane_count,
        **details,
    )


def _report_race(watch: Watch, kernel: str, target: str, details: dict[str, Any], sides: list[dict[str, Any]]) -> None:
    # Whichever came first in this run, the finding stands at the plain store, or else at the plain load.
    sides.sort(key=lambda side: (("store", "load", "atomic").index(side["access"]), side["file"], side["line"]))
    own, other = sides
    if other["access"] == "store":
        message = f"two programs write different values to {target}"
    else:
        message = f"one program {_VERBS[own['access']]} {target}, and another {_VERBS[other['access']]} it"
    notes = [
        f"{side['access']} at {Line(side['file'], side['line'])} by {_who(side['program'], side['lane'])}"
        for side in sides
    ]
    place, subject = Line(own.pop("file"), own.pop("line")), (other["file"], other["line"])
    watch.report("race", place, message, kernel=kernel, subject=subject, notes=notes, other=other, **own, **details)
