"""CUDA's and Ascend's libdevice. Every function takes every float type, and gives it back."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from lowland.language import math as core
from lowland.language.dtypes import dtype, float16, float32, float64, int32, int64, uint32, uint64
from lowland.language.elementwise import clamp, maximum, minimum, where
from lowland.language.libdevice import bessel, bits, special
from lowland.language.session import current
from lowland.language.shapes import flip
from lowland.language.values import build, builtin, tensor, to_tensor

Function = Callable[..., tensor]
# Wrapped again, since Triton has other rules for these than for those of `tl`.
FUNCTIONS: dict[str, Function] = {name: builtin(getattr(core, name)) for name in core.__all__}
FUNCTIONS |= {"flip": flip, "max": maximum, "min": minimum, "fmax": maximum, "fmin": minimum, "scalbn": bits.ldexp}
FUNCTIONS["tanh"] = builtin(lambda x, high_precision=True: core.tanh(x))
FUNCTIONS |= {"jn": bessel.jn, "yn": bessel.yn}
for _name in """signbit copysign nextafter ldexp popc clz ffs brev mulhi hadd rhadd float_as_int int_as_float
    float_as_uint uint_as_float double_as_longlong longlong_as_double byte_perm mul24 sad hiloint2double
    double2hiint double2loint""".split():
    FUNCTIONS[_name] = getattr(bits, _name)


def _ir(name: str) -> Function:
    return lambda *values: build("math", name, values)


def _define(name: str, compute: Function, keeps_type: bool = True) -> None:
    """`compute` gets fp32 or fp64 operands of one type and shape."""

    def apply(*values: Any) -> tensor:
        operands = bits.floats(name, *values)
        result = compute(*map(core.widened, operands))
        return result.to(operands[0].dtype) if keeps_type else result

    apply.__name__ = apply.__qualname__ = name
    FUNCTIONS[name] = builtin(apply)


def _sine_of_half_turns(x: tensor, is_cosine: bool) -> tensor:
    whole = _ir("rint")(x)
    part = x - whole
    value = core.sin(math.pi * (0.5 - abs(part) if is_cosine else part))
    return where(whole % 2 == 0, value, -value)


def _norm(*values: tensor) -> tensor:
    return functools.reduce(_ir("hypot"), values)


def _upper_half(x: tensor) -> tensor:
    return (x.to(float64).to(uint64, bitcast=True) >> 32 << 32).to(float64, bitcast=True)


def _reciprocal_of(function: Function) -> Function:
    return lambda *values: 1 / function(*values)


for _name in """exp10 expm1 log10 log1p logb cbrt pow hypot tan asin acos atan atan2 sinh cosh asinh acosh atanh erfc
    lgamma tgamma j0 j1 y0 y1 trunc rint round remainder""".split():
    _define(_name, _ir(_name))
for _name in "erfinv erfcinv erfcx normcdf normcdfinv cyl_bessel_i0 cyl_bessel_i1".split():
    _define(_name, getattr(special, _name))
for _name, _function in {"hypot": _norm, "norm3d": _norm, "norm4d": _norm, "cbrt": _ir("cbrt")}.items():
    _define(_name, _function)
    _define("r" + _name, _reciprocal_of(_function))
_define("gamma", _ir("tgamma"))
_define("nearbyint", _ir("rint"))
_define("fmod", operator.mod)
_define("reciprocal", lambda x: 1 / x)
_define("relu", lambda x: where(x < 0, 0, x))
_define("saturatef", lambda x: clamp(x, 0, 1))
_define("fdim", lambda x, y: where(x <= y, 0, x - y))
_define("sinpi", functools.partial(_sine_of_half_turns, is_cosine=False))
_define("cospi", functools.partial(_sine_of_half_turns, is_cosine=True))
_define("isnan", lambda x: x != x, keeps_type=False)
_define("isinf", lambda x: abs(x) == math.inf, keeps_type=False)
for _name in ("finitef", "isfinited", "isfinite"):
    _define(_name, lambda x: abs(x) < math.inf, keeps_type=False)
_define("llrint", lambda x: _ir("rint")(x).to(int64, overflow_mode="saturate"), keeps_type=False)
_define("llround", lambda x: _ir("round")(x).to(int64, overflow_mode="saturate"), keeps_type=False)
_define("nan", lambda x: x * math.nan)
_define("rcp64h", lambda x: _upper_half(1 / _upper_half(x)))
_define("fast_dividef", operator.truediv)
for _name in "sin cos tan tanh exp exp10 log log2 log10 pow".split():
    FUNCTIONS[f"fast_{_name}f"] = FUNCTIONS[_name]
FUNCTIONS |= {"add_rn": builtin(operator.add), "sub_rn": builtin(operator.sub), "mul_rn": builtin(operator.mul)}
FUNCTIONS |= {"fma_rn": FUNCTIONS["fma"], "rsqrt_rn": FUNCTIONS["rsqrt"], "rcp_rn": FUNCTIONS["reciprocal"]}


@builtin
def _ilogb(x: Any) -> tensor:
    exponent = FUNCTIONS["logb"](x)
    if current().dialect.ilogb_gives_a_float:
        return exponent
    return where(exponent != exponent, int32.get_int_min_value(), exponent.to(int32, overflow_mode="saturate"))


FUNCTIONS["ilogb"] = _ilogb


def _rounded(wide: tensor, mode: str) -> tensor:
    """From fp64 to fp32: to nearest, toward zero, down or up."""
    nearest = wide.to(float32)
    if mode == "rn":
        return nearest
    overshot = abs(nearest) > abs(wide) if mode == "rz" else nearest > wide if mode == "rd" else nearest < wide
    return where(overshot, bits.nextafter(nearest, {"rz": 0.0, "rd": -math.inf, "ru": math.inf}[mode]), nearest)


def _sticky_sum(a: tensor, b: tensor, mode: str) -> tensor:
    """In fp64, with its last bit set if it is inexact, so that rounding it again rounds the exact sum."""
    total = (a * -1 + b * -1) * -1 if mode == "rd" else a + b  # rounding down, opposites cancel to -0
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    must_move = (abs(error) > 0) & (total.to(int64, bitcast=True) & 1 == 0)
    return where(must_move, bits.nextafter(total, error * math.inf), total)


def _fused_in_fp64(a: tensor, b: tensor, c: tensor, mode: str) -> tensor:
    return _sticky_sum(a * b, c, mode)


def _difference_in_fp64(a: tensor, b: tensor, mode: str) -> tensor:
    return _sticky_sum(a, b * -1, mode)


def _integer_to_float(x: Any, mode: str) -> tensor:
    x = to_tensor(x)
    if x.dtype.primitive_bitwidth < 64:
        return _rounded(x.to(float64), mode)
    return _rounded(_sticky_sum((x >> 32 << 32).to(float64), x.to(uint32).to(float64), mode), mode)


def _integer_to_double(x: Any, mode: str) -> tensor:
    x = to_tensor(x)
    upper, lower = (x >> 32 << 32).to(float64), x.to(uint32).to(float64)
    nearest = upper + lower
    error = lower - (nearest - upper)
    overshot = error * nearest < 0 if mode == "rz" else error < 0 if mode == "rd" else error > 0
    return where(overshot, bits.nextafter(nearest, error * math.inf), nearest)


def _directed(compute: Function, mode: str) -> Function:
    def apply(*values: Any) -> tensor:
        operands = bits.floats("directed rounding", *values)
        if operands[0].dtype is not float32:
            raise NotImplementedError(f"arithmetic with directed rounding is built for fp32, not {operands[0].dtype}")
        return _rounded(compute(*(operand.to(float64) for operand in operands)), mode)

    return builtin(apply)


def _to_integer(rounding: str, target: dtype) -> Function:
    return builtin(lambda x: _ir(rounding)(x).to(target, overflow_mode="saturate"))


def _cast_to(target: dtype) -> Function:
    return builtin(lambda x: to_tensor(x).to(target))


_INTEGERS = {"int": int32, "uint": uint32, "ll": int64, "ull": uint64}
_EXACT_IN_FP64: dict[str, Function] = {"div": operator.truediv, "mul": operator.mul, "sqrt": core.sqrt}
_EXACT_IN_FP64["rcp"] = _reciprocal_of(to_tensor)
_SUMS: dict[str, Function] = {"add": _sticky_sum, "sub": _difference_in_fp64, "fma": _fused_in_fp64}
for _mode, _rounding in {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}.items():
    FUNCTIONS[f"double2float_{_mode}"] = builtin(functools.partial(_rounded, mode=_mode))
    for _name, _function in _EXACT_IN_FP64.items():
        FUNCTIONS.setdefault(f"{_name}_{_mode}", _directed(_function, _mode))
    for _name, _sum in _SUMS.items():
        FUNCTIONS.setdefault(f"{_name}_{_mode}", _directed(functools.partial(_sum, mode=_mode), _mode))
    for _name, _type in _INTEGERS.items():
        FUNCTIONS[f"{_name}2float_{_mode}"] = builtin(functools.partial(_integer_to_float, mode=_mode))
        FUNCTIONS[f"float2{_name}_{_mode}"] = FUNCTIONS[f"double2{_name}_{_mode}"] = _to_integer(_rounding, _type)
        FUNCTIONS[f"{_name}2float_rn"], FUNCTIONS[f"{_name}2double_rn"] = _cast_to(float32), _cast_to(float64)
for _name, _mode in itertools.product(("ll", "ull"), ("rz", "rd", "ru")):
    FUNCTIONS[f"{_name}2double_{_mode}"] = builtin(functools.partial(_integer_to_double, mode=_mode))
FUNCTIONS |= {"float2half_rn": _cast_to(float16), "half2float": _cast_to(float32)}
FUNCTIONS |= {f"u{name}": bits.on_unsigned(FUNCTIONS[name]) for name in ("hadd", "rhadd", "mul24", "sad")}


def __getattr__(name: str) -> Function:
    if name not in FUNCTIONS:
        raise AttributeError(f"libdevice has no function {name!r}")
    return FUNCTIONS[name]


__all__ = list(FUNCTIONS)


@builtin
def extern_elementwise(lib_name: str, lib_path: str, args: Any, arg_type_symbol_dict: Any, is_pure: bool) -> tensor:
    """Serves the symbols of libdevice. No outside library is linked."""
    operands = tuple(map(to_tensor, args))
    types = tuple(operand.dtype for operand in operands)
    if types not in arg_type_symbol_dict:
        raise ValueError(f"the operands are {types}; expected one of {list(arg_type_symbol_dict)}")
    symbol, result = arg_type_symbol_dict[types]
    name = re.sub(r"^__(nv|hmf|ocml)_|(Dh|Db|_fp?\d+)$", "", symbol)
    function = FUNCTIONS.get(name) or FUNCTIONS.get(name.removesuffix("f"))
    if function is None or name == symbol:
        raise NotImplementedError(f"the external function {symbol} cannot be linked: only libdevice's are built in")
    return function(*operands).to(result)
