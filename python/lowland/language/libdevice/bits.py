"""libdevice's functions on the bits of floats and integers."""

from collections.abc import Callable
from typing import Any

from lowland.language import math
from lowland.language.dtypes import dtype, float32, float64, get_int_dtype, int32, int64, uint32, uint64
from lowland.language.elementwise import clamp, where
from lowland.language.values import build, builtin, tensor, to_tensor


def _unsigned(x: Any) -> tensor:
    x = to_tensor(x)
    return x.to(get_int_dtype(x.dtype.primitive_bitwidth, signed=False), bitcast=True)


def _sign_bit(x: tensor) -> int:
    return 1 << (x.dtype.primitive_bitwidth - 1)


def floats(name: str, *values: Any) -> list[tensor]:
    """In one float type and one shape."""
    first = values[0]
    for value in values:
        first = build("promote", first, value)
    if not first.dtype.is_floating():
        raise TypeError(f"Expected dtype fp16/fp32/bf16, but got {first.dtype} in {name}; fp64 works too")
    return [build("promote", value, first) for value in values]


@builtin
def signbit(x: Any) -> tensor:
    (x,) = floats("signbit", x)
    return (_unsigned(x) & _sign_bit(x)) != 0


@builtin
def copysign(x: Any, y: Any) -> tensor:
    x, y = floats("copysign", x, y)
    return (_unsigned(x) & (_sign_bit(x) - 1) | _unsigned(y) & _sign_bit(x)).to(x.dtype, bitcast=True)


@builtin
def nextafter(x: Any, y: Any) -> tensor:
    x, y = floats("nextafter", x, y)
    stepped = where((x < y) == (x > 0), _unsigned(x) + 1, _unsigned(x) - 1)
    moved = where(x == 0, _unsigned(y) & _sign_bit(x) | 1, stepped).to(x.dtype, bitcast=True)
    return where((x != x) | (y != y), x + y, where(x == y, y, moved))


@builtin
def ldexp(x: Any, exponent: Any) -> tensor:
    (x,) = floats("ldexp", x)
    remaining = clamp(exponent, -2200, 2200).to(int64)
    result = x.to(float64)
    # The small part comes first, so that a subnormal result is rounded once.
    for step in (remaining % 1000, *(clamp(remaining // size, -1, 1) * 1000 for size in (1000, 2000))):
        result = result * ((step + 1023) << 52).to(float64, bitcast=True)
    return result.to(x.dtype)


@builtin
def popc(x: Any) -> tensor:
    bits = _unsigned(x).to(uint64 if to_tensor(x).dtype.primitive_bitwidth == 64 else uint32)
    ones = bits.dtype.get_int_max_value()
    pairs = bits - (bits >> 1 & ones // 3)
    nibbles = (pairs & ones // 5) + (pairs >> 2 & ones // 5)
    return ((nibbles + (nibbles >> 4) & ones // 17) * (ones // 255) >> (bits.dtype.int_bitwidth - 8)).to(int32)


def _halvings(x: tensor) -> list[int]:
    return [1 << level for level in range(x.dtype.primitive_bitwidth.bit_length() - 1)]


@builtin
def clz(x: Any) -> tensor:
    smeared = _unsigned(x)
    for distance in _halvings(smeared):
        smeared = smeared | smeared >> distance
    return popc(~smeared)


@builtin
def ffs(x: Any) -> tensor:
    bits = _unsigned(x)
    return where(bits == 0, 0, popc(bits ^ (bits - 1)))


@builtin
def brev(x: Any) -> tensor:
    bits = _unsigned(x)
    for distance in _halvings(bits):
        lower = bits.dtype.get_int_max_value() // ((1 << distance) + 1)
        bits = (bits & lower) << distance | bits >> distance & lower
    return bits.to(to_tensor(x).dtype)


@builtin
def mulhi(x: Any, y: Any) -> tensor:
    x, y = build("promote", x, y), build("promote", y, x)
    high = math.umulhi(x, y)
    return high - where(x < 0, y, 0) - where(y < 0, x, 0) if x.dtype.is_int_signed() else high


@builtin
def hadd(x: Any, y: Any) -> tensor:
    return (to_tensor(x) & y) + ((to_tensor(x) ^ y) >> 1)


@builtin
def rhadd(x: Any, y: Any) -> tensor:
    return (to_tensor(x) | y) - ((to_tensor(x) ^ y) >> 1)


@builtin
def byte_perm(x: Any, y: Any, s: Any) -> tensor:
    """Each of the four low nibbles of `s` picks one of the eight bytes of `x` and `y`."""
    pool = _unsigned(y).to(uint64) << 32 | _unsigned(x).to(uint64)
    picked = [(pool >> (_unsigned(s) >> 4 * place & 7) * 8 & 255) << 8 * place for place in range(4)]
    return (picked[0] | picked[1] | picked[2] | picked[3]).to(int32)


@builtin
def mul24(x: Any, y: Any) -> tensor:
    return (to_tensor(x) << 8 >> 8) * (to_tensor(y) << 8 >> 8)


@builtin
def sad(x: Any, y: Any, z: Any) -> tensor:
    return (where(to_tensor(x) < y, y - x, x - y) + z).to(to_tensor(x).dtype)


@builtin
def hiloint2double(high: Any, low: Any) -> tensor:
    return (_unsigned(high).to(uint64) << 32 | _unsigned(low).to(uint64)).to(float64, bitcast=True)


@builtin
def double2hiint(x: Any) -> tensor:
    return (double_as_longlong(x) >> 32).to(int32)


@builtin
def double2loint(x: Any) -> tensor:
    return double_as_longlong(x).to(int32)


def on_unsigned(function: Callable[..., tensor]) -> Callable[..., tensor]:
    return builtin(lambda *values: function(*map(_unsigned, values)))


def _reinterpretation(source: dtype, target: dtype) -> Callable[[Any], tensor]:
    return builtin(lambda x: to_tensor(x).to(source).to(target, bitcast=True))


float_as_int, int_as_float = _reinterpretation(float32, int32), _reinterpretation(int32, float32)
float_as_uint, uint_as_float = _reinterpretation(float32, uint32), _reinterpretation(uint32, float32)
double_as_longlong, longlong_as_double = _reinterpretation(float64, int64), _reinterpretation(int64, float64)
