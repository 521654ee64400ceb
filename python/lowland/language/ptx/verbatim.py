"""On a GPU, assembly that has no translation is handed to NVIDIA's compiler as it is.

The IR's `asm` takes 64-bit words and gives one. So the text is wrapped: each of its operands becomes a register of its
own, which is filled from a word before it, or packed into the result after it.
"""

import re
from collections.abc import Sequence

from lowland.language.dtypes import get_int_dtype
from lowland.language.ptx.registers import Cell, bits_of
from lowland.language.ptx.syntax import Unsupported
from lowland.language.values import build, emit

_MOST_WORDS = 29  # that CUDA C binds to one statement, beside the result
_OPERAND = re.compile(r"\$(?:(\d+)|\{(\d+)(?::\w+)?\}|\$)")


def _groups(outputs: Sequence[Cell]) -> list[list[Cell]]:
    """As many as fit in a word."""
    groups: list[list[Cell]] = [[]]
    for cell in outputs:
        if sum(each.width for each in groups[-1]) + cell.width > 64:
            groups.append([])
        groups[-1].append(cell)
    return groups


def _wrapped(asm: str, cells: Sequence[Cell], inputs: Sequence[Cell], wanted: Sequence[Cell]) -> str:
    names = {id(cell): f"operand_{number}" for number, cell in enumerate(cells)}
    widths = {names[id(cell)]: cell.width for cell in cells}

    def name_of(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        if (number := int(match[1] or match[2])) >= len(cells):
            raise ValueError(f"the assembly names ${number}, but its constraints give {len(cells)} operands")
        return names[id(cells[number])]

    lines = [f".reg {'.pred' if width == 1 else f'.b{width}'} {name};" for name, width in widths.items()]
    for number, cell in enumerate(inputs, 1):
        name = names[id(cell)]
        lines.append(
            f"setp.ne.u64 {name}, %{number}, 0;" if cell.width == 1 else f"cvt.u{cell.width}.u64 {name}, %{number};"
        )
    lines += ["{", _OPERAND.sub(name_of, asm.replace("%", "%%")), "}", ".reg .b64 part;", "mov.b64 %0, 0;"]
    for cell in reversed(wanted):
        name = names[id(cell)]
        widen = f"selp.b64 part, 1, 0, {name};" if cell.width == 1 else f"cvt.u64.u{cell.width} part, {name};"
        lines += [widen, f"shl.b64 %0, %0, {cell.width};", "or.b64 %0, %0, part;"]
    return "\n".join(["{", *lines, "}"])


def run(asm: str, cells: Sequence[Cell], outputs: int, is_pure: bool) -> None:
    """Writes the first `outputs` cells. Pure text with more results than a word holds runs once for each word."""
    inputs, groups = cells[outputs:], _groups(cells[:outputs])
    if len(groups) > 1 and not is_pure:
        raise Unsupported("with is_pure=False, its results can have at most 64 bits in all")
    if len(inputs) > _MOST_WORDS:
        raise Unsupported(f"it can read at most {_MOST_WORDS} registers")
    words = tuple(bits_of(cell.read()) for cell in inputs)
    for group in groups:
        emit("barrier")
        result = build("asm", _wrapped(asm, cells, inputs, group), words or (0,))
        emit("barrier")
        for cell in group:
            bits = result & 1 if cell.width == 1 else result
            cell.write(bits.to(get_int_dtype(cell.width, signed=False)))
            result = result >> cell.width % 64
