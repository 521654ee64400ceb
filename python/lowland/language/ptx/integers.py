"""Arithmetic on integers, and operations on bits."""

import operator
from collections.abc import Callable

from lowland.language.dtypes import dtype, get_int_dtype, int8, int32, int64, uint8, uint32, uint64
from lowland.language.elementwise import maximum, minimum, where
from lowland.language.libdevice import bits
from lowland.language.ptx.registers import INTEGERS, TYPES, bits_of, packed, unpacked
from lowland.language.ptx.step import Meaning, Step
from lowland.language.shapes import full
from lowland.language.values import tensor

_WORDS = [name for name in INTEGERS if not name.endswith("8")]


def _type(step: Step) -> dtype:
    return INTEGERS[step.need(_WORDS)]


def _plain(count: int, function: Callable[..., tensor], *more_types: str) -> Meaning:
    return lambda step: function(*step.sources(*[TYPES[step.need([*_WORDS, *more_types])]] * count))


def _sum(step: Step) -> tensor:
    kind, function = _type(step), operator.add if step.name == "add" else operator.sub
    a, b = step.sources(kind, kind)
    if kind is int32 and step.take("sat"):
        return function(a.to(int64), b.to(int64)).to(int32, overflow_mode="saturate")
    return function(a, b)


def _product(step: Step) -> tensor:
    kind = _type(step)
    width = kind.primitive_bitwidth
    part = step.need(["lo", "hi"] if width == 64 else ["lo", "hi", "wide"])
    wide = get_int_dtype(min(2 * width, 64), kind.is_int_signed())
    a, b, *addend = step.sources(kind, kind, *[wide if part == "wide" else kind] * (step.name == "mad"))
    if part == "lo":
        product = a * b
    elif part == "wide":
        product = a.to(wide) * b.to(wide)
    else:
        product = bits.mulhi(a, b) if width == 64 else (a.to(wide) * b.to(wide) >> width).to(kind)
    return product + addend[0] if addend else product


def _shifted(x: tensor, count: tensor, is_left: bool) -> tensor:
    """By any count: past the width only the sign is left."""
    width = x.dtype.primitive_bitwidth
    within = minimum(count, width - 1).to(x.dtype)
    if x.dtype.is_int_signed() and not is_left:
        return x >> within
    return where(count < width, x << within if is_left else x >> within, 0)


def _shift(step: Step) -> tensor:
    x, count = step.sources(_type(step), uint32)
    return _shifted(x, count, step.name == "shl")


def _funnel_shift(step: Step) -> tensor:
    step.need(["b32"])
    low, high, count = step.sources(uint32, uint32, uint32)
    count = (count & 31 if step.need(["wrap", "clamp"]) == "wrap" else minimum(count, 32)).to(uint64)
    both = packed([low, high])
    return (both << count >> 32 if step.need(["l", "r"]) == "l" else both >> count).to(uint32)


def _low_ones(kind: dtype, count: tensor) -> tensor:
    return ~_shifted(full((), kind.get_int_max_value(), kind), count, is_left=True)


def _extract_field(step: Step) -> tensor:
    x, start, length = step.sources(_type(step), uint32, uint32)
    start, length = start & 255, length & 255
    mask = _low_ones(bits_of(x).dtype, length).to(x.dtype)
    field = _shifted(x, start, is_left=False) & mask
    if x.dtype.is_int_unsigned():
        return field
    is_negative = (length != 0) & (_shifted(x, start + length - 1, is_left=False) & 1 != 0)
    return where(is_negative, field | ~mask, field)


def _insert_field(step: Step) -> tensor:
    kind = INTEGERS[step.need(["b32", "b64"])]
    field, base, start, length = step.sources(kind, kind, uint32, uint32)
    mask = _shifted(_low_ones(kind, length & 255), start & 255, is_left=True)
    return base & ~mask | _shifted(field, start & 255, is_left=True) & mask


def _find_top_bit(step: Step) -> tensor:
    (x,) = step.sources(INTEGERS[step.need(["u32", "s32", "u64", "s64"])])
    x = where(x < 0, ~x, x)
    zeros = bits.clz(x)
    return where(x == 0, -1, zeros if step.take("shiftamt") else x.dtype.primitive_bitwidth - 1 - zeros)


def _permute_bytes(step: Step) -> tensor:
    step.need(["b32"])
    low, high, selectors = step.sources(uint32, uint32, uint32)
    chosen = []
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (where(selector & 4, high, low) >> (selector & 3) * 8).to(int8)
        chosen.append(where(selector & 8, byte >> 7, byte))
    return packed(chosen)


def _look_up(step: Step) -> tensor:
    """Bit 4a + 2b + c of the table is the result for the bits a, b and c."""
    step.need(["b32"])
    a, b, c, table = step.sources(uint32, uint32, uint32, uint32)
    rows = [0 - (table >> row & 1) for row in range(8)]
    for selector in (c, b, a):
        rows = [clear ^ (clear ^ set_) & selector for clear, set_ in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def _dot_of_bytes(step: Step) -> tensor:
    kinds = [int8 if step.need(["s32", "u32"]) == "s32" else uint8 for _ in range(2)]
    a, b, total = step.sources(uint32, uint32, int32)
    for left, right in zip(unpacked(a, kinds[0], 4), unpacked(b, kinds[1], 4), strict=True):
        total += left.to(int32) * right.to(int32)
    return total


MEANINGS: dict[str, Meaning] = {
    "add": _sum,
    "sub": _sum,
    "mul": _product,
    "mad": _product,
    "div": _plain(2, operator.floordiv),
    "rem": _plain(2, operator.mod),
    "abs": _plain(1, abs),
    "neg": _plain(1, operator.neg),
    "min": _plain(2, minimum),
    "max": _plain(2, maximum),
    "sad": _plain(3, lambda a, b, c: c + where(a < b, b - a, a - b)),
    "dp4a": _dot_of_bytes,
    "and": _plain(2, operator.and_, "pred"),
    "or": _plain(2, operator.or_, "pred"),
    "xor": _plain(2, operator.xor, "pred"),
    "not": _plain(1, operator.invert, "pred"),
    "cnot": _plain(1, lambda x: (x == 0).to(x.dtype)),
    "lop3": _look_up,
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "popc": _plain(1, bits.popc),
    "clz": _plain(1, bits.clz),
    "brev": _plain(1, bits.brev),
    "bfind": _find_top_bit,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "prmt": _permute_bytes,
}
