"""The functions of CUDA's libdevice, and the types that each takes. Triton converts no operand."""

import re
from typing import Any

from lowland import language as tl
from lowland.jit.strict.refusal import require
from lowland.language.dtypes import short_name
from lowland.language.libdevice import FUNCTIONS

# `f` is fp32 or fp64, the same for each operand. A name that ends in `_` has the four roundings.
_OPERANDS = {
    "f": """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc erfcinv
        erfcx erfinv exp exp10 exp2 expm1 floor ilogb isinf isnan j0 j1 lgamma llrint llround log log10 log1p log2 logb
        nearbyint normcdf normcdfinv rcbrt rcp_ rint round rsqrt signbit sin sinh sinpi sqrt sqrt_ tan tanh tgamma trunc
        y0 y1""",
    "f,f": "add_ atan2 copysign div_ fdim fmod hypot mul_ nextafter remainder rhypot sub_",
    "f,f,f": "fma fma_ norm3d rnorm3d",
    "f,f,f,f": "norm4d rnorm4d",
    "f,f f,i32": "pow",
    "f,i32": "ldexp scalbn",
    "i32,f": "jn yn",
    "f i32 i64": "abs",
    "fp32": """fast_cosf fast_exp10f fast_expf fast_log10f fast_log2f fast_logf fast_sinf fast_tanf finitef float2int_
        float2ll_ float2uint_ float2ull_ float_as_int float_as_uint rsqrt_rn saturatef""",
    "fp32,fp32": "fast_dividef fast_powf",
    "fp64": """double2float_ double2hiint double2int_ double2ll_ double2loint double2uint_ double2ull_
        double_as_longlong isfinited rcp64h""",
    "i32": "int2double_rn int2float_ int_as_float",
    "u32": "uint2double_rn uint2float_ uint_as_float",
    "i64": "ll2double_ ll2float_ longlong_as_double",
    "u64": "ull2double_ ull2float_",
    "i32 i64": "brev clz ffs popc",
    "i32,i32": "hiloint2double",
    "i32,i32,i32": "byte_perm",
    "i32,i32 u32,u32": "hadd mul24 rhadd",
    "i32,i32 u32,u32 i64,i64 u64,u64": "mulhi",
    "i32,i32,u32 u32,u32,u32": "sad",
}


def _signatures(text: str) -> list[str]:
    return list(dict.fromkeys(re.sub(r"\bf\b", each, one) for one in text.split() for each in ("fp32", "fp64")))


SIGNATURES = {
    name + rounding: _signatures(operands)
    for operands, names in _OPERANDS.items()
    for name in names.split()
    for rounding in (("rn", "rz", "rd", "ru") if name.endswith("_") else ("",))
}
# One function may have several names.
_NAMES = {FUNCTIONS[one]: [name for name in SIGNATURES if FUNCTIONS[name] is FUNCTIONS[one]] for one in SIGNATURES}


def check_call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if names := _NAMES.get(callee):
        require(not kwargs, f"libdevice's {names[0]} takes no keywords")
        given = ",".join(short_name(tl.to_tensor(each).dtype) for each in args)
        taken = list(dict.fromkeys(each for name in names for each in SIGNATURES[name]))
        require(given in taken, f"libdevice's {names[0]} takes ({') or ('.join(taken)}), not ({given})")
