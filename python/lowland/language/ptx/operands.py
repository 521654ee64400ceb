"""How a call's tensors become $0, $1 and so on: the results first, `pack` neighbouring elements of each at a time."""

import functools
import math
from typing import Any

from lowland.language import dtypes
from lowland.language.ptx import machine, verbatim
from lowland.language.ptx.registers import Cell, bits_of, packed, unpacked
from lowland.language.ptx.syntax import Unsupported, parse
from lowland.language.session import current
from lowland.language.shapes import broadcast_to, cat, expand_dims, ravel, reshape, slice_along, zeros
from lowland.language.values import as_tuple, build, builtin, static_int, tensor, to_tensor

_WIDTHS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "n": 64}


def _stored_as(kind: dtypes.dtype) -> dtypes.dtype:
    return dtypes.uint64 if kind.is_ptr() else kind


def _per_register(kind: dtypes.dtype, pack: int) -> int:
    count = min(max(32 // kind.primitive_bitwidth, 1), pack)
    if pack % count or (kind.is_bool() and pack > 1):
        raise ValueError(f"{pack} elements of {kind} do not pack into whole registers")
    return count


def _cells(constraints: str, outputs: int, inputs: int) -> list[Cell]:
    codes = [code for code in map(str.strip, constraints.split(",")) if code and not code.startswith("~")]
    if [code.startswith("=") for code in codes] != [True] * outputs + [False] * inputs:
        raise ValueError(
            f"the constraints {constraints[:200]!r} should name {outputs} outputs, each with `=`, then {inputs} inputs"
        )
    cells: list[Cell] = []
    for code in codes:
        if code.isdecimal() and int(code) < outputs:  # the same register as that output
            cells.append(cells[int(code)])
        elif code.lstrip("=&") in _WIDTHS:
            cells.append(Cell(_WIDTHS[code.lstrip("=&")]))
        else:
            raise Unsupported(f"the constraint `{code[:40]}` is not one of {', '.join(_WIDTHS)}, or an output's number")
    return cells


def _to_registers(x: tensor, shape: tuple[int, ...], pack: int) -> list[tensor]:
    x = x.to(_stored_as(x.dtype))
    lanes = [x] * pack
    if pack > 1 and x.shape:
        flat = ravel(broadcast_to(x, shape))
        if missing := -flat.numel % pack:
            flat = cat(flat, zeros((missing,), x.dtype))
        lanes = [slice_along(flat, 0, lane, flat.numel // pack, pack) for lane in range(pack)]
    count = _per_register(x.dtype, pack)
    return [packed(lanes[first : first + count]) for first in range(0, pack, count)]


def _from_lanes(lanes: list[tensor], shape: tuple[int, ...]) -> tensor:
    if len(lanes) == 1:
        return broadcast_to(lanes[0], shape)
    size = math.prod(shape)
    columns = [expand_dims(broadcast_to(lane, -(-size // len(lanes))), 1) for lane in lanes]
    flat = ravel(functools.reduce(functools.partial(cat, dim=1), columns))
    return reshape(flat if flat.numel == size else slice_along(flat, 0, 0, size), shape)


def _run(asm: str, cells: list[Cell], outputs: int, is_pure: bool) -> None:
    session, before = current(), [cell.value for cell in cells]
    mark = session.builder.mark()
    try:
        statements = parse(asm)
        machine.check_names(statements)
        machine.run(statements, cells)
    except Unsupported:
        if not session.on_gpu:
            raise
        session.builder.rewind(mark)
        for cell, value in zip(cells, before, strict=True):
            cell.value = value
        verbatim.run(asm, cells, outputs, is_pure)


@builtin
def inline_asm_elementwise(asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int) -> Any:
    pack = static_int(pack, "pack")
    if not 1 <= pack <= 256:
        raise ValueError(f"pack is {pack}; expected 1 to 256")
    operands = [to_tensor(each) for each in as_tuple(args)]
    shape = functools.reduce(functools.partial(build, "broadcast"), operands).shape if operands else ()
    inputs = [word for operand in operands for word in _to_registers(operand, shape, pack)]
    counts = [_per_register(kind, pack) for kind in as_tuple(dtype)]
    outputs = sum(pack // count for count in counts)
    cells = _cells(constraints, outputs, len(inputs))
    for cell, word in zip(cells[outputs:], inputs, strict=True):
        cell.write(bits_of(word) if word.dtype.primitive_bitwidth < cell.width < 64 else word)
    _run(asm, cells, outputs, is_pure)
    words, results = (cell.read() for cell in cells), []
    for kind, count in zip(as_tuple(dtype), counts, strict=True):
        lanes = [lane for _ in range(pack // count) for lane in unpacked(next(words), _stored_as(kind), count)]
        results.append(_from_lanes(lanes, shape).to(kind))
    return tuple(results) if isinstance(dtype, tuple) else results[0]


def smid() -> tensor:
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), dtypes.int32, True, 1)


def globaltimer() -> tensor:
    return inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", (), dtypes.int64, False, 1)
