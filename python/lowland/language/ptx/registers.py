"""Registers, each of which holds a tile. They have a width; an instruction says what their bits mean."""

import dataclasses
import re
from collections.abc import Sequence

from lowland.language import dtypes
from lowland.language.dtypes import dtype, get_int_dtype
from lowland.language.elementwise import where
from lowland.language.ptx.syntax import Declaration, FloatBits, Operand, Register, Unsupported
from lowland.language.shapes import full
from lowland.language.values import tensor

FLOATS = {"f16": dtypes.float16, "bf16": dtypes.bfloat16, "f32": dtypes.float32, "f64": dtypes.float64}
INTEGERS = {f"{kind}{width}": get_int_dtype(width, kind == "s") for kind in "bus" for width in (8, 16, 32, 64)}
PAIRS = {"f16x2": dtypes.float16, "bf16x2": dtypes.bfloat16, "f32x2": dtypes.float32}
TYPES = FLOATS | INTEGERS | {"pred": dtypes.int1}
TYPES |= {name: get_int_dtype(2 * half.primitive_bitwidth, False) for name, half in PAIRS.items()}


def bits_of(value: tensor) -> tensor:
    return value.to(get_int_dtype(value.dtype.primitive_bitwidth, False), bitcast=True)


def viewed(value: tensor, kind: dtype) -> tensor:
    """Its bits as another type: the low ones if that is narrower; extended by the value's own sign if it is wider."""
    if value.dtype.primitive_bitwidth != kind.primitive_bitwidth:
        value = (value if value.dtype.is_int() else bits_of(value)).to(get_int_dtype(kind.primitive_bitwidth, False))
    return value.to(kind, bitcast=True)


def packed(parts: Sequence[tensor]) -> tensor:
    """The first part is the lowest."""
    width = parts[0].dtype.primitive_bitwidth
    if len(parts) == 1:
        return parts[0]
    words = [bits_of(part).to(get_int_dtype(1 << (width * len(parts) - 1).bit_length(), False)) for part in parts]
    for index in range(1, len(words)):
        words[0] |= words[index] << index * width
    return words[0]


def unpacked(word: tensor, kind: dtype, count: int) -> list[tensor]:
    if count == 1:
        return [viewed(word, kind)]
    return [viewed(bits_of(word) >> index * kind.primitive_bitwidth, kind) for index in range(count)]


@dataclasses.dataclass
class Cell:
    width: int
    value: tensor | None = None

    def read(self) -> tensor:
        return full((), 0, get_int_dtype(self.width, False)) if self.value is None else self.value

    def write(self, value: tensor, guard: tensor | None = None) -> None:
        if value.dtype.primitive_bitwidth != self.width:
            value = viewed(value, get_int_dtype(self.width, False))
        self.value = value if guard is None else where(guard, value, viewed(self.read(), value.dtype))


class Registers:
    def __init__(self, arguments: Sequence[Cell]) -> None:
        self._cells = {(0, f"${index}"): cell for index, cell in enumerate(arguments)}
        # For each name its declarations, innermost last, with the number of the scope of each.
        self._declared: dict[str, list[tuple[int, Declaration]]] = {}
        self._scopes: list[tuple[int, list[str]]] = [(0, [])]
        self._opened = 0

    def open_scope(self) -> None:
        self._opened += 1
        self._scopes.append((self._opened, []))

    def close_scope(self) -> None:
        for name in self._scopes.pop()[1]:
            self._declared[name].pop()

    def declare(self, declaration: Declaration) -> None:
        if declaration.type not in TYPES:
            raise Unsupported(f"a register cannot have the type .{declaration.type}")
        key = declaration.name if declaration.copies is None else declaration.name + "<>"
        self._declared.setdefault(key, []).append((self._scopes[-1][0], declaration))
        self._scopes[-1][1].append(key)

    def _cell(self, name: str) -> Cell:
        if name.startswith("$") and (0, name) in self._cells:
            return self._cells[0, name]
        found = self._declared.get(name, [])[-1:]
        if number := re.search(r"\d{1,9}$", name):
            numbered = self._declared.get(name[: number.start()] + "<>", [])[-1:]
            found += [each for each in numbered if int(number[0]) < (each[1].copies or 0)]
        if not found:
            raise Unsupported(f"`{name[:40]}` is neither an operand nor a declared register")
        scope, declaration = max(found, key=lambda each: each[0])
        return self._cells.setdefault((scope, name), Cell(TYPES[declaration.type].primitive_bitwidth))

    def _fitting(self, register: Register, kind: dtype) -> Cell:
        cell = self._cell(register.name)
        if cell.width < kind.primitive_bitwidth or (cell.width == 1) != kind.is_bool():
            raise Unsupported(f"`{register.name}` has {cell.width} bits, and is used for {kind.primitive_bitwidth}")
        if register.is_negated and not kind.is_bool():
            raise Unsupported("`!` needs a predicate")
        return cell

    def read(self, operand: Operand, kind: dtype) -> tensor:
        if isinstance(operand, Register):
            value = viewed(self._fitting(operand, kind).read(), kind)
            return ~value if operand.is_negated else value
        if isinstance(operand, list):
            part = _part_type(kind, len(operand))
            return viewed(packed([self.read(each, part) for each in operand]), kind)
        if isinstance(operand, FloatBits) and operand.width == kind.primitive_bitwidth:
            return viewed(full((), operand.bits, get_int_dtype(operand.width, False)), kind)
        number = operand.value if isinstance(operand, FloatBits) else operand
        if isinstance(number, int):
            return full((), number if kind.is_floating() else number % (1 << 64), kind)
        if kind.is_floating():
            return full((), number, kind)
        if kind.primitive_bitwidth < 32:
            raise Unsupported(f"{number} is used as an integer")
        return viewed(full((), number, FLOATS[f"f{kind.primitive_bitwidth}"]), kind)

    def write(self, operand: Operand, value: tensor, guard: tensor | None) -> None:
        if isinstance(operand, list):
            parts = unpacked(value, _part_type(value.dtype, len(operand)), len(operand))
            for each, part in zip(operand, parts, strict=True):
                self.write(each, part, guard)
        elif not isinstance(operand, Register) or operand.is_negated:
            raise Unsupported("an instruction's first operand must be a register")
        elif operand.name != "_":
            self._fitting(operand, value.dtype).write(value, guard)


def _part_type(whole: dtype, count: int) -> dtype:
    if count not in (1, 2, 4) or whole.primitive_bitwidth < 8 * count:
        raise Unsupported(f"{whole.primitive_bitwidth} bits cannot be {count} registers")
    return get_int_dtype(whole.primitive_bitwidth // count, False)
