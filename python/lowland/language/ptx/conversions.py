"""cvt."""

import math

from lowland.language import libdevice
from lowland.language.dtypes import dtype, float8e4nv, float8e5, float32, float64, int32, uint8, uint16, uint32
from lowland.language.elementwise import maximum, minimum, where
from lowland.language.libdevice.bits import signbit
from lowland.language.products import from_e2m1
from lowland.language.ptx.floats import DIRECTIONS, flushed, rectified, saturated
from lowland.language.ptx.registers import FLOATS, INTEGERS, TYPES, bits_of, packed, unpacked, viewed
from lowland.language.ptx.step import Step
from lowland.language.values import build, tensor

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_FLOATS = FLOATS | {"e4m3": float8e4nv, "e5m2": float8e5}
_LARGEST = {"f16": 65504.0, "bf16": 2.0**127 * (2 - 2**-7), "e4m3": 448.0, "e5m2": 57344.0}
_PAIRS = {"f16x2": uint32, "bf16x2": uint32, "e4m3x2": uint16, "e5m2x2": uint16, "ue8m0x2": uint16, "e2m1x2": uint8}
_SOURCES = [*FLOATS, *INTEGERS, *_PAIRS]


def _decoded(step: Step, source: str, is_pair: bool) -> list[tensor]:
    """The numbers to convert, lowest first."""
    if source not in _PAIRS:
        return step.sources(*[TYPES[source]] * (1 + is_pair))[::-1]
    if not is_pair:
        raise step.refusal("turns a pair into one number")
    (word,) = step.sources(_PAIRS[source])
    if source == "e2m1x2":
        return [from_e2m1(word & 15), from_e2m1(word >> 4)]
    if source == "ue8m0x2":
        exponents = [each.to(int32) for each in unpacked(word, uint8, 2)]
        return [where(each == 255, math.nan, viewed(maximum(each << 23, 1 << 22), float32)) for each in exponents]
    return [each.to(float32) for each in unpacked(word, _FLOATS[source[:-2]], 2)]


def _to_integer(step: Step, x: tensor, kind: dtype) -> tensor:
    saturates = step.take("sat")
    if x.dtype.is_int():
        return x.to(kind, overflow_mode="saturate" if saturates else None)
    result = build("math", _TO_WHOLE[step.need(_TO_WHOLE)], (x,)).to(kind, overflow_mode="saturate")
    if x.dtype is float64 or kind.primitive_bitwidth == 64:  # then NaN does not give 0
        return where(x != x, 1 << (kind.primitive_bitwidth - 1), bits_of(result)).to(kind)
    return result


def _to_e2m1(x: tensor) -> tensor:
    """Counts the midpoints that it has passed. A tie goes to the even code, and NaN to the largest."""
    size, code = abs(x), signbit(x).to(uint8) << 3
    for below, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        code += (size >= midpoint if below % 2 else size > midpoint).to(uint8)
    return where(x != x, 7, code)


def _to_e8m0(x: tensor, rounds_up: bool, stays_finite: bool) -> tensor:
    bits = bits_of(abs(x))
    exponent = where(bits <= 1 << 22, 0, (bits + (1 << 23) - 1) >> 23) if rounds_up else bits >> 23
    return where(x != x, 255, minimum(exponent, 254) if stays_finite else exponent).to(uint8)


def _to_tf32(step: Step, x: tensor) -> tensor:
    bits, mode = bits_of(x), step.need(["rna", "rn", "rz"])
    nudge = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[mode]
    return where(x != x, 0x7FFFE000, (bits + nudge) & 0xFFFFE000)


def _to_float(step: Step, x: tensor, target: str) -> tensor:
    kind = _FLOATS[target]
    if x.dtype.is_int():
        if kind is float32 and (mode := step.take(*DIRECTIONS)):
            return libdevice.FUNCTIONS[f"ll2float_{DIRECTIONS[mode]}"](x)
        step.take("rn")
        return x.to(kind)
    if whole := step.take(*_TO_WHOLE):
        return build("math", _TO_WHOLE[whole], (x,)).to(kind)
    if target in _LARGEST and step.take("satfinite"):
        x = where(x > _LARGEST[target], _LARGEST[target], where(x < -_LARGEST[target], -_LARGEST[target], x))
    if x.dtype is float64 and kind is float32 and (mode := step.take(*DIRECTIONS)):
        return libdevice.FUNCTIONS[f"double2float_{DIRECTIONS[mode]}"](x)
    narrows = kind.primitive_bitwidth < x.dtype.primitive_bitwidth
    return x.to(kind, fp_downcast_rounding="rtz" if step.take("rn", *["rz"] * narrows) == "rz" else None)


def _converted(step: Step, x: tensor, target: str) -> tensor:
    flushes = step.take("ftz")
    if x.dtype is float32 and flushes:
        x = flushed(x)
    if target in INTEGERS:
        return _to_integer(step, x, INTEGERS[target])
    if step.take("relu"):
        x = rectified(x)
    if target in _FLOATS:
        result = _to_float(step, x, target)
        result = flushed(result) if flushes and target == "f32" else result
        return saturated(result) if target in FLOATS and step.take("sat") else result
    if not x.dtype.is_floating() or x.dtype is float64:
        raise step.refusal("converts from fp32 or a narrower float")
    x = x.to(float32)
    if target == "tf32":
        return _to_tf32(step, x)
    if target == "ue8m0":
        return _to_e8m0(x, step.need(["rz", "rp"]) == "rp", bool(step.take("satfinite")))
    step.need(["rn"])
    step.need(["satfinite"])
    return _to_e2m1(x)


def convert(step: Step) -> tensor:
    target, source = step.need([*_SOURCES, "tf32"]), step.need(_SOURCES)
    suffixes, results = step.suffixes, []
    for x in _decoded(step, source, target in _PAIRS):
        step.suffixes = list(suffixes)  # they apply to each of a pair
        results.append(_converted(step, x, target.removesuffix("x2")))
    return results[0] | results[1] << 4 if target == "e2m1x2" else packed(results)
